// Vectors in the compiler's own extension, so that one source serves every instruction set.
//
// This header and the *_loops.h files are compiled once per instruction set, through loops.cc. Everything in them has
// internal linkage and uses no library template: the linker could otherwise hand AVX2 code to the portable build.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __OPTIMIZE__
#define RECSYS_INLINE __attribute__((always_inline))
#else
#define RECSYS_INLINE  // without optimisation, as in the tests, forced inlining triples the build's time
#endif
#define RECSYS_UNROLLED _Pragma("GCC unroll 16")

namespace recsys {
namespace {

// Sums across lanes use kLanes, so that AVX2 and AVX-512 add in the same order. Other loops use the widest vectors.
#if defined(__AVX512F__)
constexpr int kLanes = 8, kWideLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kWideLanes = 8;
#else
constexpr int kLanes = 4, kWideLanes = 4;
#endif

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <int N>
using Floats = typename VectorOf<float, N>::Type;
template <int N>
using Words = typename VectorOf<uint32_t, N>::Type;
template <int N>
using Halves = typename VectorOf<uint16_t, N>::Type;

template <int N>
RECSYS_INLINE inline Floats<N> Load(const float* from) {
  Floats<N> v;
  memcpy(&v, from, sizeof v);
  return v;
}

// uint16_t holds a bfloat16: the upper half of a float.
template <int N>
RECSYS_INLINE inline Floats<N> Load(const uint16_t* from) {
  Words<N> bits;
  for (int i = 0; i < N; ++i) bits[i] = from[i];
  return reinterpret_cast<Floats<N>>(bits << 16);
}

template <class T, class V>
RECSYS_INLINE inline void Store(T* to, V v) {
  memcpy(to, &v, sizeof v);
}

template <class V>
RECSYS_INLINE inline V Sqrt(V v) {
  V root;
  for (unsigned i = 0; i < sizeof v / sizeof(float); ++i) root[i] = __builtin_sqrtf(v[i]);
  return root;
}

inline int RoundUp(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

template <class V>
RECSYS_INLINE inline V Max(V a, V b) {
  return a > b ? a : b;
}

template <class V>
RECSYS_INLINE inline V Min(V a, V b) {
  return a < b ? a : b;
}

// 2^t, with t held within ±100: a whole power of two times a polynomial of t's fraction.
template <int N>
RECSYS_INLINE inline Floats<N> PowerOfTwo(Floats<N> t) {
  constexpr float kRounding = 0x1.8p23f;  // adding it leaves a whole number in the lowest bits
  const Floats<N> limit = Floats<N>{} + 100;
  t = Min(limit, Max(-limit, t));
  const Floats<N> rounded = t + kRounding, f = t - (rounded - kRounding);
  Floats<N> power = f * 1.535336188e-4f + 1.339887440e-3f;
  power = ((((power * f + 9.618437357e-3f) * f + 5.550332471e-2f) * f + 2.402264791e-1f) * f + 6.931472029e-1f) * f + 1;
  return power * reinterpret_cast<Floats<N>>((reinterpret_cast<Words<N>>(rounded) + 127) << 23);
}

// `count` vectors of `lanes` floats that stay in registers together.
template <int Lanes, int Count>
struct Registers {
  static constexpr int lanes = Lanes, count = Count;
};

// Covers [0, width) with tiles of at most MaxCount vectors, the widest first: body(tile, first column).
template <int MaxCount, class Body>
RECSYS_INLINE inline void ForTiles(int width, Body body) {
  int at = 0;
  for (; at + kWideLanes * MaxCount <= width; at += kWideLanes * MaxCount) body(Registers<kWideLanes, MaxCount>{}, at);
  if (at == width) return;
  const auto once = [&](auto tile) RECSYS_INLINE {
    if constexpr (tile.lanes * tile.count < kWideLanes * MaxCount) {
      if (at + tile.lanes * tile.count > width) return;
      body(tile, at);
      at += tile.lanes * tile.count;
    }
  };
  once(Registers<kWideLanes, 4>{});
  once(Registers<kWideLanes, 2>{});
  once(Registers<kWideLanes, 1>{});
  if (at == width) return;
  if constexpr (kWideLanes > 8) once(Registers<8, 1>{});
  if constexpr (kWideLanes > 4) once(Registers<4, 1>{});
  once(Registers<2, 1>{});
  once(Registers<1, 1>{});
}

RECSYS_INLINE inline void Prefetch(const void* from, int64_t bytes) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(from);
  for (uintptr_t line = first & ~uintptr_t{63}; line < first + bytes; line += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(line));
  }
}

}  // namespace
}  // namespace recsys
