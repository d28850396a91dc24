// A warp's product of small matrices on the tensor cores, as exact as float32.
//
// The cores multiply TF32, which has 11 significant bits. So each number is split into a high and a low part, and three
// products are summed; that of the two low parts is at most 2^-22 of the whole, and is left out.
#pragma once

#include <cstring>

#include "cuda/pack.h"
#include "cuda/warp.h"

namespace recsys::device {

// With g = lane / 4 and t = lane % 4, a lane holds these [row, column] of each matrix:
using LeftTile = PerLane<Pack<4>>;   // 16 x 8: [g, t], [g + 8, t], [g, t + 4], [g + 8, t + 4]
using RightTile = PerLane<Pack<2>>;  // 8 x 8: [t, g], [t + 4, g]
using SumTile = PerLane<Pack<4>>;    // 16 x 8: [g, 2t], [g, 2t + 1], [g + 8, 2t], [g + 8, 2t + 1]

// The cores cut off the last 13 bits. Adding half of their range first rounds to the nearest.
RECSYS_PORTABLE inline float ToTf32(float value, bool nearest) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits = (bits + (nearest ? 0x1000 : 0)) & ~0x1FFFu;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

RECSYS_PORTABLE inline void AddTf32Product(SumTile& sums, const LeftTile& left, const RightTile& right) {
#ifdef __CUDA_ARCH__
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0][0]), "+f"(sums[0][1]), "+f"(sums[0][2]), "+f"(sums[0][3])
      : "r"(__float_as_uint(left[0][0])), "r"(__float_as_uint(left[0][1])), "r"(__float_as_uint(left[0][2])),
        "r"(__float_as_uint(left[0][3])), "r"(__float_as_uint(right[0][0])), "r"(__float_as_uint(right[0][1])));
#else
  float a[16][8], b[8][8];  // the second is transposed
  for (int lane = 0; lane < kLanes; ++lane) {
    const int g = lane / 4, t = lane % 4;
    for (int i = 0; i < 4; ++i) a[g + i % 2 * 8][t + i / 2 * 4] = ToTf32(left[lane][i], false);
    for (int i = 0; i < 2; ++i) b[g][t + i * 4] = ToTf32(right[lane][i], false);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < 4; ++i) {
      const float *row = a[lane / 4 + i / 2 * 8], *column = b[lane % 4 * 2 + i % 2];
      float sum = sums[lane][i];
      for (int k = 0; k < 8; ++k) sum += row[k] * column[k];
      sums[lane][i] = sum;
    }
  }
#endif
}

template <int N>
struct SplitTile {
  // The lane's numbers are `of(lane)`.
  template <class Numbers>
  RECSYS_PORTABLE void Set(Warp warp, Numbers of) {
    warp.Each([&](int lane) {
      const Pack<N> numbers = of(lane);
      RECSYS_UNROLL
      for (int i = 0; i < N; ++i) {
        high[lane][i] = ToTf32(numbers[i], true);
        low[lane][i] = numbers[i] - high[lane][i];
      }
    });
  }

  PerLane<Pack<N>> high, low;
};

// The cores round their sums toward zero, an error that would grow with the width. So each product starts afresh.
RECSYS_PORTABLE inline void AddProduct(Warp warp, SumTile& sums, const SplitTile<4>& left, const SplitTile<2>& right) {
  SumTile product = {};
  AddTf32Product(product, left.low, right.high);
  AddTf32Product(product, left.high, right.low);
  AddTf32Product(product, left.high, right.high);
  warp.Each([&](int lane) { AddScaled(sums[lane], 1, product[lane]); });
}

}  // namespace recsys::device
