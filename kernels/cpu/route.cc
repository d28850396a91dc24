#include "cpu/route.h"

#include <algorithm>
#include <numeric>

#include "checks.h"

namespace recsys {
namespace {

// A stable radix sort by the upper half of each item, of which `bits` are in use. Returns the sorted one of the arrays.
uint64_t* SortByUpperHalf(uint64_t* items, uint64_t* spare, size_t count, int bits) {
  constexpr int kMaxDigitBits = 11, kMaxPasses = 4;
  const int widest = count < 4096 ? 9 : kMaxDigitBits;  // a short list does not repay a long histogram
  const int passes = (bits + widest - 1) / widest;
  if (passes == 0) return items;
  const int digit_bits = (bits + passes - 1) / passes;
  const uint32_t digits = 1u << digit_bits, mask = digits - 1;
  uint32_t positions[kMaxPasses << kMaxDigitBits];
  std::fill_n(positions, passes * digits, 0);
  for (size_t i = 0; i < count; ++i) {
    uint32_t key = items[i] >> 32;
    for (int pass = 0; pass < passes; ++pass, key >>= digit_bits) ++positions[pass * digits + (key & mask)];
  }
  for (int pass = 0; pass < passes; ++pass, std::swap(items, spare)) {
    uint32_t* position = positions + pass * digits;
    std::exclusive_scan(position, position + digits, position, 0u);
    const int shift = 32 + pass * digit_bits;
    for (size_t i = 0; i < count; ++i) spare[position[(items[i] >> shift) & mask]++] = items[i];
  }
  return items;
}

}  // namespace

Route::Route(std::shared_ptr<const Layout> shared_layout, int64_t samples, bool weighted,
             std::vector<std::vector<uint32_t>> bag_starts)
    : layout(std::move(shared_layout)),
      samples(samples),
      starts(std::move(bag_starts)),
      tallied_rows_(layout->table_widths.size()) {
  int64_t ids = 0;
  for (const Lookup& lookup : layout->lookups) ids += lookup.length;
  const int64_t most = kNoRow / std::max(ids, layout->width);
  Require(samples <= most, "these lookups take batches of at most ", most, " rows, got ", samples);
  for (const Lookup& lookup : layout->lookups) {
    const bool scaled = weighted || (lookup.pooling == Pooling::kMean && lookup.length > 1);
    const int64_t count = lookup.jagged ? starts[rows.size()].back() : samples * lookup.length;
    rows.emplace_back(count);
    factors.emplace_back(scaled ? count : 0);
  }
}

template <class Visit>
void Route::ForJaggedBags(int l, Visit visit) const {
  const Lookup& lookup = layout->lookups[l];
  if (!lookup.jagged) return;
  const int width = layout->table_widths[lookup.table], bags = lookup.Vectors();
  const uint32_t* start = starts[l].data();
  for (int64_t sample = 0; sample < samples; ++sample) {
    uint32_t offset = sample * layout->width + layout->offsets[l];
    for (int b = 0; b < bags; ++b, ++start, offset += width) {
      if (start[0] < start[1]) visit(start[0], start[1], offset);
    }
  }
}

int64_t Route::IdCount(int table) const {
  int64_t count = 0;
  for (int l : layout->trained_lookups[table]) count += rows[l].size();
  return count;
}

void Route::ChooseMethod(int table, int64_t table_rows) {
  constexpr int64_t kMostValues = 1 << 16, kIdsPerRow = 64;
  const bool cached = table_rows * layout->table_widths[table] <= kMostValues;
  tallied_rows_[table] = cached && IdCount(table) >= kIdsPerRow * table_rows ? table_rows : 0;
}

Sums Route::Tally(int table, const float* gradients, const Loops& loops) const {
  const int width = layout->table_widths[table];
  Sums sums{{{}, {0}, {}, {}}, std::vector<float>(tallied_rows_[table] * width)};
  std::vector<uint16_t> touched(tallied_rows_[table]);
  for (int l : layout->trained_lookups[table]) {
    const Lookup& lookup = layout->lookups[l];
    const auto tally = [&](int64_t first, int64_t bags, int length, int64_t offset) {
      loops.tally({rows[l].data() + first, factors[l].empty() ? nullptr : factors[l].data() + first, bags, length, width,
                   lookup.pooling != Pooling::kNone, gradients + offset, layout->width, sums.values.data(),
                   touched.data()});
    };
    if (!lookup.jagged) tally(0, samples, lookup.length, layout->offsets[l]);
    ForJaggedBags(l, [&](uint32_t first, uint32_t end, uint32_t offset) { tally(first, 1, end - first, offset); });
  }
  for (uint32_t row = 0; row < touched.size(); ++row) {
    if (!touched[row]) continue;
    sums.groups.rows.push_back(row);
    sums.groups.offsets.push_back(row * width);
    sums.groups.starts.push_back(sums.groups.rows.size());
  }
  return sums;
}

const std::vector<Groups>& Route::Sort(const Threads& threads) {
  const std::lock_guard lock(mutex_);
  if (!groups_.empty()) return groups_;
  std::vector<Groups> groups(layout->table_widths.size());
  std::vector<int> longest_first(groups.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::sort(longest_first.begin(), longest_first.end(), [&](int a, int b) { return IdCount(a) > IdCount(b); });
  threads.Run(groups.size(), [&](int64_t i) {
    if (!IsTallied(longest_first[i])) groups[longest_first[i]] = SortTable(longest_first[i]);
  });
  return groups_ = std::move(groups);
}

Groups Route::SortTable(int table) const {
  const std::vector<int>& lookups = layout->trained_lookups[table];
  const bool scaled = std::any_of(lookups.begin(), lookups.end(), [&](int l) { return !factors[l].empty(); });
  const size_t capacity = IdCount(table);
  const std::unique_ptr<uint64_t[]> buffer(new uint64_t[2 * capacity]);

  // An item is a row and its gradient's offset, or with factors a row and an index into `sources`.
  std::vector<std::pair<uint32_t, float>> sources(scaled ? capacity : 0);
  uint64_t* items = buffer.get();
  size_t count = 0;
  uint32_t used_bits = 0;
  for (int l : lookups) {
    const int length = layout->lookups[l].length;
    const uint32_t advance = layout->lookups[l].pooling == Pooling::kNone ? layout->table_widths[table] : 0;
    const uint32_t* own = rows[l].data();
    const auto add = [&](int64_t first, int64_t end, uint32_t offset) {
      for (int64_t i = first; i < end; ++i, offset += advance) {
        if (own[i] == kNoRow) continue;
        if (scaled) sources[count] = {offset, factors[l].empty() ? 1.0f : factors[l][i]};
        items[count] = uint64_t{own[i]} << 32 | (scaled ? count : offset);
        used_bits |= own[i];
        ++count;
      }
    };
    for (int64_t sample = 0; !layout->lookups[l].jagged && sample < samples; ++sample) {
      add(sample * length, (sample + 1) * length, sample * layout->width + layout->offsets[l]);
    }
    ForJaggedBags(l, add);
  }
  items = SortByUpperHalf(items, items + capacity, count, used_bits ? 32 - __builtin_clz(used_bits) : 0);

  Groups groups;
  groups.rows.resize(count + 1);
  groups.starts.resize(count + 1);
  groups.offsets.resize(count);
  size_t distinct = 0;
  uint32_t previous = kNoRow;
  for (size_t i = 0; i < count; ++i) {  // written without a branch, which skewed ids would mispredict
    const uint32_t row = items[i] >> 32;
    groups.rows[distinct] = row;
    groups.starts[distinct] = i;
    groups.offsets[i] = static_cast<uint32_t>(items[i]);
    distinct += row != previous;
    previous = row;
  }
  groups.starts[distinct] = count;
  groups.rows.resize(distinct);
  groups.starts.resize(distinct + 1);
  groups.factors.resize(scaled ? count : 0);
  for (size_t i = 0; i < groups.factors.size(); ++i) {
    std::tie(groups.offsets[i], groups.factors[i]) = sources[groups.offsets[i]];
  }
  return groups;
}

}  // namespace recsys
