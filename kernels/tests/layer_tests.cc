// Stacks of layers against float64. Which values dropout keeps is checked against TensorFlow in tests/models/.
#include <cstring>

#include "cpu/layers.h"
#include "cpu/norm.h"
#include "tests/testing.h"

namespace recsys {
namespace {

using Values = std::vector<float>;
using Exact = std::vector<double>;

struct Results {
  Values result, of_x, norm_sums;
  std::vector<Values> of_kernels, of_biases;
  Exact moments;

  auto all() const { return std::tie(result, of_x, norm_sums, of_kernels, of_biases, moments); }
};

// An MLP with or without a norm before it, or cross layers of full or low rank. Long batches get narrow layers.
struct Case {
  const int64_t rows = Between(0, 7) ? Between(0, 140) : Between(1025, 1200);
  const int width = SomeWidth();
  const bool crosses = !Between(0, 2), normed = !crosses && !Between(0, 2);
  bool bfloat16 = !Between(0, 2);
  Values x = RandomFloats(rows * width), upstream, mask = Values(rows);
  const Values mean = RandomFloats(width), factor = RandomFloats(width), shift = RandomFloats(width);
  const Dropping first_dropping = SomeDropping();
  std::vector<Values> kernels, biases;
  std::vector<Layer> layers;

  Case() {
    const int count = Between(1, crosses ? 2 : 3), rank = crosses && Between(0, 1) ? SomeWidth() : 0;
    for (int i = 0; i < count; ++i) {
      if (rank) Add(rank, Activation::kNone, false);
      const Activation plain = Between(0, 3) ? Activation::kRelu : Activation::kNone;
      Add(crosses ? width : SomeWidth(), crosses ? Activation::kCross : plain, crosses || Between(0, 3));
    }
    upstream = RandomFloats(rows * layers.back().kernel.columns);
    for (float& one : mask) one = Between(0, 1);
    const int zeros = Between(0, 9);
    for (float& one : x) one *= Between(1, 9) > zeros;
  }

  int SomeWidth() const { return rows > 1000 ? Between(1, 20) : Between(0, 3) ? Between(1, 70) : Between(120, 200); }

  static Dropping SomeDropping() {
    const float rate = Between(0, 1) * 0.25f;
    return {engine(), 3, Between(0, 99), rate, 1 / (1 - rate)};
  }

  void Add(int outputs, Activation activation, bool biased) {
    const int inputs = layers.empty() ? width : layers.back().kernel.columns;
    for (float& weight : kernels.emplace_back(RandomFloats(inputs * outputs))) weight *= 2 / std::sqrt(inputs);
    const float* bias = biases.emplace_back(RandomFloats(biased * outputs)).data();
    layers.push_back({{kernels.back().data(), inputs, outputs}, biased ? bias : nullptr, activation});
    if (activation == Activation::kRelu) layers.back().dropping = SomeDropping();
  }

  Stack First(size_t count, const Engine& engine) const {
    const InputNorm norm = normed ? InputNorm{mean.data(), factor.data(), shift.data(), first_dropping} : InputNorm{};
    return {x.data(), rows, norm, {layers.begin(), layers.begin() + count}, engine};
  }

  Values Evaluate(size_t count, const Loops& loops) const {
    Values result(rows * layers[count - 1].kernel.columns, NAN);
    First(count, {loops, Pool(1).threads, bfloat16}).Forward(result.data(), nullptr, nullptr, nullptr);
    return result;
  }

  // Whatever is not written stays NaN, and the saved tiles start as NaNs too.
  Results Train(const Loops& loops, int threads, const ResultNorm& norm = {}) const {
    const Pool pool(threads);
    const Engine engine{loops, pool.threads, bfloat16};
    const Stack stack = First(layers.size(), engine);
    Results out{Values(upstream.size(), NAN), Values(x.size(), NAN), Values(normed * 2 * width, NAN), {}, {},
                Exact(2 * stack.width(), NAN)};
    StackGradients gradients{out.of_x.data(), {}, {}, out.norm_sums.data()};
    for (size_t i = 0; i < layers.size(); ++i) {
      gradients.kernels.push_back(out.of_kernels.emplace_back(kernels[i].size(), NAN).data());
      gradients.biases.push_back(out.of_biases.emplace_back(biases[i].size(), NAN).data());
    }
    const TileBuffer saved(stack.saved_tiles());
    std::memset(saved.data(), 0xFF, stack.saved_tiles() * sizeof(Tile));
    stack.Forward(out.result.data(), saved.data(), rows ? mask.data() : shift.data(), out.moments.data());
    stack.Backward(upstream.data(), saved.data(), gradients, norm);
    return out;
  }
};

void StacksMatchFloat64(const Loops& loops) {
  const Case c;
  const Results found = c.Train(loops, 2);
  // A sum of `terms` values near 1 may cancel, while its rounding errors stay.
  const auto close = [&](const auto& values, const Exact& expected, double terms = 1) {
    double largest = std::sqrt(terms);
    for (double one : expected) largest = std::max(largest, std::abs(one));
    const auto near = [&](double a, double b) { return std::abs(a - b) <= (c.bfloat16 ? 2e-2 : 3e-6) * largest; };
    return std::equal(values.begin(), values.end(), expected.begin(), expected.end(), near);
  };
  Values input = c.x;
  const Pool pool(1);
  if (c.normed) {
    Norm{{c.rows, c.width, c.x.data(), nullptr, c.mean.data(), c.factor.data(), nullptr, nullptr}, loops, pool.threads}
        .Forward(c.shift.data(), c.first_dropping, input.data());
  }
  // A u near 0 may fall on either side of it, so the kernels say where a ReLU has let values pass.
  std::vector<Exact> inputs{{input.begin(), input.end()}}, linear_parts, slopes;
  Exact residual = inputs[0];
  for (size_t l = 0; l < c.layers.size(); ++l) {
    const auto& [kernel, bias, activation, dropping] = c.layers[l];
    const Values own = activation == Activation::kRelu ? c.Evaluate(l + 1, loops) : Values{};
    Exact u(c.rows * kernel.columns), out = u, slope = u, positive = u;
    for (size_t at = 0; at < u.size(); ++at) {
      const double* row = inputs[l].data() + at / kernel.columns * kernel.rows;
      double sum = bias ? bias[at % kernel.columns] : 0;
      for (int k = 0; k < kernel.rows; ++k) sum += row[k] * kernel.data[k * kernel.columns + at % kernel.columns];
      slope[at] = c.crosses && bias ? inputs[0][at] : own.empty() ? 1 : (own[at] > 0) * dropping.gain;
      out[at] = (u[at] = sum) * slope[at] + (activation == Activation::kCross ? residual[at] : 0);
      positive[at] = std::max(dropping.rate ? out[at] : sum, 0.0);
    }
    EXPECT(own.empty() || close(own, positive));
    if (activation == Activation::kCross) residual = out;
    inputs.push_back(out), linear_parts.push_back(u), slopes.push_back(slope);
  }
  EXPECT(close(found.result, inputs.back()));
  EXPECT(found.result == c.Evaluate(c.layers.size(), loops));
  Exact moments(found.moments.size());
  for (size_t at = 0, width = moments.size() / 2; at < found.result.size(); ++at) {
    moments[at % width] += c.mask[at / width] * found.result[at];
    moments[width + at % width] += c.mask[at / width] * std::pow(found.result[at], 2);
  }
  EXPECT(close(found.moments, moments));

  Exact upstream(c.upstream.begin(), c.upstream.end()), as_factor(c.x.size()), norm_sums(found.norm_sums.size());
  for (size_t l = c.layers.size(); l-- > 0;) {
    const auto& [kernel, bias, activation, dropping] = c.layers[l];
    if (activation == Activation::kCross) residual = upstream;
    const bool joins = c.crosses && (l == 0 || c.layers[l - 1].activation == Activation::kCross);
    Exact of_input = joins ? residual : Exact(inputs[l].size());
    Exact of_kernel(c.kernels[l].size()), of_bias(c.biases[l].size());
    for (size_t at = 0; at < upstream.size(); ++at) {
      const int64_t first = at / kernel.columns * kernel.rows, j = at % kernel.columns;
      const double of_u = upstream[at] * slopes[l][at];
      if (bias) of_bias[j] += of_u;
      if (activation == Activation::kCross) as_factor[at] += upstream[at] * linear_parts[l][at];
      for (int k = 0; of_u && k < kernel.rows; ++k) {
        of_kernel[k * kernel.columns + j] += inputs[l][first + k] * of_u;
        of_input[first + k] += kernel.data[k * kernel.columns + j] * of_u;
      }
    }
    EXPECT(close(found.of_kernels[l], of_kernel, c.rows));
    EXPECT(close(found.of_biases[l], of_bias, c.rows));
    upstream = of_input;
  }
  for (size_t at = 0; at < upstream.size(); ++at) {
    upstream[at] = c.normed ? upstream[at] * (input[at] > 0) : upstream[at] + as_factor[at];
    if (!c.normed) continue;
    norm_sums[at % c.width] += upstream[at];
    norm_sums[c.width + at % c.width] += upstream[at] * (c.x[at] - c.mean[at % c.width]);
  }
  EXPECT(close(found.of_x, upstream));
  EXPECT(close(found.norm_sums, norm_sums, c.rows));
}

void NeitherThreadsNorSkippingChangeABit(const Loops& loops) {
  const Case c;
  static const Loops* inner;
  inner = &loops;
  Loops skips_nothing = loops;
  skips_nothing.multiply = [](const ProductTask& task) {
    Tile full = *task.left;
    full.count = kTileSize * kTileSize;
    ProductTask dense = task;
    dense.left = &full;
    inner->multiply(dense);
  };
  EXPECT(c.Train(loops, 5).all() == c.Train(skips_nothing, 1).all());
}

void ANormOfTheResultIsTakenBackAsByItself(const Loops& loops) {
  Case c;
  const int width = c.layers.back().kernel.columns;
  const Values x = RandomFloats(c.upstream.size()), result = RandomFloats(x.size()), terms = RandomFloats(4 * width);
  const ResultNorm norm{{c.rows, width, x.data(), c.mask.data(), &terms[0], &terms[width],
                         Between(0, 1) ? result.data() : nullptr, c.upstream.data()},
                        &terms[2 * width],
                        &terms[3 * width]};
  const Results together = c.Train(loops, 2, norm);
  Values of_x(x.size());
  Norm{norm.whole, loops, Pool(1).threads}.Backward(norm.offset, norm.slope, of_x.data());
  c.upstream = of_x;
  EXPECT(together.all() == c.Train(loops, 2).all());
}

void NaNAndInfinityAreNotSkipped(const Loops& loops) {
  Case c;
  if (c.rows == 0) return;
  const auto any_bad = [](const Values& values) {
    return !std::all_of(values.begin(), values.end(), [](float one) { return std::isfinite(one); });
  };
  const float bad = std::vector{NAN, -NAN, INFINITY, -INFINITY}[Between(0, 3)];
  c.layers.resize(1);
  c.layers[0].activation = Activation::kNone, c.layers[0].dropping.rate = 0, c.layers[0].dropping.gain = 1;
  // Each product has only zeros on one side, and one such value on the other.
  c.upstream.assign(c.rows * c.layers[0].kernel.columns, 0);
  float& input = c.x[Between(0, c.x.size() - 1)];
  input = bad;
  EXPECT(c.normed || any_bad(c.Train(loops, 1).of_kernels[0]));
  c.x.assign(c.x.size(), 0);
  c.upstream[Between(0, c.upstream.size() - 1)] = bad;
  EXPECT(any_bad(c.Train(loops, 1).of_kernels[0]));
  c.upstream.assign(c.upstream.size(), 0);
  c.kernels[0][Between(0, c.kernels[0].size() - 1)] = bad;
  const Results found = c.Train(loops, 1);
  EXPECT(any_bad(found.result) && (c.normed || any_bad(found.of_x)));
  c.layers[0].activation = Activation::kRelu;
  EXPECT(c.normed || any_bad(c.Evaluate(1, loops)));
}

}  // namespace

Tests LayerTests() {
  return {StacksMatchFloat64, NeitherThreadsNorSkippingChangeABit, ANormOfTheResultIsTakenBackAsByItself,
          NaNAndInfinityAreNotSkipped};
}

}  // namespace recsys
