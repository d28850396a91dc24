// The keys of the hash tables of one Rows, as the GPU holds them. cpu/key_directory.h has the rules.
//
// Each partition has a fixed range of rows, which it fills from the first on. An entry describes a key. The first
// entries go with the rows, and the later ones are for keys that wait for a row. A partition's index leads from keys to
// entries by linear probing. Nothing is ever taken out of it: a slot whose entry has changed its key is passed over,
// until the index is so full that it is built again.
#pragma once

#include "cuda/block.h"
#include "cuda/row_kernels.h"

namespace recsys::device {

constexpr uint32_t kNoEntry = ~0u;
constexpr int64_t kNoKey = -1;

struct HashTable {
  uint64_t admit_after;
  uint32_t partitions, first_partition;
  bool bounded;  // if not, nothing is evicted, so one partition stands for all and grows
  bool counts_uses;
};

struct Partition {
  uint32_t table;  // among the members
  uint32_t first_row, capacity;
  uint32_t first_waiting, waiting_room;  // entries
  uint32_t slots;
  uint64_t first_slot;
  uint32_t size, waiting, used_slots;
  uint32_t missed;  // distinct keys of this batch that have no row
  int64_t admissions, evictions;
};

struct Directory {
  const HashTable* tables;
  Partition* partitions;
  int64_t* keys;  // by entry, as are the next two
  uint32_t* last_steps;
  uint64_t* sightings;
  uint32_t* index;
  uint32_t* vacancies;  // for each partition a stack of its vacant waiting entries
  uint32_t row_count;

  // Returns kNoEntry for padding and for the keys of other parts.
  RECSYS_PORTABLE uint32_t PartitionOf(const Member& table, int64_t key) const {
    const HashTable& hash = tables[table.number];
    const uint32_t number = Mix(key) % hash.partitions;
    if (key < 0 || number % table.parts != table.part) return kNoEntry;
    return hash.first_partition + (hash.bounded ? number / table.parts : 0);
  }

  RECSYS_PORTABLE static uint32_t Home(int64_t key, uint32_t slots) { return (Mix(key) >> 32) * slots >> 32; }
  RECSYS_PORTABLE static uint32_t Next(uint32_t slot, uint32_t slots) { return slot + 1 == slots ? 0 : slot + 1; }

  RECSYS_PORTABLE uint32_t Find(const Partition& partition, int64_t key) const {
    for (uint32_t slot = Home(key, partition.slots);; slot = Next(slot, partition.slots)) {
      const uint32_t entry = index[partition.first_slot + slot];
      if (entry == kNoEntry || keys[entry] == key) return entry;
    }
  }

  RECSYS_PORTABLE void Insert(const Partition& partition, uint32_t entry) const {
    uint32_t slot = Home(keys[entry], partition.slots);
    while (AtomicClaim(index[partition.first_slot + slot], entry) != kNoEntry) slot = Next(slot, partition.slots);
  }

  RECSYS_PORTABLE uint32_t* VacanciesOf(const Partition& partition) const {
    return vacancies + (partition.first_waiting - row_count);
  }

  RECSYS_PORTABLE void Set(uint32_t entry, int64_t key, uint64_t seen, uint32_t step) const {
    keys[entry] = key, sightings[entry] = seen, last_steps[entry] = step;
  }

  template <class Body>
  RECSYS_PORTABLE void BuildIndex(Block<Body> block, Partition& partition) const {
    block.For(partition.slots, [&](uint32_t slot) { index[partition.first_slot + slot] = kNoEntry; });
    block.For(partition.size, [&](uint32_t i) { Insert(partition, partition.first_row + i); });
    block.For(partition.waiting_room, [&](uint32_t i) {
      if (keys[partition.first_waiting + i] != kNoKey) Insert(partition, partition.first_waiting + i);
    });
    block.Once([&] { partition.used_slots = partition.size + partition.waiting; });
  }
};

// A block for each partition whose entries are new or have moved.
struct IndexPartitions {
  static constexpr int kThreads = 256;
  struct Shared {};

  Directory directory;

  RECSYS_PORTABLE void operator()(Block<IndexPartitions> block) const {
    Partition& partition = directory.partitions[block.index];
    const auto is_vacant = [&](uint32_t i) { return directory.keys[partition.first_waiting + i] == kNoKey; };
    block.Scan(partition.waiting_room, is_vacant, [&](uint32_t i, uint32_t before) {
      if (is_vacant(i)) directory.VacanciesOf(partition)[before] = partition.first_waiting + i;
    });
    directory.BuildIndex(block, partition);
  }
};

// A thread for each entry that is read, as (key, sightings, last step). A vacant one has the key -1.
struct ReadEntries {
  Directory directory;
  uint32_t first;
  int64_t* out;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    out[3 * thread] = directory.keys[first + thread];
    out[3 * thread + 1] = directory.sightings[first + thread];
    out[3 * thread + 2] = directory.last_steps[first + thread];
  }
};

}  // namespace recsys::device
