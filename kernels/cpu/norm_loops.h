// Batch norm, ReLU and dropout in one pass each way. NormTask describes the layout.
#pragma once

#include "cpu/dropout_loops.h"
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

void Normalize(const NormTask& task, const float* shift, const Dropping& dropping, float* __restrict out) {
  const int width = task.width;
  const float gain = dropping.gain;
  for (int first = 0; first < width; first += kTileSize) {
    uint64_t kept[kTileSize];
    for (uint64_t& bits : kept) bits = ~uint64_t{0};
    if (dropping.rate > 0) DrawKeptBits(dropping, width, first, task.rows, kept);
    for (int64_t row = 0; row < task.rows; ++row) {
      ForTiles<1>(Min(kTileSize, width - first), [&](auto tile, int at) RECSYS_INLINE {
        constexpr int N = tile.lanes;
        const int k = first + at;
        const Floats<N> centred = Load<N>(task.x + row * width + k) - Load<N>(task.mean + k);
        const Floats<N> value = centred * Load<N>(task.factor + k) + Load<N>(shift + k);
        Store(out + row * width + k, KeepLanes<N>((value <= 0 ? Floats<N>{} : value) * gain, kept[row] >> at));
      });
    }
  }
}

// A result above 0 has passed both the ReLU and dropout, so no mask is kept or drawn again. Without
// results, `upstream` already has its zeros.
template <int N>
RECSYS_INLINE inline Floats<N> Passed(const NormTask& task, int64_t at) {
  if (!task.result) return Load<N>(task.upstream + at);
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
