// DLRM's dot interaction, in the layout of cpu/loops.h's DotTask. A thread keeps a tile of sums in registers, and the
// threads of a sample share its vectors through the first-level cache.
#pragma once

#include <cmath>

#include "cuda/pack.h"

namespace recsys::device {

constexpr int kTile = 4;

struct DotVectors {
  const float* first;
  const float* rest;
  int count, width;

  RECSYS_PORTABLE int blocks() const { return (count + kTile - 1) / kTile; }
  RECSYS_PORTABLE int tiles() const { return blocks() * (blocks() + 1) / 2; }
  RECSYS_PORTABLE int result_width() const { return width + count * (count - 1) / 2; }
  RECSYS_PORTABLE int Pair(int i, int j) const { return width + i * (i - 1) / 2 + j; }  // j < i

  // A tile that reaches past the last vector reads that one again.
  RECSYS_PORTABLE const float* Vector(int64_t sample, int i) const {
    if (i == 0) return first + sample * width;
    return rest + (sample * (count - 1) + (i < count ? i : count - 1) - 1) * width;
  }
};

// A thread for each tile on or below the diagonal, in each sample.
template <int N>
struct DotForward {
  DotVectors in;
  float* out;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<1> place(thread, in.tiles());
    int block = (sqrtf(8.0f * place.at + 1) - 1) / 2;  // the loops mend its rounding
    while (block * (block + 1) / 2 > place.at) --block;
    while ((block + 1) * (block + 2) / 2 <= place.at) ++block;
    const int top = block * kTile, left = (place.at - block * (block + 1) / 2) * kTile;

    const float *rows[kTile], *columns[kTile];
    RECSYS_UNROLL
    for (int i = 0; i < kTile; ++i) {
      rows[i] = in.Vector(place.item, top + i);
      columns[i] = in.Vector(place.item, left + i);
    }
    float sums[kTile][kTile] = {};
    for (int at = 0; at < in.width; at += N) {
      Pack<N> a[kTile], b[kTile];
      RECSYS_UNROLL
      for (int i = 0; i < kTile; ++i) {
        a[i] = Load<N>(rows[i] + at);
        b[i] = Load<N>(columns[i] + at);
      }
      RECSYS_UNROLL
      for (int k = 0; k < kTile * kTile; ++k) {
        sums[k / kTile][k % kTile] = Dot(a[k / kTile], b[k % kTile], sums[k / kTile][k % kTile]);
      }
    }
    float* result = out + place.item * in.result_width();
    RECSYS_UNROLL
    for (int k = 0; k < kTile * kTile; ++k) {
      const int i = top + k / kTile, j = left + k % kTile;
      if (j < i && i < in.count) result[in.Pair(i, j)] = sums[k / kTile][k % kTile];
    }
    for (int at = place.at; at < in.width; at += in.tiles()) result[at] = in.first[place.item * in.width + at];
  }
};

// A thread for each pack of each block of kTile vectors, in each sample.
template <int N>
struct DotBackward {
  DotVectors in;
  const float* upstream;
  float* first_gradient;
  float* rest_gradient;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<N> place(thread, in.width);
    const Place<1> block(place.item, in.blocks());
    const int64_t sample = block.item;
    const int top = block.at * kTile;
    const float* pairs = upstream + sample * in.result_width();
    Pack<N> sums[kTile] = {};
    RECSYS_UNROLL_4
    for (int j = 0; j < in.count; ++j) {
      const Pack<N> other = Load<N>(in.Vector(sample, j) + place.at);
      RECSYS_UNROLL
      for (int k = 0; k < kTile; ++k) {
        const int i = top + k;
        if (i != j && i < in.count) AddScaled(sums[k], pairs[j < i ? in.Pair(i, j) : in.Pair(j, i)], other);
      }
    }
    if (top == 0) {
      RECSYS_UNROLL
      for (int i = 0; i < N; ++i) sums[0][i] += pairs[place.at + i];
      Store(first_gradient + sample * in.width + place.at, sums[0]);
    }
    RECSYS_UNROLL
    for (int k = 0; k < kTile; ++k) {
      const int i = top + k;
      if (i == 0 || i >= in.count) continue;
      Store(rest_gradient + (sample * (in.count - 1) + i - 1) * in.width + place.at, sums[k]);
    }
  }
};

}  // namespace recsys::device
