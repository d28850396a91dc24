// Sorts a batch's ids by row in one launch, where no table has more than 65,536 of them.
//
// A table's ids lie together, so each table is sorted alone. Its blocks all draw the same sample of its ids, and so
// agree on a range for each. A block reads all the table's ids, keeps those of its range in shared memory, and sorts
// them there; the number of lower ids is where they belong. Ranges are of ranks, which are a row and then a position,
// so that the sort is stable and the ids of a popular row are divided too.
#pragma once

#include "cuda/block.h"
#include "cuda/lookup_kernels.h"

namespace recsys::device {

// A stable sort by the lowest `bits` of the rows.
struct SortTask {
  const uint32_t* rows;
  const Source* sources;
  uint32_t* sorted_rows;
  Source* sorted_sources;
  int count, bits;
};

struct SortTables {
  static constexpr int kThreads = 512, kWarps = kThreads / kLanes, kResident = 2 * kWarps;
  static constexpr uint32_t kMostIds = 1 << 16;  // of a table
  static constexpr uint32_t kShare = 2048, kRoom = 4096;  // a block's ids: at most so many in the mean, and at a time
  static constexpr int kDigitBits = 9, kSamplesPerBlock = 16;

  struct Shared {
    alignas(16) uint32_t rows[2][kRoom];  // less the range's first. The second also holds the sample, and then `kept`
    uint16_t positions[2][kRoom];
    uint32_t counts[kWarps][1 << kDigitBits];
    uint64_t low, high;
    uint32_t begin, count, block, blocks, lower;
  };

  SortTask task;
  const Member* members;
  uint32_t member_count, samples;

  // Of the table that has this number and comes after so many ids of each sample.
  RECSYS_PORTABLE uint32_t FirstBlock(uint32_t member, uint32_t slot) const { return samples * slot / kShare + member; }

  RECSYS_PORTABLE void operator()(Block<SortTables> block) const {
    Shared& s = block.shared();
    FindTable(block);
    if (s.count == 0) return;
    ChooseRange(block);
    for (uint64_t low = s.low; low < s.high;) {
      uint64_t high = s.high;
      uint32_t count;
      while ((count = Keep(block, low, high)) > kRoom) high = low + (high - low) / 2;
      const int bits = BitWidth(((high - 1) >> 16) - (low >> 16)), passes = (bits + kDigitBits - 1) / kDigitBits;
      const int width = passes ? (bits + passes - 1) / passes : 0;
      for (int pass = 0; pass < passes; ++pass) SortByDigit(block, count, pass % 2, pass * width, width);
      block.For(count, [&](uint32_t i) {
        task.sorted_rows[s.begin + s.lower + i] = s.rows[passes % 2][i] + (low >> 16);
        task.sorted_sources[s.begin + s.lower + i] = task.sources[s.begin + s.positions[passes % 2][i]];
      });
      low = high;
    }
  }

  RECSYS_PORTABLE static uint64_t Rank(uint64_t row, uint32_t position) { return row << 16 | position; }

  // Position i of a sample of this size. The uneven steps keep it from meeting only one place of each bag.
  RECSYS_PORTABLE static uint32_t Sampled(uint32_t i, uint32_t size, uint32_t count) {
    return (i * count + ((i * 0x9E3779B1u >> 16) * count >> 16)) / size;
  }

  RECSYS_PORTABLE void FindTable(Block<SortTables> block) const {
    Shared& s = block.shared();
    block.For(member_count, [&](uint32_t m) {
      const Member table = members[m];
      const uint32_t first = FirstBlock(m, table.first_slot), end = FirstBlock(m + 1, table.first_slot + table.slots);
      if (block.index < first || block.index >= end) return;
      s.begin = samples * table.first_slot, s.count = samples * table.slots;
      s.block = block.index - first, s.blocks = end - first;
      s.low = Rank(table.first_row, 0), s.high = Rank(table.spare_row + uint64_t{1}, 0);
    });
  }

  RECSYS_PORTABLE void ChooseRange(Block<SortTables> block) const {
    Shared& s = block.shared();
    if (s.blocks == 1) return;
    const uint32_t size = s.blocks * kSamplesPerBlock;
    const auto position = [&](uint32_t i) { return Sampled(i, size, s.count); };
    block.For(size, [&](uint32_t i) { s.rows[1][i] = task.rows[s.begin + position(i)]; });
    block.For(size, [&](uint32_t i) {
      const uint32_t row = s.rows[1][i];
      uint32_t lower = 0;
      for (uint32_t j = 0; j < size; j += 4) {
        const Pack<4, uint32_t> others = Load<4>(&s.rows[1][j]);
        RECSYS_UNROLL
        for (uint32_t k = 0; k < 4; ++k) lower += others[k] < row + (j + k < i);
      }
      if (lower == s.block * kSamplesPerBlock && lower) s.low = Rank(row, position(i));
      if (lower == (s.block + 1) * kSamplesPerBlock) s.high = Rank(row, position(i));
    });
  }

  // Returns how many ranks lie in [low, high), and copies as many as fit to the first buffers, in order.
  RECSYS_PORTABLE uint32_t Keep(Block<SortTables> block, uint64_t low, uint64_t high) const {
    constexpr int kInFlight = 8;
    Shared& s = block.shared();
    const uint32_t *rows = task.rows + s.begin, count = s.count;
    uint32_t* kept = s.rows[1];  // a bit for each id
    block.Once([&] { s.lower = 0; });
    block.EachWarp([&](Warp warp) {
      PerLane<uint32_t> lower = {};
      for (uint32_t first = warp.index * kLanes * kInFlight; first < count; first += kThreads * kInFlight) {
        PerLane<Pack<kInFlight, uint32_t>> own;
        warp.Each([&](int lane) {
          RECSYS_UNROLL
          for (int k = 0; k < kInFlight; ++k) {
            const uint32_t i = first + k * kLanes + lane;
            own[lane][k] = i < count ? rows[i] : ~0u;
          }
        });
        Pack<kInFlight, uint32_t> bits;
        RECSYS_UNROLL
        for (int k = 0; k < kInFlight; ++k) {
          bits[k] = warp.Ballot([&](int lane) {
            const uint64_t rank = Rank(own[lane][k], first + k * kLanes + lane);
            lower[lane] += rank < low;
            return rank >= low && rank < high;
          });
        }
        warp.Each([&](int lane) {
          RECSYS_UNROLL
          for (int k = 0; lane == 0 && k < kInFlight; ++k) kept[first / kLanes + k] = bits[k];
        });
      }
      const uint32_t total = warp.Total(lower);
      warp.Each([&](int lane) {
        if (lane == 0) AtomicAdd(s.lower, total);
      });
    });
    const uint32_t found = block.Scan(
        (count + kLanes - 1) / kLanes, [&](uint32_t word) { return CountBits(kept[word]); },
        [&](uint32_t word, uint32_t at) {
          for (uint32_t bits = kept[word]; bits && at < kRoom; bits &= bits - 1) {
            s.positions[0][at++] = word * kLanes + LowestBit(bits);
          }
        });
    block.For(found > kRoom ? 0 : found, [&](uint32_t i) { s.rows[0][i] = rows[s.positions[0][i]] - (low >> 16); });
    return found;
  }

  // One pass of a radix sort, from one pair of buffers to the other.
  RECSYS_PORTABLE void SortByDigit(Block<SortTables> block, uint32_t count, int from, int shift, int width) const {
    using Strip = Block<SortTables>::Strip;
    Shared& s = block.shared();
    const auto digit_of = [&](uint32_t i) { return s.rows[from][i] >> shift & ((1u << width) - 1); };
    block.EachWarp([&](Warp warp) {
      const Strip strip(warp, count);
      warp.Each([&](int lane) {
        for (int digit = lane; digit < 1 << width; digit += kLanes) s.counts[warp.index][digit] = 0;
      });
      warp.Each([&](int lane) {
        for (uint32_t i = strip.begin + lane; i < strip.end; i += kLanes)
          AtomicAdd(s.counts[warp.index][digit_of(i)], 1);
      });
    });
    const auto total = [&](uint32_t digit) {
      uint32_t sum = 0;
      RECSYS_UNROLL
      for (int w = 0; w < kWarps; ++w) sum += s.counts[w][digit];
      return sum;
    };
    block.Scan(1 << width, total, [&](uint32_t digit, uint32_t before) {
      RECSYS_UNROLL
      for (int w = 0; w < kWarps; ++w) {
        const uint32_t own = s.counts[w][digit];
        s.counts[w][digit] = before;
        before += own;
      }
    });
    block.EachWarp([&](Warp warp) {
      const Strip strip(warp, count);
      for (uint32_t first = strip.begin; first < strip.end; first += kLanes) {
        PerLane<uint32_t> digits, alike, places;
        const uint32_t present = warp.Ballot([&](int lane) { return first + lane < strip.end; });
        warp.Each(
            [&](int lane) { digits[lane] = present >> lane & 1 ? digit_of(first + lane) : 0, alike[lane] = present; });
        RECSYS_UNROLL
        for (int bit = 0; bit < kDigitBits; ++bit) {
          const uint32_t ones = warp.Ballot([&](int lane) { return digits[lane] >> bit & 1; });
          warp.Each([&](int lane) { alike[lane] &= digits[lane] >> bit & 1 ? ones : ~ones; });
        }
        warp.Each([&](int lane) {
          places[lane] = s.counts[warp.index][digits[lane]] + CountBits(alike[lane] & ((1u << lane) - 1));
        });
        warp.Each([&](int lane) {
          if (!(present >> lane & 1)) return;
          s.rows[1 - from][places[lane]] = s.rows[from][first + lane];
          s.positions[1 - from][places[lane]] = s.positions[from][first + lane];
          if (alike[lane] >> lane == 1) s.counts[warp.index][digits[lane]] = places[lane] + 1;
        });
      }
    });
  }
};

}  // namespace recsys::device
