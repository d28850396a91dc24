// All the tables of a model: one call looks them all up, and one updates them all. Calls must not overlap.
#pragma once

#include <memory>
#include <vector>

#include "cpu/loops.h"
#include "cpu/route.h"
#include "cpu/table.h"

namespace recsys {

constexpr int kMaxBagLength = 65536;

struct TableOptimizer : Optimizer {
  bool every_row = false;  // true Adam: untouched rows move too
  float table_l2 = 0;      // with every_row, table_l2 * weights joins each gradient
};

template <class Key>
struct IdBatch {
  const Key* ids;        // [samples, layout.columns]
  const float* weights;  // like `ids`, or null
  int64_t samples;
  bool training;  // only a training lookup changes a hash table
  int64_t step;
  const Key* values = nullptr;  // the ids of jagged lookups
  int64_t value_count = 0;
};

// Checks the lookups, and gives each its place among the vectors.
std::shared_ptr<const Layout> LayOut(const std::vector<TableSpec>& specs, std::vector<Lookup> lookups, int64_t columns);

[[noreturn]] __attribute__((cold)) void RefuseId(const Lookup& lookup, const TableSpec& table, int64_t id);

class TableSet {
 public:
  TableSet(const std::vector<TableSpec>& specs, std::vector<Lookup> lookups, int64_t columns,
           const TableOptimizer& optimizer, const Loops& loops, const Threads& threads);

  const Layout& layout() const { return *layout_; }
  Table& table(int64_t index);

  // Writes `vectors`, [samples, layout.width].
  template <class Key>
  std::unique_ptr<Route> Find(const IdBatch<Key>& batch, float* vectors, const Threads& threads);

  // Of the gradients by row, duplicates summed. `gradients` has the shape of the route's vectors.
  double SquaredNorm(Route& route, const float* gradients, const Threads& threads);

  void Update(Route& route, const float* gradients, int64_t step, float rate, float scale, const Threads& threads);

 private:
  // Some samples of one lookup.
  struct Slice {
    int lookup;
    int64_t first, samples;
    std::vector<Miss> misses;
  };

  template <class Key>
  std::vector<std::vector<uint32_t>> BagStarts(const IdBatch<Key>& batch) const;
  template <class Key>
  void ResolveJagged(const IdBatch<Key>& batch, Slice& slice, Route& route);
  template <class Key>
  void Resolve(const IdBatch<Key>& batch, Slice& slice, Route& route);
  void Admit(std::vector<Slice>& slices, uint32_t step, const Threads& threads);
  void Pool(const Slice& slice, const Route& route, float* vectors) const;
  // The tasks, each with the number of its table, point into `sums`.
  std::vector<std::pair<int, GradientTask>> GradientTasks(Route& route, const float* gradients, std::vector<Sums>& sums,
                                                          const Threads& threads);

  std::vector<Table> tables_;
  std::shared_ptr<const Layout> layout_;
  TableOptimizer optimizer_;
  const Loops& loops_;
};

}  // namespace recsys
