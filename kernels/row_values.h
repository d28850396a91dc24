// How a row starts, and how it is rounded to bfloat16, on either processor. recsys/embedding/initial_values.py is the
// NumPy twin. Like random.h it has internal linkage, because it is compiled for several instruction sets.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "portable.h"

namespace recsys {

enum class Initializer { kUniform, kNormal, kConstant };

// Columns 2i and 2i + 1 of a row come from the bits Draw(Draw(seed, key), i).
RECSYS_PORTABLE static inline void UniformPair(uint64_t bits, float bound, float* out) {
  const float unit = bound * 0x1p-24f;
  out[0] = unit * (static_cast<int32_t>((static_cast<uint32_t>(bits) >> 7) | 1) - (1 << 24));
  out[1] = unit * (static_cast<int32_t>((bits >> 39) | 1) - (1 << 24));
}

// Box and Muller's transform.
RECSYS_PORTABLE static inline void NormalPair(uint64_t bits, float deviation, float* out) {
  const double radius = deviation * sqrt(-2 * log((static_cast<uint32_t>(bits) + 0.5) * 0x1p-32));
  const double angle = 2 * M_PI * 0x1p-32 * (bits >> 32);
  out[0] = radius * cos(angle);
  out[1] = radius * sin(angle);
}

RECSYS_PORTABLE static inline uint16_t NearestBfloat16(float value) {
  if (value != value) return 0x7FC0;
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

// Adding 16 random bits before cutting them off rounds up with the probability that makes the mean exact.
// Words is uint32_t or a vector of them.
template <class Words>
RECSYS_PORTABLE __attribute__((always_inline)) static inline Words RandomBfloat16(Words bits, Words counter) {
  Words noise = counter * 0x9E3779B1u;
  noise = (noise ^ (noise >> 15)) * 0x85EBCA77u;
  noise = (noise ^ (noise >> 13)) * 0xC2B2AE3Du;
  return (bits + (noise >> 16)) >> 16;
}

}  // namespace recsys
