// Counted randomness: every value is a function of its coordinates. recsys/randomness.py is the NumPy twin.
#pragma once

#include <cstdint>

#include "portable.h"

namespace recsys {

constexpr uint64_t kGolden = 0x9E3779B97F4A7C15ull;

// SplitMix64's output function, a bijection on 64 bits.
RECSYS_PORTABLE static inline uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
  return x ^ (x >> 31);
}

// The index-th 64 random bits of the stream `seed`. They can seed a stream of their own.
RECSYS_PORTABLE static inline uint64_t Draw(uint64_t seed, uint64_t index) { return Mix(seed + (index + 1) * kGolden); }

}  // namespace recsys
