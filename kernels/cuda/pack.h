// What every GPU kernel is made of.
//
// A kernel is a struct whose operator() does the work of one thread, warp (warp.h) or block (block.h). These never wait
// for each other, and no result depends on their order, so a plain loop on the host runs the very same code
// (emulator.cc).
//
// Neighbouring threads take neighbouring packs of a row. A pack is N floats that move in one instruction: 4 where the
// widths and addresses allow, and otherwise 1.
#pragma once

#include <cstdint>

#include "portable.h"

namespace recsys::device {

template <int N, class T = float>
struct alignas(N * sizeof(T)) Pack {
  RECSYS_PORTABLE T& operator[](int i) { return values[i]; }
  RECSYS_PORTABLE const T& operator[](int i) const { return values[i]; }
  T values[N];
};

template <int N, class T>
RECSYS_PORTABLE inline Pack<N, T> Load(const T* from) {
  return *reinterpret_cast<const Pack<N, T>*>(from);
}

template <int N, class T>
RECSYS_PORTABLE inline void Store(T* to, Pack<N, T> pack) {
  *reinterpret_cast<Pack<N, T>*>(to) = pack;
}

template <int N>
RECSYS_PORTABLE inline void AddScaled(Pack<N>& sum, float factor, Pack<N> pack) {
  RECSYS_UNROLL
  for (int i = 0; i < N; ++i) sum[i] += factor * pack[i];
}

template <int N>
RECSYS_PORTABLE inline float Dot(Pack<N> a, Pack<N> b, float sum = 0) {
  RECSYS_UNROLL
  for (int i = 0; i < N; ++i) sum += a[i] * b[i];
  return sum;
}

// A thread's place in a [items, width] matrix of packs.
template <int N>
struct Place {
  RECSYS_PORTABLE Place(int64_t thread, int width) : item(thread / (width / N)), at(thread * N - item * width) {}
  int64_t item;
  int at;
};

}  // namespace recsys::device
