#include "cpu/table.h"

#include <algorithm>
#include <cstring>

#include "checks.h"
#include "random.h"

namespace recsys {
namespace {

// Each draw makes two values, so `out` needs room for an even number.
void FirstValues(const TableSpec& spec, int64_t key, float* out) {
  const uint64_t stream = Draw(spec.seed, key);
  const int pairs = (spec.width + 1) / 2;
  const float scale = spec.scale;
  if (spec.initializer == Initializer::kConstant) {
    std::fill_n(out, spec.width, scale);
  } else if (spec.initializer == Initializer::kUniform) {
    for (int pair = 0; pair < pairs; ++pair) UniformPair(Draw(stream, pair), scale, out + 2 * pair);
  } else {
    for (int pair = 0; pair < pairs; ++pair) NormalPair(Draw(stream, pair), scale, out + 2 * pair);
  }
}

}  // namespace

void TableSpec::Check() const {
  Require(width >= 1 && width <= kMaxWidth, "table ", name, ": the width must be in [1, ", kMaxWidth, "], got ", width);
  Require(part >= 0 && part < parts, "table ", name, " has no part ", part, " of ", parts);
  Require(hash || (rows >= 1 && rows <= kNoRow), "table ", name, ": the rows must be in [1, ", kNoRow, "], got ", rows);
}

Table::Table(TableSpec spec, const Optimizer& optimizer, const Threads& threads) : spec_(std::move(spec)) {
  spec_.Check();
  state_width_ = spec_.trainable ? StateWidth(optimizer.rule, spec_.width) : 0;
  const int weight_bytes = spec_.width * (spec_.bfloat16 ? 2 : 4);
  state_offset_ = state_width_ ? (weight_bytes + 3) / 4 * 4 : weight_bytes;
  stride_ = state_offset_ + state_width_ * 4;
  first_state_.resize(state_width_);
  std::fill_n(first_state_.begin(), std::min(state_width_, spec_.width), optimizer.initial_accumulator);
  if (spec_.hash) {
    Clear();
    return;
  }
  MakeRoom(size());
  threads.RunRanges(size(), (8 << 20) / stride_, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) Initialize(row, KeyOf(row));
  });
}

void Table::Find(int64_t* keys, int64_t count, uint32_t* rows, uint32_t step, std::vector<Miss>* misses) {
  if (spec_.parts > 1) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t local = directory_ ? keys[i] : static_cast<uint32_t>(keys[i]) / static_cast<uint32_t>(spec_.parts);
      keys[i] = keys[i] >= 0 && Holds(keys[i]) ? local : -1;
    }
  }
  if (directory_) return directory_->Find(keys, count, rows, step, misses);
  std::copy_n(keys, count, rows);  // -1 becomes kNoRow
}

void Table::Restore(const History* histories, int64_t count) {
  Require(spec_.hash.has_value(), "table ", spec_.name, " is static and has no history");
  for (int64_t i = 0; i < count; ++i) {
    Require(histories[i].key >= 0, "key ", histories[i].key, " is outside table ", spec_.name);
    if (Holds(histories[i].key)) directory_->Restore(histories[i]);
  }
}

void Table::Clear() {
  Require(spec_.hash.has_value(), "table ", spec_.name, " is static and cannot be emptied");
  directory_.emplace(*spec_.hash);
  pages_ = Pages();
}

// Pages that no row has reached cost no memory, so growing by half wastes none.
void Table::MakeRoom(int64_t rows) {
  const size_t bytes = rows * stride_;
  if (bytes > pages_.size()) pages_.Reserve(std::max(bytes, pages_.size() + pages_.size() / 2));
}

void Table::Admit(std::vector<Miss>& misses, uint32_t step) {
  MakeRoom(size() + misses.size());  // first, so that a failure leaves no key without memory
  for (uint32_t row : directory_->Admit(misses, step)) Initialize(row, KeyOf(row));
}

void Table::Initialize(int64_t row, int64_t key) {
  float values[kMaxWidth];
  FirstValues(spec_, key, values);
  Set(row, values, nullptr);
}

void Table::Set(int64_t row, const float* weights, const float* state) {
  if (spec_.bfloat16) {
    std::transform(weights, weights + spec_.width, reinterpret_cast<uint16_t*>(record(row)), NearestBfloat16);
  } else {
    std::memcpy(record(row), weights, spec_.width * 4);
  }
  if (state_width_) std::memcpy(record(row) + state_offset_, state ? state : first_state_.data(), state_width_ * 4);
}

void Table::Read(int64_t first, int64_t count, int64_t* keys, float* weights, float* state) const {
  for (int64_t i = 0; i < count; ++i, weights += spec_.width) {
    const char* from = record(first + i);
    keys[i] = KeyOf(first + i);
    if (spec_.bfloat16) {
      for (int column = 0; column < spec_.width; ++column) {
        const uint32_t bits = uint32_t{reinterpret_cast<const uint16_t*>(from)[column]} << 16;
        std::memcpy(weights + column, &bits, 4);
      }
    } else {
      std::memcpy(weights, from, spec_.width * 4);
    }
    if (state && state_width_) std::memcpy(state + i * state_width_, from + state_offset_, state_width_ * 4);
  }
}

void Table::Write(const int64_t* keys, int64_t count, const float* weights, const float* state) {
  for (int64_t i = 0; i < count; ++i) {
    Require(keys[i] >= 0 && (directory_ || keys[i] < spec_.rows), "key ", keys[i], " is outside table ", spec_.name);
  }
  if (directory_) MakeRoom(size() + count);
  for (int64_t i = 0; i < count; ++i) {
    if (!Holds(keys[i])) continue;
    const int64_t row = directory_ ? directory_->Place(keys[i]) : keys[i] / spec_.parts;
    Require(row != kNoRow, "table ", spec_.name, " has no room for key ", keys[i], "; raise its capacity");
    Set(row, weights + i * spec_.width, state ? state + i * state_width_ : nullptr);
  }
}

}  // namespace recsys
