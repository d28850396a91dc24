// DLRM's dot interaction on the tensor cores, in the layout of cpu/loops.h's DotTask.
//
// A warp takes a block of 32 vectors of one sample. Neither the order of a sum's terms nor that of a product's columns
// matters, so the lanes load whole packs straight from memory and take them as their parts of tensor_core.h's tiles.
#pragma once

#include "cuda/tensor_core.h"

namespace recsys::device {

constexpr int kDotBlock = 32;

struct DotVectors {
  const float* first;
  const float* rest;
  int count, width;

  RECSYS_PORTABLE int blocks() const { return (count + kDotBlock - 1) / kDotBlock; }
  RECSYS_PORTABLE int column_blocks() const { return (width + kDotBlock - 1) / kDotBlock; }
  RECSYS_PORTABLE int result_width() const { return Pair(count, 0); }
  RECSYS_PORTABLE int Pair(int i, int j) const { return width + (i * (i - 1) >> 1) + j; }  // j < i

  // Vector i of a sample, in these matrices or in two of their shapes.
  template <class T>
  RECSYS_PORTABLE T* Vector(T* of_first, T* of_rest, int64_t sample, int i) const {
    return i == 0 ? of_first + sample * width : of_rest + (sample * (count - 1) + i - 1) * width;
  }

  // Four floats of a vector. There are zeros past its end, and past the last vector.
  template <int N>
  RECSYS_PORTABLE Pack<4> Four(int64_t sample, int i, int at) const {
    const float* vector = Vector(first, rest, sample, i < count ? i : 0);
    Pack<4> four = {};
    if constexpr (N == 4) {
      if (i < count && at < width) four = Load<4>(vector + at);
    } else {
      RECSYS_UNROLL
      for (int k = 0; k < 4; ++k) four[k] = i < count && at + k < width ? vector[at + k] : 0;
    }
    return four;
  }
};

// A warp for each block on the diagonal of a sample's products, or for each block below it.
template <int N, bool kDiagonal>
struct DotForward {
  DotVectors in;
  float* out;

  RECSYS_PORTABLE int warps() const { return kDiagonal ? in.blocks() : in.blocks() * (in.blocks() - 1) / 2; }

  RECSYS_PORTABLE void operator()(Warp warp) const {
    const uint32_t sample = warp.index / warps();
    int left = warp.index - sample * warps(), top = kDiagonal ? left : 1;
    while (!kDiagonal && left >= top) left -= top++;
    top *= kDotBlock;
    left *= kDotBlock;

    SumTile sums[2][4] = {};
    for (int at = 0; at < in.width; at += 16 * kInFlight) {
      PerLane<Pack<4>> rows[kInFlight][4], columns[kInFlight][4];  // of vector 8i + g, 4 floats from 16h + 4t on
      warp.Each([&](int lane) {
        RECSYS_UNROLL
        for (int k = 0; k < 4 * kInFlight; ++k) {
          const int h = k % kInFlight, i = k / kInFlight, vector = 8 * i + lane / 4, from = at + 16 * h + lane % 4 * 4;
          rows[h][i][lane] = in.Four<N>(sample, top + vector, from);
          columns[h][i][lane] = kDiagonal ? rows[h][i][lane] : in.Four<N>(sample, left + vector, from);
        }
      });
      RECSYS_UNROLL
      for (int h = 0; h < kInFlight; ++h) {
        if (at + 16 * h < in.width) Multiply(warp, sums, rows[h], columns[h], in.count - top > 16);
      }
    }
    float* result = out + int64_t{sample} * in.result_width();
    RECSYS_UNROLL
    for (int m = 0; m < 2; ++m) Write(warp, sums[m], top + 16 * m, left, result);
    if (top > 0) return;
    warp.Each([&](int lane) {
      for (int at = lane; at < in.width; at += kLanes) result[at] = in.first[int64_t{sample} * in.width + at];
    });
  }

  RECSYS_PORTABLE static void Multiply(Warp warp, SumTile (&sums)[2][4], const PerLane<Pack<4>> (&rows)[4],
                                       const PerLane<Pack<4>> (&columns)[4], bool has_lower_half) {
    RECSYS_UNROLL
    for (int k = 0; k < 4; k += 2) {
      SplitTile<2> right[4];
      RECSYS_UNROLL
      for (int n = 0; n < 4; ++n) {
        right[n].Set(warp, [&](int lane) { return Pack<2>{columns[n][lane][k], columns[n][lane][k + 1]}; });
      }
      RECSYS_UNROLL
      for (int m = 0; m < 2; ++m) {
        if (m == 1 && !has_lower_half) continue;
        SplitTile<4> left;
        left.Set(warp, [&](int lane) {
          const Pack<4>&upper = rows[2 * m][lane], &lower = rows[2 * m + 1][lane];
          return Pack<4>{upper[k], lower[k], upper[k + 1], lower[k + 1]};
        });
        RECSYS_UNROLL
        for (int n = 0; n < (kDiagonal ? 2 * m + 2 : 4); ++n) AddProduct(warp, sums[m][n], left, right[n]);
      }
    }
  }

  // 16 rows of products pass through the scratch, so that neighbouring lanes write neighbouring results.
  RECSYS_PORTABLE void Write(Warp warp, const SumTile (&sums)[4], int top, int left, float* result) const {
    warp.Each([&](int lane) {
      RECSYS_UNROLL
      for (int k = 0; k < 8; ++k) {
        const int n = k / 2, half = k % 2;
        Store(warp.scratch + (lane / 4 + 8 * half) * kStride + 8 * n + lane % 4 * 2,
              Pack<2>{sums[n][lane][2 * half], sums[n][lane][2 * half + 1]});
      }
    });
    warp.Each([&](int lane) {
      RECSYS_UNROLL
      for (int row = 0; row < 16; ++row) {
        const int i = top + row, j = left + lane;
        if (j < i && i < in.count) result[in.Pair(i, j)] = warp.scratch[row * kStride + lane];
      }
    });
  }

  static constexpr int kInFlight = kDiagonal ? 2 : 1;
  static constexpr int kStride = kDotBlock + 8;  // spreads a tile's rows over the banks
  static constexpr int kScratch = 16 * kStride;
  static constexpr int kResident = 20;
};

// The gradient is the symmetric matrix of the pairs' gradients times the vectors. A warp for each block of its rows and
// columns, in each sample.
template <int N>
struct DotBackward {
  DotVectors in;
  const float* upstream;
  float* first_gradient;
  float* rest_gradient;

  RECSYS_PORTABLE int warps() const { return in.blocks() * in.column_blocks(); }

  RECSYS_PORTABLE void operator()(Warp warp) const {
    const uint32_t sample = warp.index / warps(), block = warp.index - sample * warps();
    const int top = block / in.column_blocks() * kDotBlock, left = block % in.column_blocks() * kDotBlock;
    const float* pairs = upstream + int64_t{sample} * in.result_width();

    // Column g of right tile n is float n of pack g / 2 + g % 2 * 4. A lane thus ends up with packs t and t + 4.
    SumTile sums[2][4] = {};
    for (int done = 0; done < in.count; done += kDotBlock) {
      PerLane<Pack<4>> vectors[8];  // of vector 4i + t
      LeftTile factors[4][2];
      warp.Each([&](int lane) {
        const int g = lane / 4, t = lane % 4;
        RECSYS_UNROLL
        for (int i = 0; i < 8; ++i) {
          vectors[i][lane] = in.Four<N>(sample, done + 4 * i + t, left + 4 * (g / 2 + g % 2 * 4));
        }
        RECSYS_UNROLL
        for (int e = 0; e < 32; ++e) {
          const int k = e / 8, m = e / 4 % 2, part = e % 4;
          const int i = top + 16 * m + g + part % 2 * 8, j = done + 8 * k + t + part / 2 * 4;
          const int high = i > j ? i : j, low = i > j ? j : i;
          factors[k][m][lane][part] = i != j && high < in.count ? pairs[in.Pair(high, low)] : 0;
        }
      });
      RECSYS_UNROLL
      for (int k = 0; k < 4; ++k) {
        if (done + 8 * k < in.count) Multiply(warp, sums, factors[k], vectors[2 * k], vectors[2 * k + 1]);
      }
    }
    warp.Each([&](int lane) {
      RECSYS_UNROLL
      for (int e = 0; e < 8; ++e) {
        const int m = e / 4, part = e % 4;
        Write(sample, top + 16 * m + lane / 4 + part / 2 * 8, left + 4 * (lane % 4 + part % 2 * 4), pairs,
              {sums[m][0][lane][part], sums[m][1][lane][part], sums[m][2][lane][part], sums[m][3][lane][part]});
      }
    });
  }

  RECSYS_PORTABLE static void Multiply(Warp warp, SumTile (&sums)[2][4], const LeftTile (&factors)[2],
                                       const PerLane<Pack<4>>& upper, const PerLane<Pack<4>>& lower) {
    SplitTile<4> left[2];
    RECSYS_UNROLL
    for (int m = 0; m < 2; ++m) left[m].Set(warp, [&](int lane) { return factors[m][lane]; });
    RECSYS_UNROLL
    for (int n = 0; n < 4; ++n) {
      SplitTile<2> right;
      right.Set(warp, [&](int lane) { return Pack<2>{upper[lane][n], lower[lane][n]}; });
      RECSYS_UNROLL
      for (int m = 0; m < 2; ++m) AddProduct(warp, sums[m][n], left[m], right);
    }
  }

  // The first vector also leads the result, and so gets that part of the upstream gradient too.
  RECSYS_PORTABLE void Write(int64_t sample, int i, int at, const float* pairs, Pack<4> four) const {
    if (i >= in.count || at >= in.width) return;
    float* to = in.Vector(first_gradient, rest_gradient, sample, i) + at;
    RECSYS_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (N == 1 && at + k >= in.width) break;
      if (i == 0) four[k] += pairs[at + k];
      if constexpr (N == 1) to[k] = four[k];
    }
    if constexpr (N == 4) Store(to, four);
  }

  static constexpr int kResident = 16;
};

}  // namespace recsys::device
