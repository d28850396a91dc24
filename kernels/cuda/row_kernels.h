// Rows in the GPU's memory: their first values, and copying them in and out.
#pragma once

#include "cuda/pack.h"
#include "random.h"
#include "row_values.h"

namespace recsys::device {

template <int N>
RECSYS_PORTABLE inline Pack<N> Widen(Pack<N> floats) {
  return floats;
}

template <int N>
RECSYS_PORTABLE inline Pack<N> Widen(Pack<N, uint16_t> halves) {
  Pack<N> floats;
  RECSYS_UNROLL
  for (int i = 0; i < N; ++i) {
    const uint32_t bits = static_cast<uint32_t>(halves[i]) << 16;
    memcpy(&floats[i], &bits, sizeof bits);
  }
  return floats;
}

// Tables of one width and type, one below the other. Rows that no key has are zeros, and stay so under any update.
struct Rows {
  void* weights;  // [count, width]
  float* state;   // [count, state_width]
  uint32_t count;
  int width, state_width;
  bool bfloat16;
  float initial_accumulator;

  template <class Stored>  // float, or uint16_t for bfloat16
  RECSYS_PORTABLE Stored* weights_of(uint32_t row) const {
    return static_cast<Stored*>(weights) + uint64_t{row} * static_cast<uint32_t>(width);
  }
  RECSYS_PORTABLE float* state_of(uint32_t row) const {
    return state + uint64_t{row} * static_cast<uint32_t>(state_width);
  }

  template <int N>
  RECSYS_PORTABLE Pack<N> Weights(uint32_t row, int at) const {
    return bfloat16 ? Widen(Load<N>(weights_of<uint16_t>(row) + at)) : Load<N>(weights_of<float>(row) + at);
  }

  // One weight and the state that goes with its column, which starts afresh unless the row's is given.
  RECSYS_PORTABLE void Set(int64_t row, int at, float weight, const float* row_state) const {
    if (bfloat16) {
      weights_of<uint16_t>(row)[at] = NearestBfloat16(weight);
    } else {
      weights_of<float>(row)[at] = weight;
    }
    for (int i = at; i < state_width; i += width) {
      state_of(row)[i] = row_state ? row_state[i] : i < width ? initial_accumulator : 0;
    }
  }
};

// A table's place among Rows, and among a batch's ids. A static one holds the keys that equal `part` modulo `parts`.
struct alignas(16) Member {
  uint32_t first_row;
  uint32_t spare_row;  // its last, to which padding and the keys that it does not hold are sorted
  uint32_t last_key, part, parts;
  uint32_t first_slot, slots;  // how many of a sample's ids the tables before it read, and it does
  uint32_t number;             // among the tables of its Rows
  uint64_t seed;
  Initializer initializer;
  float scale;

  RECSYS_PORTABLE bool Holds(int64_t key) const {
    return key >= 0 && key <= last_key && (parts == 1 || static_cast<uint32_t>(key) % parts == part);
  }
  RECSYS_PORTABLE uint32_t RowOf(int64_t key) const {
    return first_row + (parts == 1 ? static_cast<uint32_t>(key) : static_cast<uint32_t>(key) / parts);
  }
  RECSYS_PORTABLE int64_t KeyOf(int64_t row) const { return part + (row - first_row) * parts; }

  RECSYS_PORTABLE float FirstValue(int64_t key, int at) const {
    const uint64_t bits = Draw(Draw(seed, key), at / 2);
    float pair[2] = {scale, scale};
    if (initializer == Initializer::kUniform) UniformPair(bits, scale, pair);
    if (initializer == Initializer::kNormal) NormalPair(bits, scale, pair);
    return at % 2 ? pair[1] : pair[0];
  }
};

// A thread for each 16 bytes, all of which become `byte`.
struct Fill {
  void* memory;
  uint8_t byte;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const uint32_t word = byte * 0x01010101u;
    Store(static_cast<uint32_t*>(memory) + 4 * thread, Pack<4, uint32_t>{word, word, word, word});
  }
};

// A thread for each weight of a static table.
struct InitializeRows {
  Rows rows;
  Member table;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<1> place(thread, rows.width);
    const int64_t row = table.first_row + place.item;
    rows.Set(row, place.at, table.FirstValue(table.KeyOf(row), place.at), nullptr);
  }
};

// A thread for each weight that is read.
struct ReadRows {
  Rows rows;
  int64_t first_row;
  float* weights;
  float* state;  // or null

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<1> place(thread, rows.width);
    const int64_t row = first_row + place.item;
    weights[thread] = rows.Weights<1>(row, place.at)[0];
    for (int i = place.at; state && i < rows.state_width; i += rows.width) {
      state[place.item * rows.state_width + i] = rows.state_of(row)[i];
    }
  }
};

// A thread for each weight that is given. The keys are distinct, and those that the table does not hold are skipped.
struct WriteRows {
  Rows rows;
  Member table;
  const int64_t* keys;
  const uint32_t* found;  // the keys' rows in a hash table, or null
  const float* weights;
  const float* state;  // or null

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<1> place(thread, rows.width);
    const int64_t key = keys[place.item];
    const uint32_t row = found ? found[place.item] : table.Holds(key) ? table.RowOf(key) : table.spare_row;
    if (row == table.spare_row) return;
    rows.Set(row, place.at, weights[thread], state ? state + place.item * rows.state_width : nullptr);
  }
};

}  // namespace recsys::device
