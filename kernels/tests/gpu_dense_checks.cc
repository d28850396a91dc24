// The GPU's kernels outside the tables against the CPU's, or against plain loops.
#include <algorithm>

#include "cpu/dense.h"
#include "cuda/dense.h"
#include "cuda/dot.h"
#include "tests/gpu_trial.h"

namespace recsys::device {
namespace {

const Threads kOneThread;

class DenseTrial : public Trial {
 public:
  using Trial::Trial;

  void CheckDot() {
    const bool many = seed_ % 7 == 0;  // of up to four blocks of vectors
    const int64_t samples = Between(0, many ? 2 : 6), others = many ? Between(60, 100) : Between(1, 40);
    const int64_t width = Between(1, 33) * (seed_ % 2 ? 4 : 1);
    const std::vector<float> first = Floats(samples * width), rest = Floats(samples * others * width);
    const DotInteraction cpu(first.data(), rest.data(), samples, width, others * width);
    const std::vector<float> upstream = Floats(samples * cpu.result_width());
    std::vector<float> result(upstream.size()), first_gradient(first.size()), rest_gradient(rest.size());
    cpu.Forward(result.data(), ChooseLoops(), kOneThread);
    cpu.Backward(upstream.data(), first_gradient.data(), rest_gradient.data(), ChooseLoops(), kOneThread);

    const auto on_first = bench_.Upload(first), on_rest = bench_.Upload(rest), on_upstream = bench_.Upload(upstream);
    const auto out = bench_.Allocate<float>(result.size());
    const auto of_first = bench_.Allocate<float>(first.size()), of_rest = bench_.Allocate<float>(rest.size());
    const DotTask task = DotInteraction(on_first.get(), on_rest.get(), samples, width, others * width).whole;
    Interact(bench_, task, out.get());
    InteractBackward(bench_, task, on_upstream.get(), of_first.get(), of_rest.get());
    const std::vector<float> dots = bench_.Download(out, result.size());
    Compare("dots", dots, result);
    for (int64_t sample = 0; sample < samples; ++sample) {
      CheckRounding(dots[sample * cpu.result_width() + width], &first[sample * width], &rest[sample * others * width],
                    width);
    }
    Compare("the first vector's gradient", bench_.Download(of_first, first.size()), first_gradient);
    Compare("the other vectors' gradient", bench_.Download(of_rest, rest.size()), rest_gradient);
  }

  void CheckBias() {
    const int64_t rows = Between(0, seed_ % 4 ? 70 : 900), width = Between(1, 40) * (seed_ % 2 ? 4 : 1);
    const bool relu = seed_ % 3;
    const std::vector<float> x = Floats(rows * width), bias = Floats(width), upstream = Floats(x.size());
    std::vector<float> result(x.size()), gradient(x.size()), sums(width);
    for (size_t i = 0; i < x.size(); ++i) {
      result[i] = std::max(x[i] + bias[i % width], relu ? 0 : -INFINITY);
      sums[i % width] += gradient[i] = relu && result[i] == 0 ? 0 : upstream[i];
    }
    const auto on_x = bench_.Upload(x);
    ApplyBias(bench_, on_x.get(), bench_.Upload(bias).get(), rows, width, relu, on_x.get());
    Compare("a biased result", bench_.Download(on_x, x.size()), result);
    BiasBackward backward;
    for (int call = 0; call < 2; ++call) {  // the second finds the counters as the first left them
      const auto on_upstream = bench_.Upload(upstream), on_sums = bench_.Allocate<float>(width);
      backward(bench_, on_upstream.get(), relu ? on_x.get() : nullptr, rows, width, on_upstream.get(), on_sums.get());
      Compare("a ReLU's gradient", bench_.Download(on_upstream, x.size()), gradient);
      Compare("a bias's gradient", bench_.Download(on_sums, width), sums);
    }
  }

  void CheckLoss() {
    const uint32_t rows = Between(1, 3000);
    const std::vector<float> logits = Floats(rows, seed_ % 2 ? 3 : 120);
    std::vector<float> labels(rows), weights(rows), gradients(rows);
    double loss = 0;
    for (uint32_t i = 0; i < rows; ++i) {
      labels[i] = Between(0, 1), weights[i] = Between(0, 2);
      const double sign = 1 - 2 * labels[i], odds = std::exp(sign * logits[i]);  // of the wrong label
      loss += weights[i] * std::log1p(odds) / 7;
      gradients[i] = weights[i] * sign * odds / (1 + odds) / 7;
    }
    const auto on_loss = bench_.Allocate<float>(1), on_gradients = bench_.Allocate<float>(rows);
    bench_.Launch(1, LogLoss{bench_.Upload(logits).get(), bench_.Upload(labels).get(), bench_.Upload(weights).get(),
                             bench_.Upload<float>({7}).get(), rows, on_loss.get(), on_gradients.get()});
    Compare("the loss", bench_.Download(on_loss, 1), {static_cast<float>(loss)}, 1e-5, 0);
    Compare("the loss's gradient", bench_.Download(on_gradients, rows), gradients, 1e-5, 1e-30);
  }

  // The arrays lie end to end, and may be more than one launch takes.
  void CheckOptimizer() {
    const Optimizer optimizer = OwnOptimizer();
    if (optimizer.rule == Rule::kRowwiseAdagrad) return;
    std::vector<int64_t> starts{0};
    for (int i = Between(1, 90); i > 0; --i) starts.push_back(starts.back() + Between(0, i % 8 ? 9 : 900));
    const int64_t size = starts.back();
    std::vector<float> all = Floats(4 * size);  // weights, gradients and state
    for (int64_t i = 2 * size; i < 4 * size; ++i) all[i] = 0.1f + std::abs(all[i]);
    const auto on_all = bench_.Upload(all), numbers = bench_.Upload<float>({0.1f, 0.5f});
    std::vector<Weights> arrays;
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      float* at = on_all.get() + starts[i];
      arrays.push_back({at, at + size, {at + 2 * size, at + 3 * size}, starts[i + 1] - starts[i]});
    }
    UpdateDense(bench_, arrays, optimizer, {bench_.Upload<int64_t>({3}).get(), numbers.get(), numbers.get() + 1});
    float* at = all.data();
    UpdateDenseWeights({{at, at + size, {at + 2 * size, at + 3 * size}, size}}, AtStep(optimizer, 3, 0.1f, 0.5f),
                       ChooseLoops(), kOneThread);
    Compare("dense weights and their state", bench_.Download(on_all, all.size()), all);
  }

  // Pieces of a matrix go side by side in bfloat16, and their two halves are then summed in float32.
  void CheckCopies() {
    const uint32_t rows = Between(1, 40), unit = seed_ % 2 ? 4 : 1, stride = 30 * unit;
    const std::vector<float> matrix = Floats(2 * rows * stride);
    std::vector<int> columns;  // or -1 for zeros
    std::vector<Patch> patches;
    for (int i = Between(1, 80); i > 0; --i) {
      const uint32_t width = Between(0, 5) * unit;
      const int first = Between(0, 7) ? Between(0, 25) * unit : -1;
      for (uint32_t j = 0; j < width; ++j) columns.push_back(first < 0 ? -1 : first + j);
      patches.push_back({nullptr, nullptr, 2 * rows, width, stride, 0, 1, Type::kFloat32, Type::kBfloat16, false});
    }
    const uint32_t width = columns.size();
    const auto on_matrix = bench_.Upload(matrix), sums = bench_.Allocate<float>(rows * width);
    const auto halves = bench_.Allocate<uint16_t>(2 * rows * width);
    uint32_t at = 0;
    for (Patch& patch : patches) {
      if (patch.width && columns[at] >= 0) patch.from = on_matrix.get() + columns[at];
      patch.to = halves.get() + at, patch.to_stride = width;
      at += patch.width;
    }
    Copy(bench_, patches);
    Copy(bench_, {{halves.get(), sums.get(), rows, width, width, width, 2, Type::kBfloat16, Type::kFloat32, false}});
    std::vector<float> expected(rows * width);
    for (uint32_t i = 0; i < 2 * rows * width; ++i) {
      const float value = columns[i % width] < 0 ? 0 : matrix[i / width * stride + columns[i % width]];
      expected[i % (rows * width)] += Widen(Pack<1, uint16_t>{NearestBfloat16(value)})[0];
    }
    Compare("copied floats", bench_.Download(sums, expected.size()), expected, 0, 0);

    const auto ids = bench_.Upload<int64_t>({-1, seed_, INT64_MAX, INT64_MIN});
    const auto words = bench_.Allocate<int32_t>(4);
    Copy(bench_, {{ids.get(), words.get(), 2, 2, 2, 2, 1, Type::kInt64, Type::kInt32, false}});
    Copy(bench_, {{words.get(), ids.get(), 1, 4, 4, 4, 1, Type::kInt32, Type::kInt64, false}});
    Expect(bench_.Download(ids, 4) == std::vector<int64_t>{-1, seed_, INT32_MAX, INT32_MIN}, "copied ids differ");
  }

 private:
  // A product in plain TF32 would be off by a hundred times as much.
  static void CheckRounding(float found, const float* a, const float* b, int64_t width) {
    double exact = 0, size = 0;
    for (int64_t i = 0; i < width; ++i) exact += double{a[i]} * b[i], size += std::abs(a[i] * b[i]);
    Expect(std::abs(found - exact) <= 0x1p-20 * size, "a dot is less exact than float32");
  }
};

}  // namespace

std::vector<float> CheckDense(const Bench& bench, int seed) {
  DenseTrial trial(bench, seed);
  trial.CheckDot();
  trial.CheckBias();
  trial.CheckLoss();
  trial.CheckOptimizer();
  trial.CheckCopies();
  return trial.results;
}

}  // namespace recsys::device
