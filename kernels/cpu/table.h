// One table, or one rank's part of it: its rows, their optimizer state and their first values. A static table's row
// is its key divided by the number of parts; a hash table asks its KeyDirectory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cpu/key_directory.h"
#include "cpu/loops.h"
#include "cpu/pages.h"
#include "cpu/threads.h"
#include "row_values.h"

namespace recsys {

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
  // It holds the keys, or a hash table the partitions, that equal `part` modulo `parts`. Other keys read zeros.
  int part = 0, parts = 1;

  int64_t held_rows() const { return (rows - part + parts - 1) / parts; }  // of a static table
  void Check() const;
};

class Table {
 public:
  Table(TableSpec spec, const Optimizer& optimizer, const Threads& threads);

  const TableSpec& spec() const { return spec_; }
  int state_width() const { return state_width_; }
  int64_t size() const { return directory_ ? directory_->keys().size() : spec_.held_rows(); }
  Records records() const { return {pages_.data(), stride_, state_offset_, spec_.width, spec_.bfloat16}; }
  KeyDirectory* directory() { return directory_ ? &*directory_ : nullptr; }

  // Writes the row of each key, which must be -1 or in range, or kNoRow, and spoils `keys`.
  // KeyDirectory::Find explains `step` and `misses`.
  void Find(int64_t* keys, int64_t count, uint32_t* rows, uint32_t step, std::vector<Miss>* misses);

  // Gives rows, with their first values, to the missed keys that the directory admits.
  void Admit(std::vector<Miss>& misses, uint32_t step);

  // Copies out rows [first, first + count), which must exist. `state` may be null.
  void Read(int64_t first, int64_t count, int64_t* keys, float* weights, float* state) const;

  // Overwrites the rows of `keys`, which a hash table inserts. With a null `state`, theirs starts afresh.
  // The keys of other parts are passed over.
  void Write(const int64_t* keys, int64_t count, const float* weights, const float* state);

  // Of a hash table, once its rows are written. The keys of other parts are passed over.
  void Restore(const History* histories, int64_t count);

  // Empties a hash table.
  void Clear();

 private:
  char* record(int64_t row) const { return pages_.data() + row * stride_; }
  int64_t KeyOf(int64_t row) const { return directory_ ? directory_->keys()[row] : spec_.part + row * spec_.parts; }
  bool Holds(int64_t key) const {
    return static_cast<uint32_t>(directory_ ? directory_->PartitionNumber(key) : key) % spec_.parts == 0u + spec_.part;
  }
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
