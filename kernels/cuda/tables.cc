#include "cuda/tables.h"

#include <algorithm>

#include "checks.h"

namespace recsys::device {
namespace {

constexpr int64_t kBandFloats = 128;  // a band takes no more bags once it reads this many for a sample
constexpr int64_t kIdsPerGroup = 8;   // that a group of lanes pools, in the mean, unless one bag has more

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
  for (const TableSpec& spec : specs_) Place(spec);
  faults_ = device.Mailbox(layout_->lookups.size());
  // In one piece: TensorFlow rounds each large request up to a power of two, so a second might not fit the card.
  std::vector<int64_t> starts{0};
  for (const Stack& stack : stacks_) {
    for (const int64_t row_bytes : {stack.rows.width * (stack.rows.bfloat16 ? 2 : 4), stack.rows.state_width * 4}) {
      starts.push_back(starts.back() + (row_bytes * stack.rows.count + 255) / 256 * 256);
    }
  }
  memory_ = device.Allocate<char>(starts.back());
  for (size_t s = 0; s < stacks_.size(); ++s) {
    Rows& rows = stacks_[s].rows;
    rows.weights = memory_.get() + starts[2 * s];
    rows.state = rows.state_width ? reinterpret_cast<float*>(memory_.get() + starts[2 * s + 1]) : nullptr;
    Describe(device, s);
  }
  for (size_t t = 0; t < specs_.size(); ++t) {
    const TableSpec& spec = specs_[t];
    device.Launch(spec.held_rows() * spec.width,
                  InitializeRows{stacks_[stack_of_[t]].rows, members_[t], spec.initializer, spec.scale});
  }
}

void Tables::Place(const TableSpec& spec) {
  Require(!spec.hash, "table ", spec.name, " is a hash table, which only the host can hold");
  spec.Check();
  auto stack = std::find_if(stacks_.begin(), stacks_.end(), [&](const Stack& one) {
    return one.rows.width == spec.width && one.rows.bfloat16 == spec.bfloat16 && one.trainable == spec.trainable &&
           one.rows.count + spec.held_rows() <= kNoRow;
  });
  if (stack == stacks_.end()) {
    stack = stacks_.emplace(stacks_.end());
    stack->rows = {nullptr, nullptr, 0, spec.width, state_width(members_.size()), spec.bfloat16,
                   optimizer_.initial_accumulator};
    stack->trainable = spec.trainable;
  }
  stack_of_.push_back(stack - stacks_.begin());
  members_.push_back({spec.seed, stack->rows.count, static_cast<uint32_t>(spec.rows - 1),
                      static_cast<uint32_t>(spec.part), static_cast<uint32_t>(spec.parts)});
  stack->rows.count += spec.held_rows();
}

// Tells the GPU which tables the stack has, and which ids and vectors of a sample are theirs.
void Tables::Describe(const Device& device, size_t s) {
  Stack& stack = stacks_[s];
  std::vector<Bag> bags;
  std::vector<Member> members;
  for (size_t t = 0; t < specs_.size(); ++t) {
    if (stack_of_[t] == s) members.push_back(members_[t]);
  }
  stack.wide = stack.rows.width % 4 == 0 && layout_->width % 4 == 0;
  for (size_t l = 0; l < layout_->lookups.size(); ++l) {
    const Lookup& lookup = layout_->lookups[l];
    if (stack_of_[lookup.table] != s) continue;
    const bool pooled = lookup.pooling != Pooling::kNone, mean = lookup.pooling == Pooling::kMean;
    stack.wide &= layout_->offsets[l] % 4 == 0;
    stack.has_mean |= mean;
    const int length = pooled ? lookup.length : 1;
    for (int j = 0; j < lookup.length; j += length, stack.slot_count += length) {
      Band band{static_cast<int>(bags.size()), 0, length, stack.slot_count};
      if (!bags.empty() && bags.back().band.length == length &&
          int64_t{bags[bags.back().band.first_bag].band.bags} * length * stack.rows.width < kBandFloats) {
        band = bags.back().band;
      }
      bags.push_back({band, members_[lookup.table], lookup.column + j, static_cast<int>(l),
                      static_cast<int>(layout_->offsets[l] + j * stack.rows.width), mean});
      ++bags[band.first_bag].band.bags;
    }
  }
  for (Bag& bag : bags) bag.band = bags[bag.band.first_bag].band;
  stack.first_slot = slot_count_;
  slot_count_ += stack.slot_count;
  stack.bag_count = bags.size();
  stack.member_count = members.size();
  stack.bags = device.Upload(bags);
  stack.members = device.Upload(members);
}

const TableSpec& Tables::spec(int64_t table) const {
  Require(static_cast<size_t>(table) < specs_.size(), "there is no table ", table);
  return specs_[table];
}

int64_t Tables::RouteWords(int64_t samples) const {
  const int64_t most = INT32_MAX / std::max(slot_count_, layout_->width);
  Require(samples <= most, "on a GPU these lookups take batches of at most ", most, " rows, got ", samples);
  return (3 * samples * slot_count_ + 1) / 2;
}

int64_t Tables::PartialFloats(int64_t samples) const {
  int64_t floats = 0;
  for (const Stack& stack : stacks_) {
    for (int level = 0; stack.trainable && level < kLevels; ++level) {
      floats += LevelFloats(samples * stack.slot_count, stack.rows.width, level);
    }
  }
  return floats;
}

int64_t Tables::TotalFloats() const {
  int64_t floats = 0;
  for (const Stack& stack : stacks_) floats += stack.trainable ? TotalFloatsOf(stack.rows) : 0;
  return floats;
}

void Tables::Find(const Device& device, const int64_t* ids, const float* weights, int64_t samples, float* vectors,
                  int64_t* route) {
  ThrowFault();
  for (const Stack& stack : stacks_) {
    const Batch batch{ids, weights, stack.bags.get(), static_cast<int>(samples), static_cast<int>(layout_->columns),
                      stack.bag_count, static_cast<int>(layout_->width)};
    const RouteView view(route, samples * slot_count_, samples * stack.first_slot);
    const int64_t bags = samples * stack.bag_count;
    const auto totals = device.Allocate<float>(stack.has_mean ? bags : 0);
    if (totals) device.Launch(bags, WeighBags{batch, totals.get()});
    if (bags == 0) continue;
    WithPacks(stack.wide && Aligned(vectors), [&](auto n) {
      const LaneGroups groups = LaneGroups::For(std::max(stack.rows.width / n, PoolRows<n>::kInFlight));
      const int depth = std::max<int64_t>(1, kIdsPerGroup * stack.bag_count / stack.slot_count);
      const PoolRows<n> pool{batch, stack.rows, groups, depth, totals.get(),
                             view.rows, view.sources, faults_.get(), vectors};
      device.Launch(int64_t{pool.warps_per_bag()} * stack.bag_count, pool);
    });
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
  for (const Stack& stack : stacks_) {
    if (!stack.trainable) continue;
    const int width = stack.rows.width;
    const RouteView view(given.sorted, given.samples * slot_count_, given.samples * stack.first_slot);
    Runs runs{view.rows, view.sources, static_cast<uint32_t>(given.samples * stack.slot_count), given.of_vectors, {},
              width};
    for (int level = 0; level < kLevels; ++level) {
      runs.carries[level] = partials;
      partials += LevelFloats(runs.count, width, level);
    }
    const bool wide = totals ? width % 4 == 0 && Aligned(totals) : stack.wide && Aligned(given.of_vectors, partials);
    WithPacks(wide, [&](auto n) {
      const LaneGroups groups = LaneGroups::For(width / n);
      const int shares = std::max(1, groups.lanes() / 8);
      body(stack, RowGradients{stack.rows, runs, totals, optimizer_.every_row, optimizer_.table_l2, groups, shares}, n);
    });
    if (totals) totals += TotalFloatsOf(stack.rows);
  }
}

void Tables::Reduce(const Device& device, const int64_t* route, int64_t samples, const float* gradients,
                    int64_t* sorted, float* partials) const {
  ForGradients({samples, gradients, sorted, partials}, [&](const Stack& stack, const RowGradients& rows, auto n) {
    const int64_t ids = samples * slot_count_, first = samples * stack.first_slot;
    const RouteView from(route, ids, first), to(sorted, ids, first);
    const Runs& runs = rows.runs;
    const int bits = 32 - __builtin_clz(stack.rows.count | 1);
    device.Sort({from.rows, from.sources, to.rows, to.sources, static_cast<int>(runs.count), bits});
    for (int level = 0; level < kLevels && runs.count > WindowAt(level); ++level) {
      device.Launch(int64_t{WindowsOf(runs.count, level)} * runs.width / n,
                    SumCarries<n>{runs, stack.rows.count, level, const_cast<float*>(runs.carries[level])});
    }
  });
}

void Tables::Total(const Device& device, const Gradients& gradients, float* totals) const {
  ForGradients(gradients, [&](const Stack& stack, const RowGradients& rows, auto most) {
    WithPacks(most == 4 && Aligned(totals), [&](auto n) {
      const int64_t packs = int64_t{stack.rows.count} * stack.rows.width / n;
      device.Launch(packs, TotalRows<n>{rows.runs, stack.rows.count, totals});
    });
    totals += TotalFloatsOf(stack.rows);
  });
}

void Tables::SquaredNorm(const Device& device, const Gradients& gradients, double* out) const {
  int64_t count = 0;
  ForGradients(gradients, [&](const Stack&, const RowGradients& rows, auto) { count += rows.warps(); });
  auto sums = device.Allocate<double>(count);
  double* next = sums.get();
  ForGradients(gradients, [&](const Stack&, const RowGradients& rows, auto n) {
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
  const Rule rule = optimizer_.rule;
  const auto prepared = device.Allocate<OptimizerStep>(rule == Rule::kAdam || rule == Rule::kAdamax);
  if (prepared) device.Launch(1, PrepareStep{optimizer_, step, prepared.get()});
  ForGradients(gradients, [&](const Stack& stack, const RowGradients& rows, auto n) {
    const auto launch = [&](auto update) {
      update = {rows, optimizer_, step, prepared.get(), stack.members.get(), stack.member_count};
      device.Launch(rows.warps(), update);
    };
    switch (rule == Rule::kRowwiseAdagrad ? 0 : StateWidth(rule, 1)) {
      case 0: return launch(UpdateRows<n, 0>{});
      case 1: return launch(UpdateRows<n, 1>{});
      default: return launch(UpdateRows<n, 2>{});
    }
  });
}

void Tables::Read(const Device& device, int64_t table, int64_t first, int64_t count, float* weights, float* state) {
  Require(first >= 0 && count >= 0 && count <= spec(table).held_rows() - first, "these rows are outside the table");
  CheckIds(device);  // so that what was learnt from a bad id is never saved
  const Rows& rows = stacks_[stack_of_[table]].rows;
  device.Launch(count * rows.width, ReadRows{rows, members_[table].first_row + first, weights, state});
}

void Tables::Write(const Device& device, int64_t table, const int64_t* keys, int64_t count, const float* weights,
                   const float* state) {
  const int64_t floats = count * spec(table).width;
  device.Launch(floats, WriteRows{stacks_[stack_of_[table]].rows, members_[table], keys, weights, state});
}

}  // namespace recsys::device
