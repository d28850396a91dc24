#include "cuda/stack.h"

#include <algorithm>

#include "checks.h"

namespace recsys::device {
namespace {

constexpr int64_t kBandFloats = 128;  // a band takes no more bags once it reads this many for a sample
constexpr int64_t kIdsPerGroup = 8;   // that a group of lanes pools, in the mean, unless one bag has more

}  // namespace

bool Stack::Suit(const TableSpec& a, const TableSpec& b) {
  const auto kind = [](const TableSpec& spec) { return !spec.hash ? 0 : spec.hash->capacity ? 1 : 2; };
  return a.width == b.width && a.bfloat16 == b.bfloat16 && a.trainable == b.trainable && kind(a) == kind(b);
}

Stack::Stack(const Device& device, const std::vector<TableSpec>& specs, const std::vector<int>& tables,
             const Layout& layout, const Optimizer& optimizer) {
  for (const int table : tables) {
    const TableSpec& spec = specs_.emplace_back(specs[table]);
    members_.push_back({0, 0, static_cast<uint32_t>(spec.rows - 1), static_cast<uint32_t>(spec.part),
                        static_cast<uint32_t>(spec.parts), 0, 0, static_cast<uint32_t>(members_.size()), spec.seed,
                        spec.initializer, spec.scale});
  }
  const TableSpec& first = specs_[0];
  rows_ = {nullptr, nullptr, 0, first.width, first.trainable ? StateWidth(optimizer.rule, first.width) : 0,
           first.bfloat16, optimizer.initial_accumulator};
  if (first.hash) keys_.emplace(device, specs_);
  ListBags(tables, layout);
  NumberRows();
}

// Bags are in the order of the vectors, and slots in that of the tables.
void Stack::ListBags(const std::vector<int>& tables, const Layout& layout) {
  wide_ = rows_.width % 4 == 0 && layout.width % 4 == 0;
  for (size_t l = 0; l < layout.lookups.size(); ++l) {
    const Lookup& lookup = layout.lookups[l];
    const size_t number = std::find(tables.begin(), tables.end(), lookup.table) - tables.begin();
    if (number == tables.size()) continue;
    Require(!lookup.jagged, "feature ", lookup.feature, " is jagged, so only the host can hold its table");
    const bool mean = lookup.pooling == Pooling::kMean;
    wide_ &= layout.offsets[l] % 4 == 0;
    has_mean_ |= mean;
    const int length = lookup.pooling == Pooling::kNone ? 1 : lookup.length;
    for (int j = 0; j < lookup.length; j += length) {
      Band band{static_cast<int>(bags_.size()), 0, length};
      if (!bags_.empty() && bags_.back().band.length == length &&
          int64_t{bags_[bags_.back().band.first_bag].band.bags} * length * rows_.width < kBandFloats) {
        band = bags_.back().band;
      }
      bags_.push_back({band, members_[number], lookup.column + j, static_cast<int>(members_[number].slots),
                       static_cast<int>(layout.offsets[l] + j * rows_.width), static_cast<int>(l), mean});
      ++bags_[band.first_bag].band.bags;
      members_[number].slots += length;
    }
  }
  for (Member& member : members_) {
    member.first_slot = bag_of_slot_.size();
    bag_of_slot_.resize(member.first_slot + member.slots);
  }
  for (size_t b = 0; b < bags_.size(); ++b) {
    Bag& bag = bags_[b];
    bag.band = bags_[bag.band.first_bag].band;
    bag.first_slot += members_[bag.table.number].first_slot;
    std::fill_n(bag_of_slot_.begin() + bag.first_slot, bag.band.length, b);
  }
}

void Stack::NumberRows() {
  int64_t count = 0;
  for (Member& member : members_) {
    member.first_row = count;
    count += keys_ ? keys_->RangeOf(member.number, false).count : specs_[member.number].held_rows();
    Require(count < kNoRow, "table ", specs_[member.number].name, " has too many rows for a GPU");
    member.spare_row = count++;
  }
  rows_.count = count;
  for (Bag& bag : bags_) bag.table = members_[bag.table.number];
}

void Stack::Place(const Device& device, std::shared_ptr<char> memory) {
  memory_ = std::move(memory);
  rows_.weights = memory_.get();
  rows_.state = rows_.state_width ? reinterpret_cast<float*>(memory_.get() + WeightBytes()) : nullptr;
  device.Launch(Bytes() / 16, Fill{memory_.get(), 0});
  members_on_device_ = device.Upload(members_);
  bags_on_device_ = device.Upload(bags_);
  if (keys_) keys_->Place(device, members_, rows_.count);
}

void Stack::Start(const Device& device, std::shared_ptr<char> memory) {
  Place(device, std::move(memory));
  if (keys_) bag_of_slot_on_device_ = device.Upload(bag_of_slot_);
  for (const Member& member : members_) {
    if (!keys_) device.Launch(specs_[member.number].held_rows() * rows_.width, InitializeRows{rows_, member});
  }
}

void Stack::CopyRows(const Device& device, uint32_t to, const Rows& rows, uint32_t from, int64_t count) const {
  if (count == 0) return;
  device.Copy(memory_.get() + to * row_bytes(), static_cast<char*>(rows.weights) + from * row_bytes(),
              count * row_bytes());
  if (rows.state) device.Copy(rows_.state_of(to), rows.state_of(from), count * rows.state_width * sizeof(float));
}

void Stack::Grow(const Device& device) {
  const auto old_memory = memory_;
  const Rows old_rows = rows_;
  const std::vector<Member> old_members = members_;
  NumberRows();
  Place(device, device.Allocate<char>(Bytes()));
  for (const Member& was : old_members) {
    CopyRows(device, members_[was.number].first_row, old_rows, was.first_row, was.spare_row - was.first_row);
  }
}

void Stack::Find(const Device& device, Batch batch, const int64_t* step, float* vectors, uint32_t* rows,
                 Source* sources, int64_t* faults) {
  const int64_t bags = int64_t{batch.samples} * bags_.size();
  if (bags == 0) return;
  const Visit visit = step && trainable() ? Visit::kTrain : Visit::kScore;
  batch.bags = bags_on_device_.get(), batch.bag_count = bags_.size();
  while (keys_) {
    const Keys keys{{}, batch, members_on_device(), bag_of_slot_on_device_.get(), visit, step, rows, {}, {}, {}};
    if (keys_->Find(device, keys, int64_t{batch.samples} * slots(), rows_)) break;
    Grow(device);
    batch.bags = bags_on_device_.get();
  }
  const auto totals = device.Allocate<float>(has_mean_ ? bags : 0);
  if (totals) device.Launch(bags, WeighBags{batch, totals.get()});
  WithPacks(wide_ && Aligned(vectors), [&](auto n) {
    const LaneGroups groups = LaneGroups::For(std::max(rows_.width / n, PoolRows<n>::kInFlight));
    const int depth = std::max<int64_t>(1, kIdsPerGroup * batch.bag_count / slots());
    const PoolRows<n> pool{batch, rows_,   groups, depth,  totals.get(), keys_.has_value(),
                           rows,  sources, faults, vectors};
    device.Launch(int64_t{pool.warps_per_bag()} * batch.bag_count, pool);
  });
}

void Stack::Sort(const Device& device, SortTask task, int64_t samples) const {
  task.count = samples * slots(), task.bits = BitWidth(rows_.count - 1);
  if (task.count == 0) return;
  const auto is_long = [&](const Member& member) { return samples * member.slots > SortTables::kMostIds; };
  if (std::any_of(members_.begin(), members_.end(), is_long)) return device.Sort(task);
  const SortTables sort{task, members_on_device(), static_cast<uint32_t>(members_.size()),
                        static_cast<uint32_t>(samples)};
  device.Launch(sort.FirstBlock(members_.size(), slots()), sort);
}

std::shared_ptr<uint32_t> Stack::FindList(const Device& device, int member, const int64_t* keys, int64_t count,
                                          int columns, Visit visit) {
  Require(count <= INT32_MAX, "at most ", INT32_MAX, " keys are written at once");
  const auto rows = device.Allocate<uint32_t>(count);
  for (;; Grow(device)) {  // as a batch with one bag
    std::vector<Member> askers = members_;
    for (Member& one : askers) one.first_slot = 0, one.slots = &one == &askers[member];
    const auto members = device.Upload(askers);
    const auto bag = device.Upload<Bag>({{{0, 1, 1}, askers[member], 0, 0, 0, 0, false}});
    const auto bag_of_slot = device.Upload<int>({0});
    const Batch batch{keys, nullptr, bag.get(), static_cast<int>(count), columns, 1, 0};
    const Keys list{{}, batch, members.get(), bag_of_slot.get(), visit, nullptr, rows.get(), {}, {}, {}};
    if (keys_->Find(device, list, count, rows_)) break;
  }
  const int64_t refused = keys_->TakeRefusedKey(device, member);
  Require(refused == kNoKey, "table ", specs_[member].name, " has no room for key ", refused, "; raise its capacity");
  return rows;
}

void Stack::Clear(const Device& device, int member) {
  constexpr int64_t kChunkRows = 1 << 14;
  keys_->Clear(device, member);
  const int64_t count = std::min<int64_t>(kChunkRows, rows_.count);
  const auto zeros = device.Filled<float>(count * std::max(rows_.width, rows_.state_width), 0);
  Rows empty = rows_;
  empty.weights = zeros.get(), empty.state = rows_.state ? zeros.get() : nullptr;
  for (int64_t row = members_[member].first_row; row < members_[member].spare_row; row += count) {
    CopyRows(device, row, empty, 0, std::min(count, members_[member].spare_row - row));
  }
}

}  // namespace recsys::device
