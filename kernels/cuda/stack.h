// Tables of one width, type and kind, which share their Rows, and so each launch and the sort.
#pragma once

#include <optional>

#include "cpu/table_set.h"
#include "cuda/hashed_keys.h"

namespace recsys::device {

class Stack {
 public:
  static bool Suit(const TableSpec& a, const TableSpec& b);

  // It holds the tables of these numbers, which become its members in that order.
  Stack(const Device& device, const std::vector<TableSpec>& specs, const std::vector<int>& tables, const Layout& layout,
        const Optimizer& optimizer);

  // Of its rows as they start. `memory` has so many, and is aligned to 256.
  int64_t Bytes() const { return WeightBytes() + Padded(int64_t{4} * rows_.state_width * rows_.count); }
  void Start(const Device& device, std::shared_ptr<char> memory);

  const Rows& rows() const { return rows_; }
  const Member& member(int number) const { return members_[number]; }
  const Member* members_on_device() const { return members_on_device_.get(); }
  int member_count() const { return members_.size(); }
  int slots() const { return bag_of_slot_.size(); }  // its ids of a sample
  bool trainable() const { return specs_[0].trainable; }
  bool wide() const { return wide_; }  // whether its vectors consist of aligned packs of four
  HashedKeys* keys() { return keys_ ? &*keys_ : nullptr; }
  const int64_t* keys_by_row() const { return keys_ ? keys_->directory().keys : nullptr; }

  // It supplies the batch's bags. `step` is null unless this is training.
  void Find(const Device& device, Batch batch, const int64_t* step, float* vectors, uint32_t* rows, Source* sources,
            int64_t* faults);
  void Sort(const Device& device, SortTask task, int64_t samples) const;

  // Returns the rows of a hash table's keys, which lead the rows of a matrix with so many columns.
  std::shared_ptr<uint32_t> FindList(const Device& device, int member, const int64_t* keys, int64_t count, int columns,
                                     Visit visit);
  void Clear(const Device& device, int member);

 private:
  static int64_t Padded(int64_t bytes) { return (bytes + 255) / 256 * 256; }
  int64_t row_bytes() const { return rows_.width * (rows_.bfloat16 ? 2 : 4); }
  int64_t WeightBytes() const { return Padded(row_bytes() * rows_.count); }
  void ListBags(const std::vector<int>& tables, const Layout& layout);
  void NumberRows();
  void Place(const Device& device, std::shared_ptr<char> memory);
  void Grow(const Device& device);
  void CopyRows(const Device& device, uint32_t to, const Rows& rows, uint32_t from, int64_t count) const;

  std::vector<TableSpec> specs_;
  Rows rows_;
  bool wide_ = true, has_mean_ = false;
  std::vector<Member> members_;
  std::vector<Bag> bags_;
  std::vector<int> bag_of_slot_;
  std::optional<HashedKeys> keys_;
  std::shared_ptr<char> memory_;
  std::shared_ptr<Member> members_on_device_;
  std::shared_ptr<Bag> bags_on_device_;
  std::shared_ptr<int> bag_of_slot_on_device_;
};

}  // namespace recsys::device
