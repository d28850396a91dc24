// Dropout's masks: Philox4x32-10 as TensorFlow draws uniform floats from it, so that the stock twin drops the same.
#pragma once

#include "cpu/bits.h"
#include "cpu/loops.h"

namespace recsys {
namespace {

// Each 32-bit word of Philox has a 64-bit lane, in whose lower half it lies.
constexpr int kCountLanes = kWideLanes / 2;
using Counts = VectorOf<uint64_t, kCountLanes>::Type;

RECSYS_INLINE inline Counts MultiplyLowerHalves(Counts a, uint32_t b) {
#if defined(__AVX512F__)
  return reinterpret_cast<Counts>(_mm512_maskz_mul_epu32(0xFF, reinterpret_cast<__m512i>(a), _mm512_set1_epi64(b)));
#elif defined(__AVX2__)
  return reinterpret_cast<Counts>(_mm256_mul_epu32(reinterpret_cast<__m256i>(a), _mm256_set1_epi64x(b)));
#else
  return Counts{uint64_t{static_cast<uint32_t>(a[0])} * b, uint64_t{static_cast<uint32_t>(a[1])} * b};
#endif
}

// Moves each pair of bits to the lower half of a group of four.
RECSYS_INLINE inline uint64_t SpreadPairs(uint64_t bits) {
  bits = (bits | bits << 16) & 0x0000FFFF0000FFFF;
  bits = (bits | bits << 8) & 0x00FF00FF00FF00FF;
  bits = (bits | bits << 4) & 0x0F0F0F0F0F0F0F0F;
  return (bits | bits << 2) & 0x3333333333333333;
}

// Returns a bit for each of the 64 values of 16 counts, which is set where the value is kept.
RECSYS_INLINE inline uint64_t KeptBits(const Dropping& dropping, uint64_t first_count, uint32_t threshold) {
  constexpr int kVectors = 16 / kCountLanes;
  uint64_t first_two = 0, last_two = 0;
  RECSYS_UNROLLED for (int v = 0; v < kVectors; ++v) {
    Counts a;
    for (int lane = 0; lane < kCountLanes; ++lane) a[lane] = v * kCountLanes + lane;
    a += first_count;
    Counts b = a >> 32, c = Counts{} + dropping.step, d = c >> 32;
    RECSYS_UNROLLED for (uint64_t round = 0; round < 10; ++round) {
      const Counts of_a = MultiplyLowerHalves(a, 0xD2511F53), of_c = MultiplyLowerHalves(c, 0xCD9E8D57);
      a = of_c >> 32 ^ b ^ (dropping.key + round * 0x9E3779B9);
      c = of_a >> 32 ^ d ^ ((dropping.key >> 32) + round * 0xBB67AE85);
      b = of_c, d = of_a;
    }
    const auto kept = [&](Counts first, Counts second) RECSYS_INLINE {
      const WideWords both = reinterpret_cast<WideWords>((first & 0xFFFFFFFF) | second << 32) & 0x7FFFFF;
      return NonzeroLanes((threshold - 1 - both) >> 31) << v * kWideLanes;
    };
    first_two |= kept(a, b), last_two |= kept(c, d);
  }
  return SpreadPairs(first_two) | SpreadPairs(last_two) << 2;
}

// Draws 64 columns of each row. A row of `width` values takes whole counts, of four values each.
void DrawKeptBits(const Dropping& shared_dropping, int width, int first_column, int rows, uint64_t* kept) {
  const Dropping dropping = shared_dropping;
  const uint64_t counts_per_row = (width + 3) / 4;
  const uint32_t threshold = __builtin_ceilf(dropping.rate * 0x1p23f);
  for (int r = 0; r < rows; ++r) {
    kept[r] = KeptBits(dropping, (dropping.first_row + r) * counts_per_row + first_column / 4, threshold);
  }
}

}  // namespace
}  // namespace recsys
