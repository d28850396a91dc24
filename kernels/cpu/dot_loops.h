// DLRM's dot interaction, one sample at a time, in scratch matrices that stay in the first-level cache.
#pragma once

#include "cpu/loops.h"
#include "cpu/simd.h"

namespace recsys {
namespace {

constexpr int kBlockRows = 4;

// out[kBlockRows, columns] = a[kBlockRows, depth] · b[depth, columns]
RECSYS_INLINE inline void MultiplyBlock(const float* a, int64_t a_stride, const float* b, int64_t b_stride, int depth,
                                        int columns, float* out, int64_t out_stride) {
  ForTiles<2>(columns, [&](auto tile, int at) RECSYS_INLINE {
    constexpr int N = tile.lanes;
    Floats<N> sum[kBlockRows][tile.count] = {};
    for (int k = 0; k < depth; ++k) {
      for (int v = 0; v < tile.count; ++v) {
        const Floats<N> right = Load<N>(b + k * b_stride + at + v * N);
        for (int r = 0; r < kBlockRows; ++r) sum[r][v] += a[r * a_stride + k] * right;
      }
    }
    for (int r = 0; r < kBlockRows; ++r) {
      for (int v = 0; v < tile.count; ++v) Store(out + r * out_stride + at + v * N, sum[r][v]);
    }
  });
}

// `rows` is a multiple of 4.
RECSYS_INLINE inline void Transpose(const float* from, int rows, int columns, float* to, int64_t to_stride) {
  using V = Floats<4>;
  for (int i = 0; i < rows; i += 4, from += 4 * columns) {
    int j = 0;
    for (; j + 4 <= columns; j += 4) {
      const V a = Load<4>(from + j), b = Load<4>(from + columns + j);
      const V c = Load<4>(from + 2 * columns + j), d = Load<4>(from + 3 * columns + j);
      const V ab0 = {a[0], b[0], a[1], b[1]}, ab1 = {a[2], b[2], a[3], b[3]};
      const V cd0 = {c[0], d[0], c[1], d[1]}, cd1 = {c[2], d[2], c[3], d[3]};
      Store(to + j * to_stride + i, V{ab0[0], ab0[1], cd0[0], cd0[1]});
      Store(to + (j + 1) * to_stride + i, V{ab0[2], ab0[3], cd0[2], cd0[3]});
      Store(to + (j + 2) * to_stride + i, V{ab1[0], ab1[1], cd1[0], cd1[1]});
      Store(to + (j + 3) * to_stride + i, V{ab1[2], ab1[3], cd1[2], cd1[3]});
    }
    for (; j < columns; ++j) {
      for (int r = 0; r < 4; ++r) to[j * to_stride + i + r] = from[r * columns + j];
    }
  }
}

// The scratch of a task. `vectors` has zero rows up to a multiple of 8, so that no loop needs a remainder.
struct DotScratch {
  explicit DotScratch(const DotTask& task)
      : padded(RoundUp(task.count, 8)),
        rest_size(int64_t{task.count - 1} * task.width),
        result_size(task.width + task.count * (task.count - 1) / 2),
        vectors(task.scratch),
        other(vectors + padded * task.width),
        pairs(other + padded * task.width) {}

  void Stack(const DotTask& task, int64_t sample) const {
    memcpy(vectors, task.first + sample * task.width, task.width * sizeof(float));
    memcpy(vectors + task.width, task.rest + sample * rest_size, rest_size * sizeof(float));
  }

  // Asks for the next sample's share of `rest` that matches block `i`, so that memory works while this sample does.
  RECSYS_INLINE void PrefetchNext(const DotTask& task, const float* rest, int64_t sample, int i) const {
    if (sample + 1 == task.samples) return;
    const float* first = rest + (sample + 1) * rest_size + i * task.width;
    Prefetch(first, Min(kBlockRows, task.count - 1 - i) * task.width * sizeof(float));
  }

  const int padded;
  const int64_t rest_size, result_size;
  float* const vectors;  // [padded, width]
  float* const other;    // their transpose, or their gradient
  float* const pairs;    // [padded, padded]
};

void Dot(const DotTask& task, float* out) {
  const DotScratch s(task);
  const int count = task.count, width = task.width;
  for (int64_t sample = 0; sample < task.samples; ++sample, out += s.result_size) {
    s.Stack(task, sample);
    Transpose(s.vectors, RoundUp(count, 4), width, s.other, s.padded);
    for (int i = 0; i < count; i += kBlockRows) {
      s.PrefetchNext(task, task.rest, sample, i);
      const int columns = RoundUp(Min(i + kBlockRows, count) - 1, kLanes);
      MultiplyBlock(s.vectors + i * width, width, s.other, s.padded, width, columns, s.pairs + i * s.padded, s.padded);
    }
    memcpy(out, s.vectors, width * sizeof(float));
    float* to = out + width;
    for (int i = 1; i < count; to += i++) {
      const float* from = s.pairs + i * s.padded;
      ForTiles<1>(i, [&](auto tile, int at) RECSYS_INLINE { Store(to + at, Load<tile.lanes>(from + at)); });
    }
  }
}

// With the pairs' gradients mirrored into a symmetric matrix P of zero diagonal, the vectors' gradient is P · vectors.
void DotGradient(const DotTask& task, const float* upstream, float* first_gradient, float* rest_gradient) {
  const DotScratch s(task);
  const int count = task.count, width = task.width;
  for (int64_t sample = 0; sample < task.samples; ++sample, upstream += s.result_size) {
    s.Stack(task, sample);
    const float* from = upstream + width;
    for (int i = 1; i < count; from += i++) {
      for (int j = 0; j < i; ++j) s.pairs[i * s.padded + j] = s.pairs[j * s.padded + i] = from[j];
    }
    for (int i = 0; i < count; i += kBlockRows) {
      s.PrefetchNext(task, task.rest, sample, i);
      s.PrefetchNext(task, rest_gradient, sample, i);
      MultiplyBlock(s.pairs + i * s.padded, s.padded, s.vectors, width, count, width, s.other + i * width, width);
    }
    for (int k = 0; k < width; ++k) first_gradient[sample * width + k] = s.other[k] + upstream[k];
    memcpy(rest_gradient + sample * s.rest_size, s.other + width, s.rest_size * sizeof(float));
  }
}

}  // namespace
}  // namespace recsys
