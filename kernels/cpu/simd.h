// Vectors in the compiler's own extension, so that one source serves every instruction set.
//
// This header and the *_loops.h files are compiled once per instruction set, through loops.cc. Everything in them has
// internal linkage and uses no library template: the linker could otherwise hand AVX2 code to the portable build.
#pragma once

#include <cstdint>
#include <cstring>

#define RECSYS_INLINE __attribute__((always_inline))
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
