// A contest on one core for the three products of each layer of an MLP. libraries.py builds and calls it.
//
// The libraries do the products alone, on operands that already have the layout that suits them. Ours is the whole
// stack from row-major arrays, with its packing, biases and ReLUs.
#include <libxsmm.h>
#include <omp.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <deque>
#include <oneapi/dnnl/dnnl.hpp>
#include <random>

#include "cpu/layers.h"

namespace {

using namespace recsys;
using Work = std::function<void()>;

constexpr int kRows = 2048, kWidths[] = {384, 512, 256};  // `kaggle`'s top MLP, with whole blocks of 64

// An array that lasts as long as the program.
float* Random(int64_t count, float scale = 1) {
  static std::mt19937 engine;
  float* values = static_cast<float*>(std::aligned_alloc(64, count * sizeof(float)));
  std::generate_n(values, count, [&] { return std::normal_distribution<float>(0, scale)(engine); });
  return values;
}

// out[m, n] = left[m, k] · right[k, n]
struct Product {
  int m, n, k;
  bool left_transposed, right_transposed;
  float *left = Random(m * k), *right = Random(k * n), *out = Random(m * n);
};

Work Gemm(const Product& p) {
  return [&p] {
    dnnl_sgemm("NT"[p.left_transposed], "NT"[p.right_transposed], p.m, p.n, p.k, 1, p.left,
               p.left_transposed ? p.m : p.k, p.right, p.right_transposed ? p.k : p.n, 0, p.out, p.n);
  };
}

// oneDNN's primitive, which calls its BRGEMM kernels, with the right side in the layout that it asks for.
Work Primitive(const Product& p) {
  using dnnl::memory;
  using Tag = memory::format_tag;
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  static dnnl::stream stream(engine);
  const auto matrix = [](int rows, int columns, Tag tag) {
    return memory::desc({rows, columns}, memory::data_type::f32, tag);
  };
  const dnnl::matmul::primitive_desc plan(engine, matrix(p.m, p.k, p.left_transposed ? Tag::ba : Tag::ab),
                                          matrix(p.k, p.n, Tag::any), matrix(p.m, p.n, Tag::ab));
  memory plain(matrix(p.k, p.n, Tag::ab), engine, p.right), packed(plan.weights_desc(), engine);
  dnnl::reorder(plain, packed).execute(stream, plain, packed);
  if (std::strncmp(plan.impl_info_str(), "brg", 3)) std::fprintf(stderr, "oneDNN took %s\n", plan.impl_info_str());
  const std::unordered_map<int, memory> operands{{DNNL_ARG_SRC, {plan.src_desc(), engine, p.left}},
                                                 {DNNL_ARG_WEIGHTS, packed},
                                                 {DNNL_ARG_DST, {plan.dst_desc(), engine, p.out}}};
  return [matmul = dnnl::matmul(plan), operands] { matmul.execute(stream, operands), stream.wait(); };
}

// LIBXSMM's batch-reduce kernel, on operands in blocks of 64 x 64 that follow each other along the depth.
Work Xsmm(const Product& p) {
  static constexpr int kSide = 64, kBlock = kSide * kSide, kBytes = kBlock * sizeof(float), kMostBlocks = 8;
  constexpr auto kFloat = LIBXSMM_DATATYPE_F32;
  const auto kernel = [&](int flags) {
    return libxsmm_dispatch_brgemm(
        libxsmm_create_gemm_shape(kSide, kSide, kSide, kSide, kSide, kSide, kFloat, kFloat, kFloat, kFloat), flags, 0,
        libxsmm_create_gemm_batch_reduce_config(LIBXSMM_GEMM_BATCH_REDUCE_STRIDE, kBytes, kBytes, 0));
  };
  return [&p, first = kernel(LIBXSMM_GEMM_FLAG_BETA_0), later = kernel(0)] {
    const int down = p.m / kSide, across = p.n / kSide, depth = p.k / kSide;
    for (int k = 0; k < depth; k += kMostBlocks) {
      unsigned long long count = std::min(kMostBlocks, depth - k);
      for (int at = 0; at < down * across; ++at) {
        libxsmm_gemm_param call{};
        call.a.primary = p.right + (at % across * depth + k) * kBlock;  // it is column-major, so the sides swap
        call.b.primary = p.left + (at / across * depth + k) * kBlock;
        call.c.primary = p.out + at * kBlock, call.op.tertiary = &count;
        (k ? later : first)(&call);
      }
    }
  };
}

// The biases set each ReLU's share of zeros.
Work Ours(float first_bias, float second_bias) {
  static const Threads threads{1, {}};
  static const Engine engine{ChooseLoops(), threads, false};
  std::vector<Layer> layers;
  StackGradients out{Random(kRows * kWidths[0]), {}, {}, nullptr};
  for (int i = 0; i < 2; ++i) {
    const int inputs = kWidths[i], outputs = kWidths[i + 1];
    float* bias = Random(outputs);
    std::fill_n(bias, outputs, i ? second_bias : first_bias);
    layers.push_back({{Random(inputs * outputs, 1 / std::sqrt(inputs)), inputs, outputs}, bias, Activation::kRelu});
    out.kernels.push_back(Random(inputs * outputs)), out.biases.push_back(Random(outputs));
  }
  const Stack stack(Random(kRows * kWidths[0]), kRows, {}, layers, engine);
  const auto saved = std::make_shared<TileBuffer>(stack.saved_tiles());
  return [=, result = Random(kRows * kWidths[2]), upstream = Random(kRows * kWidths[2])] {
    stack.Forward(result, saved->data(), nullptr, nullptr);
    stack.Backward(upstream, saved->data(), out);
  };
}

}  // namespace

// Prints a line for each turn: a name, a tab and the seconds.
int main(int, char** arguments) {
  omp_set_num_threads(1);
  std::deque<Product> products;
  for (int i = 0; i < 2; ++i) {
    products.push_back({kRows, kWidths[i + 1], kWidths[i], false, false});
    products.push_back({kRows, kWidths[i], kWidths[i + 1], false, true});
    products.push_back({kWidths[i], kWidths[i + 1], kRows, true, false});
  }
  const auto all = [&](Work (*make)(const Product&)) {
    std::vector<Work> works(products.size());
    std::transform(products.begin(), products.end(), works.begin(), make);
    return [works] { std::for_each(works.begin(), works.end(), [](const Work& work) { work(); }); };
  };
  const std::pair<const char*, Work> entrants[] = {{"ours, half zeros", Ours(0, 0)},
                                                   {"ours, no zeros", Ours(9, 99)},
                                                   {"oneDNN's GEMM", all(Gemm)},
                                                   {"oneDNN's BRGEMM", all(Primitive)},
                                                   {"LIBXSMM's BRGEMM", all(Xsmm)}};
  for (int round = std::atoi(arguments[1]); round > 0; --round) {
    for (const auto& [name, work] : entrants) {
      work();
      const auto start = std::chrono::steady_clock::now();
      work(), work();
      const std::chrono::duration<double> both = std::chrono::steady_clock::now() - start;
      std::printf("%s\t%f\n", name, both.count() / 2);
    }
  }
}
