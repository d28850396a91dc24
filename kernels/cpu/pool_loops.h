// Reads rows and sums each bag in the order of its ids.
#pragma once

#include "cpu/loops.h"
#include "cpu/simd.h"

namespace recsys {
namespace {

alignas(64) const char kZeroRow[kMaxWidth * sizeof(float)] = {};

template <class T, bool kScaled, bool kJagged>
void PoolRows(const PoolTask task) {
  const int width = task.table.width;
  const int64_t places = task.samples * task.length, bytes = width * sizeof(T);
  const int64_t begin = kJagged ? task.starts[0] : 0, total = kJagged ? task.starts[places] : places;
  const auto weights = [&](int64_t i) RECSYS_INLINE {
    const uint32_t row = task.rows[i];
    return reinterpret_cast<const T*>(row == kNoRow ? kZeroRow : task.table.data + row * task.table.stride);
  };
  // Far enough ahead to cover the latency of memory, and near enough to stay in the first-level cache.
  const int64_t ahead = Max<int64_t>(4, 4096 / Max<int64_t>(bytes, 64));
  for (int64_t i = begin; i < Min(begin + ahead, total); ++i) Prefetch(weights(i), bytes);

  const int bag = task.pooled && !kJagged ? task.length : 1, bags = task.length / bag;
  for (int64_t sample = 0, first = begin, end = begin; sample < task.samples; ++sample) {
    float* out = task.out + sample * task.out_stride;
    if (sample + 8 < task.samples) Prefetch(out + 8 * task.out_stride, width * sizeof(float));
    for (int b = 0; b < bags; ++b, first = end, out += width) {
      end = kJagged ? task.starts[sample * bags + b + 1] : first + bag;
      ForTiles<8>(width, [&](auto tile, int at) RECSYS_INLINE {
        constexpr int N = tile.lanes;
        Floats<N> sum[tile.count] = {};
        for (int64_t i = first; i < end; ++i) {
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

template <class T>
void PoolTable(const PoolTask& task) {
  if (task.starts) return task.factors ? PoolRows<T, true, true>(task) : PoolRows<T, false, true>(task);
  return task.factors ? PoolRows<T, true, false>(task) : PoolRows<T, false, false>(task);
}

void Pool(const PoolTask& task) { return task.table.bfloat16 ? PoolTable<uint16_t>(task) : PoolTable<float>(task); }

}  // namespace
}  // namespace recsys
