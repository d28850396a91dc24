// Reads rows and sums each bag in the order of its ids.
#pragma once

#include "cpu/loops.h"
#include "cpu/simd.h"

namespace recsys {
namespace {

alignas(64) const char kZeroRow[kMaxWidth * sizeof(float)] = {};

template <class T, bool kScaled>
void PoolRows(const PoolTask task) {
  const int width = task.table.width;
  const int64_t total = task.samples * task.length, bytes = width * sizeof(T);
  const auto weights = [&](int64_t i) RECSYS_INLINE {
    const uint32_t row = task.rows[i];
    return reinterpret_cast<const T*>(row == kNoRow ? kZeroRow : task.table.data + row * task.table.stride);
  };
  // Far enough ahead to cover the latency of memory, and near enough to stay in the first-level cache.
  const int64_t ahead = Max<int64_t>(4, 4096 / Max<int64_t>(bytes, 64));
  for (int64_t i = 0; i < Min(ahead, total); ++i) Prefetch(weights(i), bytes);

  const int bag = task.pooled ? task.length : 1, bags = task.length / bag;
  for (int64_t sample = 0, first = 0; sample < task.samples; ++sample) {
    float* out = task.out + sample * task.out_stride;
    if (sample + 8 < task.samples) Prefetch(out + 8 * task.out_stride, width * sizeof(float));
    for (int b = 0; b < bags; ++b, first += bag, out += width) {
      ForTiles<8>(width, [&](auto tile, int at) RECSYS_INLINE {
        constexpr int N = tile.lanes;
        Floats<N> sum[tile.count] = {};
        for (int64_t i = first; i < first + bag; ++i) {
          if (at == 0 && i + ahead < total) Prefetch(weights(i + ahead), bytes);
          const T* from = weights(i) + at;
          const float factor = kScaled ? task.factors[i] : 1.0f;
          for (int v = 0; v < tile.count; ++v) sum[v] += factor * Load<N>(from + v * N);
        }
        for (int v = 0; v < tile.count; ++v) Store(out + at + v * N, sum[v]);
      });
    }
  }
}

void Pool(const PoolTask& task) {
  if (task.table.bfloat16) return task.factors ? PoolRows<uint16_t, true>(task) : PoolRows<uint16_t, false>(task);
  return task.factors ? PoolRows<float, true>(task) : PoolRows<float, false>(task);
}

}  // namespace
}  // namespace recsys
