// Where a batch's ids went: what a lookup hands to the update, so that no id is checked or hashed twice.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cpu/loops.h"
#include "cpu/threads.h"

namespace recsys {

enum class Pooling { kSum, kMean, kNone };

// Ids are a [samples, columns] matrix padded with -1. A lookup reads `length` columns from `column` on.
// A jagged one finds pairs of offsets there, [start, stop) in the batch's values, and pools one vector from each pair.
struct Lookup {
  std::string feature;
  int table = 0;
  int column = 0, length = 1;
  Pooling pooling = Pooling::kSum;
  bool jagged = false;

  int Vectors() const { return jagged ? length / 2 : pooling == Pooling::kNone ? length : 1; }
};

// The lookups, and their places in the [samples, width] matrix of vectors.
struct Layout {
  std::vector<Lookup> lookups;
  std::vector<int64_t> offsets;
  std::vector<int> table_widths;
  std::vector<std::vector<int>> trained_lookups;  // by table; empty for a frozen one
  int64_t columns = 0, width = 0;
};

// One table's ids, grouped by row. GradientTask describes the fields.
struct Groups {
  std::vector<uint32_t> rows, starts, offsets;
  std::vector<float> factors;
};

// One table's gradients, already summed by row. `groups` points into `values`.
struct Sums {
  Groups groups;
  std::vector<float> values;
};

class Route {
 public:
  Route(std::shared_ptr<const Layout> layout, int64_t samples, bool weighted, std::vector<std::vector<uint32_t>> starts);

  // A table that fits in the cache and has many ids for each row is cheaper to tally than to sort. Both add a row's
  // gradients in the same order. Call it for each table before Sort, which then leaves the tallied ones empty.
  void ChooseMethod(int table, int64_t table_rows);
  bool IsTallied(int table) const { return tallied_rows_[table]; }
  Sums Tally(int table, const float* gradients, const Loops& loops) const;

  // By table. The first call sorts; it reads no table, so it can run beside the dense layers.
  const std::vector<Groups>& Sort(const Threads& threads);

  const std::shared_ptr<const Layout> layout;
  const int64_t samples;
  // By lookup: where each bag of a jagged one starts in its `rows`, and where the last ends.
  const std::vector<std::vector<uint32_t>> starts;
  // By lookup, each [samples, length] or jagged. A lookup whose factors are all one has none.
  std::vector<std::vector<uint32_t>> rows;
  std::vector<std::vector<float>> factors;

 private:
  // If the lookup is jagged, calls visit(first id, end, offset of its vector) for each bag that holds any.
  template <class Visit>
  void ForJaggedBags(int lookup, Visit visit) const;
  int64_t IdCount(int table) const;
  Groups SortTable(int table) const;

  std::vector<int64_t> tallied_rows_;  // by table; 0 for one that is sorted
  std::mutex mutex_;
  std::vector<Groups> groups_;
};

}  // namespace recsys
