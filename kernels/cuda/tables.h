// All the tables of a model in a GPU's memory: cpu/table_set.h's counterpart. Calls must not overlap, and all
// pointers are to the device's memory. Find, Reduce, Total, SquaredNorm and Update only queue work, except that Find
// waits when a hash table without a capacity may have to grow. It then moves the rows, and earlier routes are void.
//
// What a step keeps between calls lies in the caller's buffers, whose sizes depend on the number of samples alone.
#pragma once

#include "cuda/stack.h"

namespace recsys::device {

// What Reduce made of a batch's gradients, or else the ranks' sum of what Total made of that.
struct Gradients {
  int64_t samples = 0;
  const float* of_vectors = nullptr;
  const int64_t* sorted = nullptr;
  const float* partials = nullptr;  // the windows' carries
  const float* totals = nullptr;
};

class Tables {
 public:
  Tables(const Device& device, std::vector<TableSpec> specs, std::vector<Lookup> lookups, int64_t columns,
         const TableOptimizer& optimizer);

  const Layout& layout() const { return *layout_; }
  const TableSpec& spec(int64_t table) const;
  int state_width(int64_t table) const {
    return spec(table).trainable ? StateWidth(optimizer_.rule, spec(table).width) : 0;
  }

  int64_t RouteWords(int64_t samples) const;  // of `route` and of `sorted`
  int64_t PartialFloats(int64_t samples) const;
  int64_t TotalFloats() const;

  // Writes `vectors` and `route`. An id outside its table reads as padding, and fails a later call: the next Find after
  // the GPU has met it, and at the latest CheckIds or Read. Only training has a `step`, and changes hash tables.
  void Find(const Device& device, const int64_t* ids, const float* weights, int64_t samples, const int64_t* step,
            float* vectors, int64_t* route);
  void CheckIds(const Device& device);

  void Reduce(const Device& device, const int64_t* route, int64_t samples, const float* gradients, int64_t* sorted,
              float* partials) const;
  void Total(const Device& device, const Gradients& gradients, float* totals) const;
  void SquaredNorm(const Device& device, const Gradients& gradients, double* out) const;
  void Update(const Device& device, const Gradients& gradients, const StepInputs& step);

  // As Table's, but the keys of Write and Restore must be distinct, and those outside the table are skipped. A hash
  // table's rows have gaps, which its entries show.
  void Read(const Device& device, int64_t table, int64_t first, int64_t count, float* weights, float* state);
  void Write(const Device& device, int64_t table, const int64_t* keys, int64_t count, const float* weights,
             const float* state);
  void Restore(const Device& device, int64_t table, const int64_t* histories, int64_t count);
  void Clear(const Device& device, int64_t table);

  // Of a hash table's rows, or else of its places for waiting keys.
  int64_t EntryCount(int64_t table, bool waiting);
  void ReadHistory(const Device& device, int64_t table, bool waiting, int64_t first, int64_t count, int64_t* out);
  HashedKeys::Counts Counts(const Device& device, int64_t table);

 private:
  struct Seat {
    size_t stack;
    int member;
  };

  const Seat& SeatOf(int64_t table) const;
  HashedKeys& KeysOf(int64_t table);
  void ThrowFault();
  // Calls body(stack, its first id, its gradients, the floats in a pack) for each stack that is trained.
  template <class Body>
  void ForGradients(const Gradients& gradients, Body body) const;

  std::vector<TableSpec> specs_;
  std::shared_ptr<const Layout> layout_;
  TableOptimizer optimizer_;
  std::vector<Stack> stacks_;
  std::vector<Seat> seats_;  // by table
  int64_t slot_count_ = 0;
  std::shared_ptr<int64_t[]> faults_;
};

}  // namespace recsys::device
