#include "cuda/hashed_keys.h"

#include <algorithm>
#include <utility>

#include "checks.h"

namespace recsys::device {
namespace {

constexpr int64_t kWaitingPerRow = 4;
constexpr int64_t kBatchesAhead = 4;  // that a growing table has room for, since the host runs ahead of its news
constexpr uint64_t kMostReservedBytes = uint64_t{2} << 30;
constexpr int64_t kMostEntries = kNoEntry / 2;

uint32_t Entries(int64_t count) {
  Require(count <= kMostEntries, "on a GPU the hash tables of one width hold at most ", kMostEntries,
          " rows and waiting keys; lower embedding.hash.capacity, or set embedding.host_memory=true");
  return count;
}

}  // namespace

HashedKeys::HashedKeys(const Device& device, const std::vector<TableSpec>& specs)
    : slots_(specs.size()), mailbox_(device.Mailbox(specs.size() * sizeof(TableNews) / sizeof(int64_t))) {
  for (const TableSpec& spec : specs) {
    const HashPolicy& policy = *spec.hash;
    policy.Check();
    Partition partition{};
    partition.table = tables_.size();
    tables_.push_back({static_cast<uint64_t>(policy.admit_after), static_cast<uint32_t>(policy.partitions),
                       static_cast<uint32_t>(partitions_.size()), policy.capacity > 0,
                       policy.capacity > 0 && policy.eviction == Eviction::kLfu});
    // A part that holds none of the table's partitions gets an empty one, which gives its ranges a place.
    if (!policy.capacity || spec.part >= policy.partitions) partitions_.push_back(partition);
    for (int p = spec.part; policy.capacity && p < policy.partitions; p += spec.parts) {
      partition.capacity = Entries(policy.CapacityOf(p));
      partition.waiting_room = Entries(kWaitingPerRow * partition.capacity);
      partitions_.push_back(partition);
    }
  }
}

size_t HashedKeys::EndOf(int table) const {
  return table + 1u < tables_.size() ? tables_[table + 1].first_partition : partitions_.size();
}

HashedKeys::Range HashedKeys::RangeOf(int table, bool waiting) const {
  const Partition& first = partitions_[tables_[table].first_partition];
  Range range{waiting ? first.first_waiting : first.first_row, 0};
  for (size_t p = tables_[table].first_partition; p < EndOf(table); ++p) {
    range.count += waiting ? partitions_[p].waiting_room : partitions_[p].capacity;
  }
  return range;
}

void HashedKeys::Refresh(const Device& device) {
  placed_ = partitions_ = device.Download(on_device_, partitions_.size());
  for (size_t t = 0; t < tables_.size() && !tables_[t].bounded; ++t) {
    news()[t].spare_rows = samples_so_far_ * slots_[t] - partitions_[t].size;
    news()[t].spare_waiting = samples_so_far_ * slots_[t] - partitions_[t].waiting;
  }
}

bool HashedKeys::SurelyFits(int64_t samples) const {
  for (size_t t = 0; t < tables_.size(); ++t) {
    const int64_t asked = (samples_so_far_ + samples) * slots_[t];
    if (asked - news()[t].spare_rows > partitions_[t].capacity) return false;
    if (tables_[t].admit_after > 1 && asked - news()[t].spare_waiting > partitions_[t].waiting_room) return false;
  }
  return true;
}

bool HashedKeys::Grow(const Device& device, Visit visit, int64_t reserved_samples) {
  Refresh(device);
  bool grown = false;
  for (size_t t = 0; t < tables_.size(); ++t) {
    Partition& partition = partitions_[t];
    const int64_t more = std::max<int64_t>(std::exchange(partition.missed, 0), reserved_samples * slots_[t]);
    const auto widen = [&](uint32_t& room, int64_t used) {
      if (used + more > room) room = Entries(used + used / 2 + more + more / 4), grown = true;
    };
    if (visit != Visit::kRestore) widen(partition.capacity, partition.size);
    if (visit == Visit::kTrain ? tables_[t].admit_after > 1 : visit == Visit::kRestore) {
      widen(partition.waiting_room, partition.waiting);
    }
  }
  return grown;
}

void HashedKeys::Place(const Device& device, const std::vector<Member>& members, uint32_t row_count) {
  int64_t entries = Entries(row_count), slots = 0;
  for (size_t t = 0; t < tables_.size(); ++t) {
    slots_[t] = members[t].slots;
    uint32_t row = members[t].first_row;
    for (size_t p = tables_[t].first_partition; p < EndOf(t); ++p) {
      Partition& partition = partitions_[p];
      partition.first_row = row, partition.first_waiting = entries, partition.first_slot = slots;
      row += partition.capacity;
      entries = Entries(entries + partition.waiting_room);
      slots += partition.slots = 2 * (partition.capacity + partition.waiting_room) + 1;
    }
  }
  const auto old_memory = std::move(memory_);
  const auto keep = [&](auto memory) { return memory_.push_back(memory), memory.get(); };
  const Directory old = directory_;
  on_device_ = device.Upload(partitions_);
  directory_ = {keep(device.Upload(tables_)),
                on_device_.get(),
                keep(device.Filled<int64_t>(entries, 0xFF)),
                keep(device.Filled<uint32_t>(entries, 0)),
                keep(device.Filled<uint64_t>(entries, 0)),
                keep(device.Allocate<uint32_t>(slots)),
                keep(device.Allocate<uint32_t>(entries - row_count)),
                row_count};
  const auto move = [&](uint32_t to, uint32_t from, size_t count) {
    if (count == 0) return;
    device.Copy(directory_.keys + to, old.keys + from, count * sizeof *old.keys);
    device.Copy(directory_.last_steps + to, old.last_steps + from, count * sizeof *old.last_steps);
    device.Copy(directory_.sightings + to, old.sightings + from, count * sizeof *old.sightings);
  };
  for (size_t p = 0; p < placed_.size(); ++p) {
    move(partitions_[p].first_row, placed_[p].first_row, placed_[p].size);
    move(partitions_[p].first_waiting, placed_[p].first_waiting, placed_[p].waiting ? placed_[p].waiting_room : 0);
  }
  device.Launch(partitions_.size(), IndexPartitions{directory_});
}

bool HashedKeys::Find(const Device& device, Keys keys, int64_t positions, const Rows& rows) {
  keys.directory = directory_;
  if (keys.visit == Visit::kScore || positions == 0) return device.Launch(positions, SightKeys{keys}), true;
  // The same ones start the misses, a counter and the bits of the hits.
  const auto ones = device.Filled<Miss>(2 * positions + 2 + positions / (8 * sizeof(Miss)), 0xFF);
  const auto words = device.Allocate<uint32_t>(3 * positions);
  uint32_t* counter = reinterpret_cast<uint32_t*>(ones.get() + 2 * positions);
  keys.misses = ones.get(), keys.hits = counter + 1, keys.missed_in = words.get();
  device.Launch(positions, SightKeys{keys});

  const int64_t samples = keys.visit == Visit::kTrain ? keys.batch.samples : 0;
  if (!tables_[0].bounded && !(samples && SurelyFits(samples))) {
    const bool cheap =
        kBatchesAhead * positions * (rows.width + rows.state_width) * sizeof(float) <= kMostReservedBytes;
    if (Grow(device, keys.visit, cheap ? kBatchesAhead * samples : 0)) return false;
  }
  samples_so_far_ += samples;
  device.Launch(partitions_.size(), AdmitKeys{keys, counter, words.get() + positions, words.get() + 2 * positions,
                                              samples_so_far_, news()});
  device.Launch(positions, ResolveKeys{keys, rows});
  return true;
}

int64_t HashedKeys::TakeRefusedKey(const Device& device, int table) {
  Refresh(device);
  const uint64_t refused = news()[table].refused_key;
  news()[table].refused_key = 0;
  return refused - 1;
}

HashedKeys::Counts HashedKeys::CountsOf(const Device& device, int table) {
  Refresh(device);
  Counts counts{};
  for (size_t p = tables_[table].first_partition; p < EndOf(table); ++p) {
    counts.size += partitions_[p].size;
    counts.admissions += partitions_[p].admissions, counts.evictions += partitions_[p].evictions;
  }
  return counts;
}

void HashedKeys::Clear(const Device& device, int table) {
  Refresh(device);
  for (size_t p = tables_[table].first_partition; p < EndOf(table); ++p) {
    Partition& partition = partitions_[p];
    partition.size = partition.waiting = partition.admissions = partition.evictions = 0;
  }
  for (const bool waiting : {false, true}) {
    const Range range = RangeOf(table, waiting);
    const auto vacant = device.Filled<int64_t>(range.count, 0xFF);
    if (vacant) device.Copy(directory_.keys + range.first, vacant.get(), range.count * sizeof(int64_t));
  }
  device.Copy(on_device_.get(), partitions_.data(), partitions_.size() * sizeof(Partition));
  device.Launch(partitions_.size(), IndexPartitions{directory_});
  Refresh(device);
}

}  // namespace recsys::device
