// One table: its rows, their optimizer state and their first values. A static table's row is its key; a hash table
// asks its KeyDirectory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cpu/key_directory.h"
#include "cpu/loops.h"
#include "cpu/pages.h"
#include "cpu/threads.h"

namespace recsys {

enum class Initializer { kUniform, kNormal, kConstant };

struct TableSpec {
  std::string name;
  int64_t rows = 0;  // of a static table
  int width = 0;
  Initializer initializer = Initializer::kUniform;
  float scale = 0;  // the bound, the standard deviation or the constant
  uint64_t seed = 0;
  bool bfloat16 = false;
  bool trainable = true;
  std::optional<HashPolicy> hash;
};

class Table {
 public:
  Table(TableSpec spec, const Optimizer& optimizer, const Threads& threads);

  const TableSpec& spec() const { return spec_; }
  int state_width() const { return state_width_; }
  int64_t size() const { return directory_ ? directory_->keys().size() : spec_.rows; }
  Records records() const { return {pages_.data(), stride_, state_offset_, spec_.width, spec_.bfloat16}; }
  KeyDirectory* directory() { return directory_ ? &*directory_ : nullptr; }

  // Gives rows, with their first values, to the missed keys that the directory admits.
  void Admit(std::vector<Miss>& misses, uint32_t step);

  // Copies out rows [first, first + count), which must exist. `state` may be null.
  void Read(int64_t first, int64_t count, int64_t* keys, float* weights, float* state) const;

  // Overwrites the rows of `keys`, which a hash table inserts. With a null `state`, theirs starts afresh.
  void Write(const int64_t* keys, int64_t count, const float* weights, const float* state);

  // Empties a hash table.
  void Clear();

 private:
  char* record(int64_t row) const { return pages_.data() + row * stride_; }
  void MakeRoom(int64_t rows);
  void Initialize(int64_t row, int64_t key);
  void Set(int64_t row, const float* weights, const float* state);

  TableSpec spec_;
  int state_width_ = 0, state_offset_ = 0;
  int64_t stride_ = 0;
  std::vector<float> first_state_;
  Pages pages_;
  std::optional<KeyDirectory> directory_;
};

}  // namespace recsys
