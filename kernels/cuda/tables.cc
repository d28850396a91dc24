#include "cuda/tables.h"

#include <algorithm>
#include <utility>

#include "checks.h"
#include "cuda/dense.h"

namespace recsys::device {
namespace {

// A route holds a Source for each of its ids and then a row for each, both stack by stack.
struct RouteView {
  RouteView(const int64_t* words, int64_t ids, int64_t first)
      : sources(reinterpret_cast<Source*>(const_cast<int64_t*>(words)) + first),
        rows(reinterpret_cast<uint32_t*>(const_cast<int64_t*>(words) + ids) + first) {}
  Source* sources;
  uint32_t* rows;
};

// Rounded up, so that what follows stays aligned.
int64_t LevelFloats(int64_t ids, int width, int level) { return (int64_t{WindowsOf(ids, level)} * width + 3) / 4 * 4; }

int64_t TotalFloatsOf(const Rows& rows) { return int64_t{rows.count} * (rows.width + 1); }

}  // namespace

Tables::Tables(const Device& device, std::vector<TableSpec> specs, std::vector<Lookup> lookups, int64_t columns,
               const TableOptimizer& optimizer)
    : specs_(std::move(specs)), layout_(LayOut(specs_, std::move(lookups), columns)), optimizer_(optimizer) {
  Require(std::max(columns, layout_->width) <= INT32_MAX, "a row's ids or vectors are too many for the GPU's kernels");
  std::vector<std::vector<int>> groups;
  std::vector<int64_t> rows;
  for (const TableSpec& spec : specs_) {
    spec.Check();
    const int64_t own = spec.hash ? 1 : spec.held_rows() + 1;
    size_t s = 0;
    while (s < groups.size() && !(Stack::Suit(specs_[groups[s][0]], spec) && rows[s] + own <= kNoRow)) ++s;
    if (s == groups.size()) groups.emplace_back(), rows.push_back(0);
    groups[s].push_back(seats_.size());
    seats_.push_back({s, static_cast<int>(groups[s].size() - 1)});
    rows[s] += own;
  }
  faults_ = device.Mailbox(layout_->lookups.size());
  int64_t bytes = 0;
  for (const std::vector<int>& tables : groups) {
    const Stack& stack = stacks_.emplace_back(device, specs_, tables, *layout_, optimizer_);
    slot_count_ += stack.slots(), bytes += stack.Bytes();
  }
  // In one piece: TensorFlow rounds each large request up to a power of two, so a second might not fit the card.
  auto memory = device.Allocate<char>(bytes);
  for (Stack& stack : stacks_) {
    stack.Start(device, memory);
    memory = {memory, memory.get() + stack.Bytes()};
  }
}

const Tables::Seat& Tables::SeatOf(int64_t table) const {
  Require(static_cast<size_t>(table) < specs_.size(), "there is no table ", table);
  return seats_[table];
}

const TableSpec& Tables::spec(int64_t table) const { return SeatOf(table), specs_[table]; }

HashedKeys& Tables::KeysOf(int64_t table) {
  Require(spec(table).hash.has_value(), "table ", spec(table).name, " is static");
  return *stacks_[seats_[table].stack].keys();
}

int64_t Tables::RouteWords(int64_t samples) const {
  const int64_t most = INT32_MAX / std::max(slot_count_, layout_->width);
  Require(samples <= most, "on a GPU these lookups take batches of at most ", most, " rows, got ", samples);
  return (3 * samples * slot_count_ + 1) / 2;
}

int64_t Tables::PartialFloats(int64_t samples) const {
  int64_t floats = 0;
  for (const Stack& stack : stacks_) {
    for (int level = 0; stack.trainable() && level < kLevels; ++level) {
      floats += LevelFloats(samples * stack.slots(), stack.rows().width, level);
    }
  }
  return floats;
}

int64_t Tables::TotalFloats() const {
  int64_t floats = 0;
  for (const Stack& stack : stacks_) floats += stack.trainable() ? TotalFloatsOf(stack.rows()) : 0;
  return floats;
}

void Tables::Find(const Device& device, const int64_t* ids, const float* weights, int64_t samples, const int64_t* step,
                  float* vectors, int64_t* route) {
  ThrowFault();
  const Batch batch{ids, weights, nullptr, static_cast<int>(samples), static_cast<int>(layout_->columns), 0,
                    static_cast<int>(layout_->width)};
  int64_t first = 0;
  for (Stack& stack : stacks_) {
    const RouteView view(route, samples * slot_count_, first);
    stack.Find(device, batch, step, vectors, view.rows, view.sources, faults_.get());
    first += samples * stack.slots();
  }
}

void Tables::CheckIds(const Device& device) {
  device.Wait();
  ThrowFault();
}

void Tables::ThrowFault() {
  volatile int64_t* faults = faults_.get();
  for (size_t l = 0; l < layout_->lookups.size(); ++l) {
    if (const int64_t id = faults[l]) {
      std::fill_n(faults, layout_->lookups.size(), 0);
      RefuseId(layout_->lookups[l], specs_[layout_->lookups[l].table], id);
    }
  }
}

template <class Body>
void Tables::ForGradients(const Gradients& given, Body body) const {
  const float *partials = given.partials, *totals = given.totals;
  int64_t end = 0;
  for (const Stack& stack : stacks_) {
    const int64_t first = std::exchange(end, end + given.samples * stack.slots());
    if (!stack.trainable()) continue;
    const int width = stack.rows().width;
    const RouteView view(given.sorted, given.samples * slot_count_, first);
    Runs runs{view.rows, view.sources, static_cast<uint32_t>(end - first), given.of_vectors, {}, width};
    for (int level = 0; level < kLevels; ++level) {
      runs.carries[level] = partials;
      partials += LevelFloats(runs.count, width, level);
    }
    const bool wide = totals ? width % 4 == 0 && Aligned(totals) : stack.wide() && Aligned(given.of_vectors, partials);
    WithPacks(wide, [&](auto n) {
      const LaneGroups groups = LaneGroups::For(width / n);
      const int shares = std::max(1, groups.lanes() / 8);
      const RowGradients rows{stack.rows(), runs, totals, optimizer_.every_row, optimizer_.table_l2, groups, shares};
      body(stack, first, rows, n);
    });
    if (totals) totals += TotalFloatsOf(stack.rows());
  }
}

void Tables::Reduce(const Device& device, const int64_t* route, int64_t samples, const float* gradients,
                    int64_t* sorted, float* partials) const {
  const Gradients given{samples, gradients, sorted, partials};
  ForGradients(given, [&](const Stack& stack, int64_t first, const RowGradients& rows, auto n) {
    const RouteView from(route, samples * slot_count_, first), to(sorted, samples * slot_count_, first);
    const Runs& runs = rows.runs;
    stack.Sort(device, {from.rows, from.sources, to.rows, to.sources, 0, 0}, samples);
    for (int level = 0; level < kLevels && runs.count > WindowAt(level); ++level) {
      device.Launch(int64_t{WindowsOf(runs.count, level)} * runs.width / n,
                    SumCarries<n>{runs, level, const_cast<float*>(runs.carries[level])});
    }
  });
}

void Tables::Total(const Device& device, const Gradients& gradients, float* totals) const {
  ForGradients(gradients, [&](const Stack&, int64_t, const RowGradients& rows, auto most) {
    WithPacks(most == 4 && Aligned(totals), [&](auto n) {
      device.Launch(int64_t{rows.table.count} * rows.table.width / n,
                    TotalRows<n>{rows.runs, rows.table.count, totals});
    });
    totals += TotalFloatsOf(rows.table);
  });
}

void Tables::SquaredNorm(const Device& device, const Gradients& gradients, double* out) const {
  int64_t count = 0;
  ForGradients(gradients, [&](const Stack&, int64_t, const RowGradients& rows, auto) { count += rows.warps(); });
  auto sums = device.Allocate<double>(count);
  double* next = sums.get();
  ForGradients(gradients, [&](const Stack&, int64_t, const RowGradients& rows, auto n) {
    device.Launch(rows.warps(), SumSquares<n>{rows, next});
    next += rows.warps();
  });
  while (count > SumValues::kValues) {
    const int64_t warps = (count + SumValues::kValues - 1) / SumValues::kValues;
    const auto fewer = device.Allocate<double>(warps);
    device.Launch(warps, SumValues{sums.get(), count, fewer.get()});
    sums = fewer;
    count = warps;
  }
  device.Launch(1, SumValues{sums.get(), count, out});
}

void Tables::Update(const Device& device, const Gradients& gradients, const StepInputs& step) {
  WithRule(device, optimizer_, step, [&](const StepRule& rule, auto state) {
    ForGradients(gradients, [&](const Stack& stack, int64_t, const RowGradients& rows, auto n) {
      device.Launch(rows.warps(), UpdateRows<n, decltype(state)::value>{rows, rule, stack.members_on_device(),
                                                                        stack.member_count(), stack.keys_by_row()});
    });
  });
}

void Tables::Read(const Device& device, int64_t table, int64_t first, int64_t count, float* weights, float* state) {
  const Stack& stack = stacks_[SeatOf(table).stack];
  const Member& member = stack.member(seats_[table].member);
  Require(first >= 0 && count >= 0 && count <= member.spare_row - member.first_row - first,
          "these rows are outside the table");
  CheckIds(device);  // so that what was learnt from a bad id is never saved
  device.Launch(count * stack.rows().width, ReadRows{stack.rows(), member.first_row + first, weights, state});
}

void Tables::Write(const Device& device, int64_t table, const int64_t* keys, int64_t count, const float* weights,
                   const float* state) {
  Stack& stack = stacks_[SeatOf(table).stack];
  const int member = seats_[table].member;
  const auto found = stack.keys() ? stack.FindList(device, member, keys, count, 1, Visit::kPlace) : nullptr;
  device.Launch(count * stack.rows().width,
                WriteRows{stack.rows(), stack.member(member), keys, found.get(), weights, state});
}

void Tables::Restore(const Device& device, int64_t table, const int64_t* histories, int64_t count) {
  KeysOf(table);
  stacks_[seats_[table].stack].FindList(device, seats_[table].member, histories, count, 3, Visit::kRestore);
}

void Tables::Clear(const Device& device, int64_t table) {
  KeysOf(table);
  stacks_[seats_[table].stack].Clear(device, seats_[table].member);
}

int64_t Tables::EntryCount(int64_t table, bool waiting) {
  return KeysOf(table).RangeOf(seats_[table].member, waiting).count;
}

void Tables::ReadHistory(const Device& device, int64_t table, bool waiting, int64_t first, int64_t count,
                         int64_t* out) {
  const HashedKeys& keys = KeysOf(table);
  const HashedKeys::Range range = keys.RangeOf(seats_[table].member, waiting);
  Require(first >= 0 && count >= 0 && count <= range.count - first, "these entries are outside the table");
  device.Launch(count, ReadEntries{keys.directory(), static_cast<uint32_t>(range.first + first), out});
}

HashedKeys::Counts Tables::Counts(const Device& device, int64_t table) {
  return KeysOf(table).CountsOf(device, seats_[table].member);
}

}  // namespace recsys::device
