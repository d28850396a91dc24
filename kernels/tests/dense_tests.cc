// The dot interaction, batch norm, both kinds of attention and the dense optimizer.
#include "cpu/attention.h"
#include "cpu/self_attention.h"
#include "cpu/dense.h"
#include "cpu/norm.h"
#include "tests/testing.h"

namespace recsys {
namespace {

void DotMatchesPlainLoops(const Loops& loops) {
  const int64_t samples = Between(0, 70), count = Between(2, 30), width = Between(1, 40);
  const int64_t rest_width = (count - 1) * width;
  const auto first = RandomFloats(samples * width), rest = RandomFloats(samples * rest_width);
  const DotInteraction dot(first.data(), rest.data(), samples, width, rest_width);
  const auto upstream = RandomFloats(samples * dot.result_width());
  std::vector<float> result(upstream.size()), first_gradient(first.size()), rest_gradient(rest.size());
  const Pool pool(2);
  dot.Forward(result.data(), loops, pool.threads);
  dot.Backward(upstream.data(), first_gradient.data(), rest_gradient.data(), loops, pool.threads);
  for (int64_t s = 0, at = 0; s < samples; ++s) {
    std::vector<double> x(&first[s * width], &first[s * width] + width), gradient(count * width);
    x.insert(x.end(), &rest[s * rest_width], &rest[s * rest_width] + rest_width);
    for (int k = 0; k < width; ++k, ++at) {
      EXPECT(result[at] == x[k]);
      gradient[k] = upstream[at];
    }
    for (int i = 1; i < count; ++i) {
      for (int j = 0; j < i; ++j, ++at) {
        EXPECT(Near(result[at], std::inner_product(&x[i * width], &x[i * width] + width, &x[j * width], 0.0)));
        for (int k = 0; k < width; ++k) {
          gradient[i * width + k] += upstream[at] * x[j * width + k];
          gradient[j * width + k] += upstream[at] * x[i * width + k];
        }
      }
    }
    EXPECT(std::equal(&gradient[0], &gradient[width], &first_gradient[s * width], Near));
    EXPECT(std::equal(gradient.begin() + width, gradient.end(), &rest_gradient[s * rest_width], Near));
  }
}

void NormMatchesPlainLoops(const Loops& loops) {
  const int64_t rows = Between(0, 70);
  const int width = Between(0, 3) ? Between(1, 40) : Between(505, 520);
  const auto x = RandomFloats(rows * width), upstream = RandomFloats(x.size());
  const auto mean = RandomFloats(width), factor = RandomFloats(width), shift = RandomFloats(width);
  std::vector<float> mask(rows), result(x.size()), gradient(x.size()), sums(2 * width);
  for (float& one : mask) one = Between(0, 1);
  std::vector<double> moments(2 * width), expected(4 * width);
  const Pool pool(2);
  const Norm norm{{rows, width, x.data(), mask.data(), mean.data(), factor.data(), result.data(), upstream.data()},
                  loops, pool.threads};
  norm.Moments(moments.data());
  norm.Forward(shift.data(), {engine(), 1, 0, 0.5, 2}, result.data());
  norm.GradientSums(sums.data());
  norm.Backward(shift.data(), mean.data(), gradient.data());
  for (size_t at = 0; at < x.size(); ++at) {
    const int k = at % width;
    const double real = mask[at / width], centred = x[at] - mean[k], passed = result[at] > 0 ? upstream[at] : 0;
    EXPECT(result[at] == 0 || Near(result[at], 2 * (centred * factor[k] + shift[k])));
    EXPECT(Near(gradient[at], factor[k] * (passed - real * (shift[k] + mean[k] * centred))));
    const double terms[] = {real * x[at], real * x[at] * x[at], passed, passed * centred};
    for (int i = 0; i < 4; ++i) expected[i * width + k] += terms[i];
  }
  EXPECT(std::equal(moments.begin(), moments.end(), expected.begin(), Near));
  EXPECT(std::equal(sums.begin(), sums.end(), expected.begin() + 2 * width, Near));
}

// The gradients are checked against autodiff in tests/models/. Here they only have to stay within their arrays.
void AttentionMatchesPlainLoops(const Loops& loops) {
  const int64_t rows = Between(0, 40);
  const int length = Between(1, 15), width = Between(1, 21), hidden = 8 * Between(1, 3);
  const auto history = RandomFloats(rows * length * width), query = RandomFloats(rows * width);
  const auto kernels = RandomFloats(2 * width * hidden), base = RandomFloats(rows * hidden);
  const auto curve = RandomFloats(5 * hidden), upstream = RandomFloats(query.size());
  std::vector<float> mask(rows * length), weights(mask), of_weights(mask), x(mask.size() * hidden, NAN), result(query);
  for (float& one : mask) one = Between(0, 1);
  std::vector<float> of_history(history), of_query(query), of_base(base), of_kernels(kernels), of_curve(curve);
  std::vector<double> sums(2 * hidden), expected(query.size());
  const Pool pool(2);
  const Attention attention{{0, rows, length, width, hidden, history.data(), mask.data(), query.data(), kernels.data(),
                             x.data(), curve.data(), upstream.data()},
                            loops,
                            pool.threads};
  attention.Inputs(base.data(), x.data(), sums.data());
  attention.Forward(0.5, weights.data(), result.data());
  attention.GradientSums(of_weights.data(), of_curve.data());
  attention.Backward({weights.data(), of_weights.data(), curve.data(), nullptr, of_history.data(), of_query.data(),
                      of_base.data(), of_kernels.data(), nullptr});
  for (int64_t at = 0; at < rows * length; ++at) {
    const int64_t row = at / length;
    double weight = 0.5;
    for (int h = 0; h < hidden; ++h) {
      double value = base[row * hidden + h];
      for (int k = 0; k < width; ++k) {
        const double folded = kernels[k * hidden + h] + query[row * width + k] * kernels[(width + k) * hidden + h];
        value += history[at * width + k] * folded;
      }
      const double p = 1 / (1 + std::exp((curve[h] - value) * curve[hidden + h]));
      weight += p * (curve[3 * hidden + h] * value + curve[4 * hidden + h]) + curve[2 * hidden + h] * value;
    }
    for (int k = 0; k < width; ++k) expected[row * width + k] += mask[at] * weight * history[at * width + k];
  }
  EXPECT(std::equal(result.begin(), result.end(), expected.begin(), Near));
  for (const auto* gradient : {&of_history, &of_query, &of_base, &of_kernels, &of_curve}) {
    EXPECT(std::all_of(gradient->begin(), gradient->end(), [](float one) { return std::isfinite(one); }));
  }
}

// With keys that are all alike, the weights are even and the result follows from the values' mean.
void SelfAttentionMatchesPlainLoops(const Loops& loops) {
  const int64_t rows = Between(0, 1) ? Between(0, 20) : Between(127, 146);
  const int fields = Between(1, 6), heads = Between(1, 3), width = heads * Between(2, 9);
  auto projected = RandomFloats(rows * fields * 3 * width);
  for (size_t at = 0; at < projected.size(); ++at) projected[at] = at / width % 3 == 1 ? 0.5 : projected[at];
  const auto residual = RandomFloats(rows * fields * width), norm = RandomFloats(2 * width);
  std::vector<float> result(residual.size()), of_projected(projected.size(), NAN), of_residual(result.size(), NAN);
  std::vector<float> of_norm(2 * width, NAN);
  const Pool pool(2);
  SelfAttention attention{{0, rows, fields, width, heads, projected.data(), residual.data(), norm.data(),
                           norm.data() + width, {1, 2, 3, 0, 1}, nullptr},
                          loops,
                          pool.threads};
  attention.Forward(result.data());
  for (int64_t place = 0; place < rows * fields; ++place) {
    std::vector<double> sum(&residual[place * width], &residual[place * width] + width);
    for (int at = 0; at < fields * width; ++at) {
      sum[at % width] += projected[((place / fields * fields + at / width) * 3 + 2) * width + at % width] / fields;
    }
    const double mean = std::accumulate(sum.begin(), sum.end(), 0.0) / width;
    const double variance = std::inner_product(sum.begin(), sum.end(), sum.begin(), 0.0) / width - mean * mean;
    for (int k = 0; k < width; ++k) {
      const double normed = (sum[k] - mean) / std::sqrt(variance + 1e-5);
      EXPECT(Near(result[place * width + k], std::max(0.0, normed * norm[k] + norm[width + k])));
    }
  }
  attention.whole.dropping.rate = 0.5;
  attention.Backward(residual.data(), of_projected.data(), of_residual.data(), of_norm.data());
  for (const auto* gradient : {&of_projected, &of_residual, &of_norm}) {
    EXPECT(std::all_of(gradient->begin(), gradient->end(), [](float one) { return std::isfinite(one); }));
  }
}

void DenseAdagradMatchesAPlainLoop(const Loops& loops) {
  const int64_t count = Between(0, 1) ? Between(1, 40) : Between(32760, 32780);
  const auto before = RandomFloats(count), gradients = RandomFloats(count);
  std::vector<float> weights = before, state(count, 1);
  const Pool pool(2);
  UpdateDenseWeights({{weights.data(), gradients.data(), {state.data(), nullptr}, count}},
                     AtStep({Rule::kAdagrad}, 1, 1, 1), loops, pool.threads);
  for (int64_t i = 0; i < count; ++i) EXPECT(Near(weights[i], before[i] - gradients[i] / std::hypot(1, gradients[i])));
}

void ProjectionMatchesPlainLoops(const Loops& loops) {
  const int64_t rows = Between(0, 300);
  const int first = Between(0, 70), second = Between(1, 20), width = first + second;
  const auto a = RandomFloats(rows * first), b = RandomFloats(rows * second);
  const auto kernel = RandomFloats(width), upstream = RandomFloats(rows);
  std::vector<float> result(rows), of_a(a.size()), of_b(b.size()), of_weights(width + 1);
  const Pool pool(2);
  const Projection projection{{{a.data(), first}, {b.data(), second}}, rows, kernel.data(), loops, pool.threads};
  projection.Forward(0.5, result.data());
  projection.Backward(upstream.data(), {of_a.data(), of_b.data()}, of_weights.data());
  std::vector<double> expected(width + 1);
  for (int64_t r = 0; r < rows; ++r) {
    double sum = 0.5;
    for (int k = 0; k < width; ++k) {
      const int64_t at = k < first ? r * first + k : r * second + k - first;
      const double x = (k < first ? a : b)[at];
      sum += x * kernel[k], expected[k] += x * upstream[r];
      EXPECT((k < first ? of_a : of_b)[at] == upstream[r] * kernel[k]);
    }
    expected[width] += upstream[r];
    EXPECT(Near(result[r], sum));
  }
  EXPECT(std::equal(of_weights.begin(), of_weights.end(), expected.begin(), Near));
}

void PartsAreSummedAcrossGroups(const Loops&) {
  const int64_t count = Between(0, 1) ? Between(1, 70) : Between(4090, 4200), size = count < 70 ? Between(1, 4200) : 2;
  std::vector<int64_t> parts(count * size);
  std::iota(parts.begin(), parts.end(), 0);
  SumParts(parts.data(), count, size, Pool(3).threads);
  for (int64_t k = 0; k < size; ++k) EXPECT(parts[k] == count * k + size * count * (count - 1) / 2);
}

}  // namespace

Tests DenseTests() {
  return {DotMatchesPlainLoops, NormMatchesPlainLoops, AttentionMatchesPlainLoops, SelfAttentionMatchesPlainLoops,
          DenseAdagradMatchesAPlainLoop, ProjectionMatchesPlainLoops, PartsAreSummedAcrossGroups};
}

}  // namespace recsys
