// The host's side of a Directory: its memory, its growth, and the launches that turn keys into rows.
#pragma once

#include <vector>

#include "cpu/table.h"
#include "cuda/device.h"

namespace recsys::device {

// Tables are numbered as the members of their Rows. Either all of them have a capacity, or none has.
class HashedKeys {
 public:
  // Rows, or entries for waiting keys.
  struct Range {
    int64_t first, count;
  };
  struct Counts {
    int64_t size, admissions, evictions;
  };

  HashedKeys(const Device& device, const std::vector<TableSpec>& specs);

  const Directory& directory() const { return directory_; }
  Range RangeOf(int table, bool waiting) const;

  // Lays the entries out for these rows, of which there are `row_count` in all. It must follow construction and growth.
  void Place(const Device& device, const std::vector<Member>& members, uint32_t row_count);

  // Writes the rows of `keys`, whose directory and scratch it supplies, for so many positions. If the keys do not fit,
  // it only grows the ranges, and returns false.
  //
  // Where it costs little, growing tables keep room for a few batches of nothing but new keys, so that training need
  // not wait to count them.
  bool Find(const Device& device, Keys keys, int64_t positions, const Rows& rows);

  // These wait. The first returns a key that has found no room, or kNoKey.
  int64_t TakeRefusedKey(const Device& device, int table);
  Counts CountsOf(const Device& device, int table);
  void Clear(const Device& device, int table);

 private:
  volatile TableNews* news() const { return reinterpret_cast<TableNews*>(mailbox_.get()); }
  size_t EndOf(int table) const;  // among the partitions
  void Refresh(const Device& device);
  bool SurelyFits(int64_t samples) const;
  bool Grow(const Device& device, Visit visit, int64_t reserved_samples);

  std::vector<HashTable> tables_;
  std::vector<Partition> partitions_;  // as last read, but for the growth that is yet to be placed
  std::vector<Partition> placed_;
  std::vector<int64_t> slots_;  // by table: its ids of a sample
  int64_t samples_so_far_ = 0;
  std::shared_ptr<int64_t[]> mailbox_;
  std::shared_ptr<Partition> on_device_;
  std::vector<std::shared_ptr<void>> memory_;
  Directory directory_{};
};

}  // namespace recsys::device
