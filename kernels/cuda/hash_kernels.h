// From keys to the rows of hash tables, with the CPU's admission and eviction: SightKeys, AdmitKeys, ResolveKeys.
//
// New keys take rows in the order of their first positions in the batch, so rows too are a function of the ids alone.
#pragma once

#include "cuda/directory.h"
#include "cuda/lookup_kernels.h"
#include "cuda/select.h"

namespace recsys::device {

enum class Visit {
  kScore,
  kTrain,
  kPlace,    // gives each key a row, and never evicts
  kRestore,  // of rows of (key, sightings, last step)
};

// A key of the batch that has no row. Before the batch all its bits are ones.
struct Miss {
  int64_t key;
  uint32_t first;    // position
  uint32_t repeats;  // its sightings in the batch, less one
  uint32_t entry;    // where it waits
  uint32_t row;      // that it is given
};

// One call's keys. Arrays are by position unless they say otherwise.
struct Keys {
  Directory directory;
  Batch batch;
  const Member* members;
  const int* bag_of_slot;
  Visit visit;
  const int64_t* step;
  uint32_t* rows;       // for a miss its number, until it is resolved
  uint32_t* missed_in;  // for a miss, its partition
  uint32_t* hits;       // a bit each, which starts as 1
  Miss* misses;         // a table's are a hash set of twice its positions

  RECSYS_PORTABLE const Bag& BagAt(uint32_t position) const {
    return batch.bags[bag_of_slot[position / batch.samples]];
  }
};

// A thread for each id.
struct SightKeys {
  Keys keys;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Directory& directory = keys.directory;
    const uint32_t position = thread, samples = keys.batch.samples;
    const Bag& bag = keys.BagAt(position);
    const uint32_t nth = position - samples * bag.first_slot, sample = nth / bag.band.length;
    const int64_t* id =
        keys.batch.ids + int64_t{sample} * keys.batch.columns + bag.first_column + nth % bag.band.length;
    const int64_t key = *id;
    const uint32_t number = directory.PartitionOf(bag.table, key);
    const uint32_t entry = number == kNoEntry ? kNoEntry : directory.Find(directory.partitions[number], key);
    const bool has_row = entry < directory.row_count;
    keys.rows[position] = has_row ? entry : bag.table.spare_row;
    if (keys.visit == Visit::kScore) return;
    if (has_row) return Count(directory.tables[bag.table.number], entry, id);
    if (number == kNoEntry) return;

    keys.missed_in[position] = number;
    AtomicSub(keys.hits[position / 32], 1u << position % 32);
    const uint32_t first = 2 * samples * bag.table.first_slot, slots = 2 * samples * bag.table.slots;
    for (uint32_t slot = Directory::Home(key, slots);; slot = Directory::Next(slot, slots)) {
      Miss& miss = keys.misses[first + slot];
      const int64_t before = AtomicClaim(miss.key, key);
      if (before != kNoKey && before != key) continue;
      if (before == kNoKey) miss.entry = entry, AtomicAdd(directory.partitions[number].missed, 1);
      AtomicMin(miss.first, position);
      AtomicAdd(miss.repeats, 1);
      keys.rows[position] = first + slot;
      return;
    }
  }

  RECSYS_PORTABLE void Count(const HashTable& table, uint32_t row, const int64_t* id) const {
    const Directory& directory = keys.directory;
    if (keys.visit == Visit::kRestore) {
      directory.last_steps[row] = id[2];
      if (table.counts_uses) directory.sightings[row] = id[1];
    } else if (keys.visit == Visit::kTrain && table.bounded) {
      AtomicMax(directory.last_steps[row], *keys.step);
      if (table.counts_uses) AtomicAdd(directory.sightings[row], 1);
    }
  }
};

// What the host may read of a table at any time. The bounds are for one that grows: its rows, and its waiting keys, are
// at most the ids that it has been asked for less these numbers.
struct TableNews {
  int64_t spare_rows, spare_waiting;
  int64_t refused_key;  // that found no room in a visit that does not evict, plus one
};

// A block for each partition.
struct AdmitKeys {
  static constexpr int kThreads = 512, kResident = 32;

  struct Shared {
    Selection selection;
    uint32_t first_listed, vacant;
  };

  Keys keys;
  uint32_t* listed;   // how many places of the next two are taken, less one
  uint32_t* lists;    // for each partition its misses
  uint32_t* victims;  // and the rows that these take from other keys
  int64_t samples_so_far;
  volatile TableNews* news;

  // One partition's work.
  struct Work {
    Block<AdmitKeys> block;
    Partition& partition;
    const HashTable& table;
    uint32_t count, *list, *victims;
    uint32_t step;
  };

  RECSYS_PORTABLE void operator()(Block<AdmitKeys> block) const {
    Partition& partition = keys.directory.partitions[block.index];
    const Member& member = keys.members[partition.table];
    const HashTable& table = keys.directory.tables[partition.table];
    if (const uint32_t count = block.Read(partition.missed)) {
      Shared& shared = block.shared();
      block.Once([&] {
        shared.first_listed = AtomicAdd(*listed, count) + 1, shared.vacant = partition.waiting_room - partition.waiting;
      });
      const uint32_t step = keys.visit == Visit::kTrain ? *keys.step : 0;
      const Work work{block, partition, table, count, lists + shared.first_listed, victims + shared.first_listed, step};
      List(work, member);
      GiveRows(work);
      Enter(work);
    }
    block.Once([&] {
      partition.missed = 0;
      if (table.bounded || keys.visit != Visit::kTrain) return;
      news[partition.table].spare_rows = samples_so_far * member.slots - partition.size;
      news[partition.table].spare_waiting = samples_so_far * member.slots - partition.waiting;
    });
  }

  RECSYS_PORTABLE Miss& MissOf(const Work& work, uint32_t j) const { return keys.misses[work.list[j]]; }

  RECSYS_PORTABLE uint64_t Sightings(const Work& work, const Miss& miss) const {
    if (keys.visit == Visit::kPlace) return work.table.admit_after;
    if (keys.visit == Visit::kRestore) return keys.batch.ids[int64_t{3} * miss.first + 1];
    return (miss.entry == kNoEntry ? 0 : keys.directory.sightings[miss.entry]) + miss.repeats + 1;
  }

  RECSYS_PORTABLE uint32_t LastStep(const Work& work, const Miss& miss) const {
    return keys.visit == Visit::kRestore ? keys.batch.ids[int64_t{3} * miss.first + 2] : work.step;
  }

  RECSYS_PORTABLE void List(const Work& work, const Member& member) const {
    const uint32_t begin = keys.batch.samples * member.first_slot, end = begin + keys.batch.samples * member.slots;
    // Lists the partition's keys that first occur in the table's `nth` word of positions, and returns their number.
    const auto visit = [&](uint32_t nth, uint32_t* list) {
      const uint32_t word = begin / 32 + nth;
      uint32_t count = 0;
      for (uint32_t bits = ~keys.hits[word]; bits; bits &= bits - 1) {
        const uint32_t position = 32 * word + LowestBit(bits);
        if (keys.missed_in[position] != work.block.index || keys.misses[keys.rows[position]].first != position)
          continue;
        if (list) list[count] = keys.rows[position];
        ++count;
      }
      return count;
    };
    work.block.Scan((end + 31) / 32 - begin / 32, [&](uint32_t nth) { return visit(nth, nullptr); },
                    [&](uint32_t nth, uint32_t before) { visit(nth, work.list + before); });
  }

  // If there are too few rows for the keys that have been seen often enough, the lowest keys get them.
  RECSYS_PORTABLE void GiveRows(const Work& work) const {
    const Directory& directory = keys.directory;
    const Block<AdmitKeys> block = work.block;
    Selection& selection = block.shared().selection;
    const uint32_t size = work.partition.size, first_row = work.partition.first_row;
    const uint32_t empty = work.partition.capacity - size;
    const auto applicant = [&](uint32_t j) {
      const Miss& miss = MissOf(work, j);
      const bool applies = keys.visit != Visit::kRestore && Sightings(work, miss) >= work.table.admit_after;
      return applies ? RankOf(0, miss.key) : kUnranked;
    };
    const auto is_idle = [&](uint32_t i) { return directory.last_steps[first_row + i] < work.step; };
    const auto idle = [&](uint32_t i) {
      const uint32_t row = first_row + i, last_step = directory.last_steps[row];
      const Rank rank = RankOf(work.table.counts_uses ? directory.sightings[row] : last_step, directory.keys[row]);
      return last_step < work.step ? rank : kUnranked;
    };

    const uint32_t wanted = block.Sum(work.count, [&](uint32_t j) { return applicant(j) != kUnranked; });
    const uint32_t most = wanted > empty ? empty + block.Sum(size, is_idle) : empty;
    const uint32_t admitted = wanted < most ? wanted : most, evicted = admitted > empty ? admitted - empty : 0;
    if (evicted) {
      const Rank bound = selection.Bound(block, size, evicted, idle);
      const auto goes = [&](uint32_t i) { return idle(i) <= bound; };
      block.Scan(size, goes, [&](uint32_t i, uint32_t before) {
        if (goes(i)) work.victims[before] = first_row + i;
      });
    }
    if (admitted == 0) return;
    const Rank bound = admitted < wanted ? selection.Bound(block, work.count, admitted, applicant) : kUnranked - 1;
    const auto enters = [&](uint32_t j) { return applicant(j) <= bound; };
    block.Scan(work.count, enters, [&](uint32_t j, uint32_t before) {
      if (enters(j)) MissOf(work, j).row = before < empty ? first_row + size + before : work.victims[before - empty];
    });
    block.Once([&] {
      work.partition.size += admitted - evicted;
      if (keys.visit == Visit::kTrain) work.partition.admissions += admitted, work.partition.evictions += evicted;
    });
  }

  RECSYS_PORTABLE void Vacate(const Work& work, uint32_t entry) const {
    keys.directory.keys[entry] = kNoKey;
    keys.directory.VacanciesOf(work.partition)[AtomicAdd(work.block.shared().vacant, 1)] = entry;
  }

  // Gives each miss its entry, and puts the new entries in the index.
  RECSYS_PORTABLE void Enter(const Work& work) const {
    const Directory& directory = keys.directory;
    const Block<AdmitKeys> block = work.block;
    Partition& partition = work.partition;
    const auto is_new = [&](const Miss& miss) { return miss.row == kNoEntry && miss.entry == kNoEntry; };
    block.For(work.count, [&](uint32_t j) {
      const Miss& miss = MissOf(work, j);
      const uint64_t sightings = Sightings(work, miss);
      if (miss.row != kNoEntry) {
        directory.Set(miss.row, miss.key, work.table.counts_uses ? sightings : work.table.admit_after, work.step);
        if (miss.entry != kNoEntry) Vacate(work, miss.entry);
      } else if (keys.visit == Visit::kPlace) {
        news[partition.table].refused_key = miss.key + uint64_t{1};
      } else if (miss.entry != kNoEntry) {
        directory.Set(miss.entry, miss.key, sightings, LastStep(work, miss));
      }
    });
    const auto newcomer = [&](uint32_t j) {
      const Miss& miss = MissOf(work, j);
      return is_new(miss) && keys.visit != Visit::kPlace ? RankOf(LastStep(work, miss), miss.key) : kUnranked;
    };
    const Rank least = ForgetOldest(work, newcomer);
    block.For(work.count, [&](uint32_t j) {
      Miss& miss = MissOf(work, j);
      uint32_t entry = miss.row;
      if (const Rank rank = newcomer(j); rank != kUnranked && rank >= least) {
        entry = directory.VacanciesOf(partition)[AtomicSub(block.shared().vacant, 1) - 1];
        directory.Set(entry, miss.key, Sightings(work, miss), LastStep(work, miss));
      }
      miss.entry = entry;
    });
    const uint32_t added = block.Sum(work.count, [&](uint32_t j) { return MissOf(work, j).entry != kNoEntry; });
    const bool is_full = block.Read(uint64_t{partition.used_slots} + added > uint64_t{partition.slots} * 3 / 4);
    block.Once(
        [&] { partition.waiting = partition.waiting_room - block.shared().vacant, partition.used_slots += added; });
    if (is_full) return directory.BuildIndex(block, partition);
    block.For(work.count, [&](uint32_t j) {
      if (MissOf(work, j).entry != kNoEntry) directory.Insert(partition, MissOf(work, j).entry);
    });
  }

  // If the newcomers overfill the waiting room, only half a room of the most recent keys stay. Returns the least rank
  // that does.
  template <class Ranks>
  RECSYS_PORTABLE Rank ForgetOldest(const Work& work, Ranks newcomer) const {
    const Directory& directory = keys.directory;
    const Block<AdmitKeys> block = work.block;
    const uint32_t room = work.partition.waiting_room, first = work.partition.first_waiting;
    const uint32_t newcomers = block.Sum(work.count, [&](uint32_t j) { return newcomer(j) != kUnranked; });
    const uint32_t all = room - block.Read(block.shared().vacant) + newcomers;
    if (all <= room) return 0;
    const auto rank_of = [&](uint32_t i) {
      if (i >= room) return newcomer(i - room);
      const int64_t key = directory.keys[first + i];
      return key == kNoKey ? kUnranked : RankOf(directory.last_steps[first + i], key);
    };
    const Rank bound = block.shared().selection.Bound(block, room + work.count, all - room / 2, rank_of);
    block.For(room, [&](uint32_t i) {
      if (rank_of(i) <= bound) Vacate(work, first + i);
    });
    return bound + 1;
  }
};

// A thread for each id. In training, the first id of a key that was admitted gives the row its first values.
struct ResolveKeys {
  Keys keys;
  Rows rows;

  RECSYS_PORTABLE void operator()(int64_t position) const {
    if (keys.hits[position / 32] >> position % 32 & 1) return;
    const Member table = keys.BagAt(position).table;
    const Miss miss = keys.misses[keys.rows[position]];
    keys.rows[position] = miss.row == kNoEntry ? table.spare_row : miss.row;
    if (miss.row == kNoEntry || miss.first != position || keys.visit != Visit::kTrain) return;
    for (int at = 0; at < rows.width; ++at) rows.Set(miss.row, at, table.FirstValue(miss.key, at), nullptr);
  }
};

}  // namespace recsys::device
