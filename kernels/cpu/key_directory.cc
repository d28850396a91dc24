#include "cpu/key_directory.h"

#include <algorithm>

#include "checks.h"
#include "cpu/loops.h"

namespace recsys {

void HashPolicy::Check() const {
  Require(partitions >= 1 && partitions <= 65536, "partitions must be in [1, 65536]");
  Require(admit_after >= 1, "admit_after must be at least 1");
  Require(capacity == 0 || capacity >= partitions, "a capacity of ", capacity, " leaves some of the ", partitions,
          " partitions without a row");
}

KeyDirectory::KeyDirectory(const HashPolicy& policy) : policy_(policy) {
  policy.Check();
  partitions_.resize(policy.partitions);
  for (int p = 0; p < policy.partitions; ++p)
    partitions_[p].capacity = policy.capacity ? policy.CapacityOf(p) : INT64_MAX;
}

void KeyDirectory::Find(const int64_t* keys, int64_t count, uint32_t* rows, uint32_t step, std::vector<Miss>* misses) {
  constexpr int64_t kAhead = 32;
  const bool stamps = misses && policy_.capacity, counts = misses && CountsUses();
  for (int64_t i = 0; i < std::min(kAhead, count); ++i) __builtin_prefetch(index_.Home(keys[i]));
  for (int64_t i = 0; i < count; ++i) {
    if (i + kAhead < count) __builtin_prefetch(index_.Home(keys[i + kAhead]));
    KeyIndex::Entry* entry = keys[i] < 0 ? nullptr : index_.Find(keys[i]);
    rows[i] = entry ? entry->row : kNoRow;
    if (!entry) {
      if (misses && keys[i] >= 0) misses->push_back({keys[i], rows + i});
    } else if (stamps && __atomic_load_n(&entry->last_step, __ATOMIC_RELAXED) < step) {
      __atomic_store_n(&entry->last_step, step, __ATOMIC_RELAXED);
    }
    if (entry && counts) __builtin_prefetch(&sightings_[entry->row]);
  }
  for (int64_t i = 0; counts && i < count; ++i) {
    if (rows[i] != kNoRow) __atomic_fetch_add(&sightings_[rows[i]], 1, __ATOMIC_RELAXED);
  }
}

std::vector<uint32_t> KeyDirectory::Admit(std::vector<Miss>& misses, uint32_t step) {
  std::sort(misses.begin(), misses.end(), [](const Miss& a, const Miss& b) { return a.key < b.key; });
  std::vector<uint32_t> admitted;
  for (auto first = misses.begin(), end = first; first != misses.end(); first = end) {
    const int64_t key = first->key;
    end = std::find_if(first, misses.end(), [key](const Miss& miss) { return miss.key != key; });
    Partition& partition = PartitionOf(key);
    const auto known = partition.candidates.find(key);
    const bool was_known = known != partition.candidates.end();
    const Candidate history{(was_known ? known->second.sightings : 0) + (end - first), step};

    uint32_t row = kNoRow;
    if (history.sightings >= static_cast<uint64_t>(policy_.admit_after)) {
      row = partition.size < partition.capacity ? NewRow(partition) : Evict(partition, step);
    }
    if (row == kNoRow) {
      partition.candidates[key] = history;
      continue;
    }
    if (was_known) partition.candidates.erase(known);
    Assign(partition, key, row, history);
    admitted.push_back(row);
    ++admissions_;
    std::for_each(first, end, [row](const Miss& miss) { *miss.row = row; });
  }
  for (Partition& partition : partitions_) {
    for (const Rank& rank : partition.in_use) partition.ranking.push(rank);
    partition.in_use.clear();
    ForgetOldCandidates(partition);
  }
  return admitted;
}

uint32_t KeyDirectory::Place(int64_t key) {
  if (const KeyIndex::Entry* entry = index_.Find(key)) return entry->row;
  Partition& partition = PartitionOf(key);
  if (partition.size == partition.capacity) return kNoRow;
  const uint32_t row = NewRow(partition);
  partition.candidates.erase(key);
  Assign(partition, key, row, {static_cast<uint64_t>(policy_.admit_after), 0});
  return row;
}

History KeyDirectory::HistoryOf(uint32_t row) const {
  const int64_t sightings = CountsUses() ? static_cast<int64_t>(sightings_[row]) : policy_.admit_after;
  return {keys_[row], sightings, index_.Find(keys_[row])->last_step};
}

std::vector<History> KeyDirectory::Waiting(int64_t partition) const {
  Require(static_cast<size_t>(partition) < partitions_.size(), "there is no partition ", partition);
  std::vector<History> waiting;
  for (const auto& [key, candidate] : partitions_[partition].candidates) {
    waiting.push_back({key, static_cast<int64_t>(candidate.sightings), candidate.last_step});
  }
  std::sort(waiting.begin(), waiting.end(), [](const History& a, const History& b) { return a.key < b.key; });
  return waiting;
}

// Place ranked the key with the lowest score that a row can have, so its entry in the heap is merely stale.
void KeyDirectory::Restore(const History& history) {
  const Candidate counts{static_cast<uint64_t>(history.sightings), static_cast<uint32_t>(history.last_step)};
  if (KeyIndex::Entry* entry = index_.Find(history.key)) {
    entry->last_step = counts.last_step;
    if (CountsUses()) sightings_[entry->row] = counts.sightings;
  } else {
    PartitionOf(history.key).candidates[history.key] = counts;
  }
}

uint32_t KeyDirectory::NewRow(Partition& partition) {
  Require(keys_.size() < kNoRow, "a hash table holds at most ", kNoRow, " keys; give it a capacity");
  keys_.emplace_back();
  if (CountsUses()) sightings_.emplace_back();
  ++partition.size;
  return keys_.size() - 1;
}

uint32_t KeyDirectory::Evict(Partition& partition, uint32_t step) {
  while (!partition.ranking.empty()) {
    const Rank listed = partition.ranking.top();
    partition.ranking.pop();
    KeyIndex::Entry* entry = index_.Find(listed.second);
    const Rank current{CountsUses() ? sightings_[entry->row] : entry->last_step, listed.second};
    if (entry->last_step >= step) {
      partition.in_use.push_back(current);
    } else if (current != listed) {
      partition.ranking.push(current);
    } else {
      const uint32_t row = entry->row;
      index_.Erase(entry);
      ++evictions_;
      return row;
    }
  }
  return kNoRow;
}

void KeyDirectory::Assign(Partition& partition, int64_t key, uint32_t row, Candidate history) {
  index_.Insert(key, row, history.last_step);
  keys_[row] = key;
  if (CountsUses()) sightings_[row] = history.sightings;
  if (policy_.capacity) partition.ranking.push({CountsUses() ? history.sightings : history.last_step, key});
}

// A capacity bounds the counters too: past four candidates a row, the most recent two a row are kept.
void KeyDirectory::ForgetOldCandidates(Partition& partition) {
  if (!policy_.capacity || (static_cast<int64_t>(partition.candidates.size()) + 3) / 4 <= partition.capacity) return;
  std::vector<Rank> ranks;
  for (const auto& [key, candidate] : partition.candidates) ranks.push_back({candidate.last_step, key});
  const auto kept = ranks.end() - 2 * partition.capacity;
  std::nth_element(ranks.begin(), kept, ranks.end());
  std::for_each(ranks.begin(), kept, [&](const Rank& rank) { partition.candidates.erase(rank.second); });
}

}  // namespace recsys
