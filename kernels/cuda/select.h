// Finds the lowest few of many distinct 128-bit ranks within a block, a byte at a time, without sorting them.
#pragma once

#include "cuda/block.h"

namespace recsys::device {

using Rank = unsigned __int128;

constexpr Rank kUnranked = ~Rank{0};

RECSYS_PORTABLE inline Rank RankOf(uint64_t score, int64_t key) {
  return Rank{score} << 64 | static_cast<uint64_t>(key);
}

// It lies in a block's shared memory.
struct Selection {
  // Returns a bound that exactly `wanted` of the ranks do not pass. That is from 1 to those that are not kUnranked.
  template <class Body, class Ranks>
  RECSYS_PORTABLE Rank Bound(Block<Body> block, uint32_t count, uint32_t wanted, Ranks rank_of) {
    block.For(4, [&](uint32_t i) { bits[i] = 0; });
    block.Each([&](int thread) {
      Rank ones = 0, zeros = 0;
      for (uint32_t i = thread; i < count; i += Body::kThreads) {
        if (const Rank rank = rank_of(i); rank != kUnranked) ones |= rank, zeros |= ~rank;
      }
      const Rank found[2] = {ones, zeros};
      for (int i = 0; i < 4; ++i) {
        if (const uint64_t word = found[i / 2] >> i % 2 * 64) AtomicOr(bits[i], word);
      }
    });
    const Rank ones = Rank{bits[1]} << 64 | bits[0], varying = block.Read(ones & (Rank{bits[3]} << 64 | bits[2]));
    Rank prefix = ones & ~varying;
    for (int shift = 120; shift >= 0; shift -= 8) {
      if (static_cast<uint8_t>(varying >> shift) == 0) continue;
      const Rank settled = ~Rank{0xFF} << shift;
      block.For(256, [&](uint32_t byte) { counts[byte] = 0; });
      block.For(count, [&](uint32_t i) {
        const Rank rank = rank_of(i);
        if (rank != kUnranked && ((rank ^ prefix) & settled) == 0)
          AtomicAdd(counts[static_cast<uint8_t>(rank >> shift)], 1);
      });
      block.Scan(
          256, [&](uint32_t byte) { return counts[byte]; },
          [&](uint32_t byte, uint32_t lower) {
            if (lower < wanted && wanted <= lower + counts[byte]) chosen = {byte, wanted - lower, counts[byte]};
          });
      const Choice choice = block.Read(chosen);
      prefix |= Rank{choice.byte} << shift;
      if ((wanted = choice.wanted) == choice.count) return prefix | ((Rank{1} << shift) - 1);
    }
    return prefix;
  }

  struct Choice {
    uint32_t byte, wanted, count;
  };

  uint64_t bits[4];  // which are ever one, and which ever zero
  uint32_t counts[256];
  Choice chosen;
};

}  // namespace recsys::device
