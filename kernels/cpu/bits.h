// Between vectors and bit masks of their lanes.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/simd.h"

namespace recsys {
namespace {

using Wide = Floats<kWideLanes>;
using WideWords = Words<kWideLanes>;

RECSYS_INLINE inline WideWords BitsOf(Wide v) { return reinterpret_cast<WideWords>(v); }
RECSYS_INLINE inline Wide FloatsOf(WideWords v) { return reinterpret_cast<Wide>(v); }

// Bit i says whether lane i has any bit set.
RECSYS_INLINE inline uint64_t NonzeroLanes(WideWords v) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask(reinterpret_cast<__m512i>(v), reinterpret_cast<__m512i>(v));
#elif defined(__AVX2__)
  return 0xFF ^ _mm256_movemask_ps(reinterpret_cast<__m256>(v == 0));
#else
  const WideWords bits = reinterpret_cast<WideWords>(v != 0) & WideWords{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// Zeroes lane i unless bit i is set.
template <int N>
RECSYS_INLINE inline Floats<N> KeepLanes(Floats<N> v, uint32_t bits) {
#ifdef __AVX512F__
  if constexpr (N == 16) return _mm512_maskz_mov_ps(bits, v);
#endif
  static constexpr uint32_t kLaneBits[16] = {1, 2, 4, 8, 16, 32, 64, 128};
  Words<N> lanes;
  memcpy(&lanes, kLaneBits, sizeof lanes);
  return (lanes & bits) == 0 ? Floats<N>{} : v;
}

}  // namespace
}  // namespace recsys
