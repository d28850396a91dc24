// Batch norm, ReLU and dropout in one pass each way. NormTask describes the layout.
#pragma once

#include "cpu/loops.h"
#include "cpu/simd.h"

namespace recsys {
namespace {

void NormMoments(const NormTask& task, double* __restrict sums) {
  const int width = task.width;
  for (int64_t row = 0; row < task.rows; ++row) {
    if (task.mask[row] == 0) continue;
    const float* __restrict x = task.x + row * width;
    for (int k = 0; k < width; ++k) {
      const double value = x[k];
      sums[k] += value;
      sums[width + k] += value * value;
    }
  }
}

constexpr int kDrawnCounts = 128;

// Philox4x32-10 as TensorFlow draws uniform floats from it, so that the stock twin drops the same values.
inline void DrawKept(const Dropping& dropping, uint64_t first_count, int counts, float* __restrict kept) {
  const uint32_t step_low = dropping.step, step_high = dropping.step >> 32;
  const uint32_t first_low = first_count, first_high = first_count >> 32;
  const uint32_t key_low = dropping.key, key_high = dropping.key >> 32;
  const float threshold = dropping.rate * 0x1p23f, gain = dropping.gain;
  for (int i = 0; i < counts; ++i) {
    uint32_t a = first_low + i, b = first_high + (a < first_low), c = step_low, d = step_high;
#pragma GCC unroll 10
    for (uint32_t round = 0; round < 10; ++round) {
      const uint32_t high_a = uint64_t{a} * 0xD2511F53 >> 32, high_c = uint64_t{c} * 0xCD9E8D57 >> 32;
      const uint32_t low_a = a * 0xD2511F53, low_c = c * 0xCD9E8D57;
      a = high_c ^ b ^ (key_low + round * 0x9E3779B9);
      c = high_a ^ d ^ (key_high + round * 0xBB67AE85);
      b = low_c;
      d = low_a;
    }
    const uint32_t bits[] = {a, b, c, d};
    for (int j = 0; j < 4; ++j) kept[4 * i + j] = static_cast<int32_t>(bits[j] & 0x7FFFFF) >= threshold ? gain : 0;
  }
}

void Normalize(const NormTask& task, const float* shift, const Dropping& dropping, float* __restrict out) {
  const int width = task.width;
  const uint64_t counts_per_row = (width + 3) / 4;
  float kept[4 * kDrawnCounts];
  for (float& one : kept) one = 1;
  for (int64_t row = 0; row < task.rows; ++row) {
    for (int at = 0; at < width; at += 4 * kDrawnCounts) {
      const int count = width - at < 4 * kDrawnCounts ? width - at : 4 * kDrawnCounts;
      const uint64_t first_count = (dropping.first_row + row) * counts_per_row + at / 4;
      if (dropping.rate > 0) DrawKept(dropping, first_count, (count + 31) / 32 * 8, kept);
      const float* x = task.x + row * width + at;
      for (int k = 0; k < count; ++k) {
        const float value = (x[k] - task.mean[at + k]) * task.factor[at + k] + shift[at + k];
        out[row * width + at + k] = (value < 0 ? 0 : value) * kept[k];
      }
    }
  }
}

// A result above 0 has passed both the ReLU and dropout, so no mask is kept or drawn again.
template <int N>
RECSYS_INLINE inline Floats<N> Passed(const NormTask& task, int64_t at) {
  return Load<N>(task.result + at) > 0 ? Load<N>(task.upstream + at) : Floats<N>{};
}

void NormGradientSums(const NormTask& task, float* __restrict sums) {
  for (int64_t row = 0; row < task.rows; ++row) {
    ForTiles<1>(task.width, [&](auto tile, int k) RECSYS_INLINE {
      constexpr int N = tile.lanes;
      const int64_t at = row * task.width + k;
      const Floats<N> passed = Passed<N>(task, at), centred = Load<N>(task.x + at) - Load<N>(task.mean + k);
      Store(sums + k, Load<N>(sums + k) + passed);
      Store(sums + task.width + k, Load<N>(sums + task.width + k) + passed * centred);
    });
  }
}

void NormGradient(const NormTask& task, const float* offset, const float* slope, float* __restrict out) {
  for (int64_t row = 0; row < task.rows; ++row) {
    const float mask = task.mask[row];
    ForTiles<1>(task.width, [&](auto tile, int k) RECSYS_INLINE {
      constexpr int N = tile.lanes;
      const int64_t at = row * task.width + k;
      const Floats<N> centred = Load<N>(task.x + at) - Load<N>(task.mean + k);
      const Floats<N> shared = Load<N>(offset + k) + Load<N>(slope + k) * centred;
      Store(out + at, Load<N>(task.factor + k) * (Passed<N>(task, at) - mask * shared));
    });
  }
}

}  // namespace
}  // namespace recsys
