// Decides which keys of a hash table have a row: admission after enough sightings, and eviction at the capacity.
//
// Keys fall into a fixed number of partitions, each with its own share of the capacity. What a partition holds depends
// only on which of its keys came at which step, never on their order in a batch or on other partitions. Rows are
// numbered densely: a new key takes the next row, or that of the key it evicts.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cpu/key_index.h"

namespace recsys {

enum class Eviction { kLru, kLfu };

struct HashPolicy {
  int64_t capacity = 0;  // 0: no limit
  int64_t admit_after = 1;
  Eviction eviction = Eviction::kLru;
  int partitions = 1;

  int64_t CapacityOf(int partition) const { return capacity / partitions + (partition < capacity % partitions); }
  void Check() const;
};

// A key that has no row yet, and where to write the row if it gets one.
struct Miss {
  int64_t key;
  uint32_t* row;
};

// What admission and eviction know of a key. A count that the policy does not use may be stale.
struct History {
  int64_t key, sightings, last_step;
};

class KeyDirectory {
 public:
  explicit KeyDirectory(const HashPolicy& policy);

  // Writes each key's row, or kNoRow. With `misses` this is a training lookup: it counts as a use at `step`, and
  // absent keys are appended there. Many threads may call it at once.
  void Find(const int64_t* keys, int64_t count, uint32_t* rows, uint32_t step, std::vector<Miss>* misses);

  // Counts a batch's misses as sightings and admits whom it can. Returns the rows that have a new key.
  std::vector<uint32_t> Admit(std::vector<Miss>& misses, uint32_t step);

  // The key's row, given to it without sightings if it has none. Never evicts: a full partition gives kNoRow.
  uint32_t Place(int64_t key);

  History HistoryOf(uint32_t row) const;
  // Of the partition's keys that wait for a row, in ascending order.
  std::vector<History> Waiting(int64_t partition) const;
  // Takes back what those two gave. A key that had a row must have been placed, and not looked up since.
  void Restore(const History& history);

  size_t PartitionNumber(int64_t key) const { return Mix(key) % partitions_.size(); }
  const std::vector<int64_t>& keys() const { return keys_; }  // by row
  int64_t admissions() const { return admissions_; }
  int64_t evictions() const { return evictions_; }

 private:
  struct Candidate {
    uint64_t sightings = 0;
    uint32_t last_step = 0;
  };
  using Rank = std::pair<uint64_t, int64_t>;  // (last step or sightings, key); the lowest is evicted first

  struct Partition {
    int64_t capacity = 0, size = 0;
    std::unordered_map<int64_t, Candidate> candidates;
    // Scores only rise, so lookups leave this heap alone and a stale top is ranked again when it is met.
    std::priority_queue<Rank, std::vector<Rank>, std::greater<>> ranking;
    std::vector<Rank> in_use;  // taken off the heap for the rest of this batch
  };

  Partition& PartitionOf(int64_t key) { return partitions_[PartitionNumber(key)]; }
  bool CountsUses() const { return policy_.capacity && policy_.eviction == Eviction::kLfu; }
  uint32_t NewRow(Partition& partition);
  uint32_t Evict(Partition& partition, uint32_t step);
  void Assign(Partition& partition, int64_t key, uint32_t row, Candidate history);
  void ForgetOldCandidates(Partition& partition);

  HashPolicy policy_;
  KeyIndex index_;
  std::vector<Partition> partitions_;
  std::vector<int64_t> keys_;
  std::vector<uint64_t> sightings_;  // by row, for LFU
  int64_t admissions_ = 0, evictions_ = 0;
};

}  // namespace recsys
