// From ids to rows, and from rows to vectors.
#pragma once

#include "cuda/row_kernels.h"

namespace recsys::device {

// One vector of a sample: the sum or mean of `length` ids. In an unpooled lookup each id is a bag.
struct Bag {
  int first_slot, first_column, length;
  int offset;  // among the sample's vectors
  bool mean;
};

// One id of a sample, as one lookup reads it.
struct Slot {
  Member table;
  int column, lookup, bag;
};

// Where an id's gradient will lie, and what multiplies it.
struct alignas(8) Source {
  uint32_t offset;
  float factor;
};

// A batch, as the lookups of one Rows see it.
struct Batch {
  const int64_t* ids;    // [samples, columns]
  const float* weights;  // like `ids`, or null
  const Slot* slots;
  const Bag* bags;
  int columns, slot_count, bag_count, vectors_width;

  RECSYS_PORTABLE float Weight(int64_t i) const { return ids[i] < 0 ? 0.0f : weights ? weights[i] : 1.0f; }
};

// A thread for each bag. A mean counts the keys of every part, so that the parts' vectors add up to it.
struct WeighBags {
  Batch batch;
  float* totals;  // [samples, bags]

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<1> place(thread, batch.bag_count);
    const Bag bag = batch.bags[place.at];
    float total = 0;
    for (int j = 0; bag.mean && j < bag.length; ++j) {
      total += batch.Weight(place.item * batch.columns + bag.first_column + j);
    }
    totals[thread] = total;
  }
};

// A thread for each id, which it routes to its row if this part owns the key. An id outside its table reads as
// padding and is left in `faults`, where 0 means none.
struct RouteIds {
  Batch batch;
  const float* totals;  // null if no bag is a mean
  uint32_t no_row;
  uint32_t* rows;  // [samples, slots], as is `sources`
  Source* sources;
  volatile int64_t* faults;  // by lookup

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<1> place(thread, batch.slot_count);
    const Slot slot = batch.slots[place.at];
    const Bag bag = batch.bags[slot.bag];
    const int64_t i = place.item * batch.columns + slot.column, id = batch.ids[i];
    if (id < -1 || id > slot.table.last_key) faults[slot.lookup] = id;
    float factor = batch.Weight(i);
    if (bag.mean) {
      const float total = totals[place.item * batch.bag_count + slot.bag];
      factor = total == 0 ? 0 : factor / total;
    }
    rows[thread] = slot.table.Holds(id) ? slot.table.RowOf(id) : no_row;
    sources[thread] = {static_cast<uint32_t>(place.item * batch.vectors_width + bag.offset), factor};
  }
};

// A thread for each pack of each vector, which it sums in the order of the bag.
template <int N>
struct PoolRows {
  Batch batch;
  Rows table;
  const uint32_t* rows;
  const Source* sources;
  float* vectors;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<N> place(thread, table.width);
    const Place<1> sample(place.item, batch.bag_count);
    const Bag bag = batch.bags[sample.at];
    const int64_t first = sample.item * batch.slot_count + bag.first_slot;
    Pack<N> sum = {};
    for (int done = 0; done < bag.length; done += kInFlight) {
      // All the loads come before the first sum, so that they wait for memory together.
      Pack<N> packs[kInFlight] = {};
      float factors[kInFlight] = {};
      RECSYS_UNROLL
      for (int j = 0; j < kInFlight; ++j) {
        const uint32_t row = done + j < bag.length ? rows[first + done + j] : table.count;
        if (row == table.count) continue;
        factors[j] = sources[first + done + j].factor;
        packs[j] = table.Weights<N>(row, place.at);
      }
      RECSYS_UNROLL
      for (int j = 0; j < kInFlight; ++j) AddScaled(sum, factors[j], packs[j]);
    }
    Store(vectors + sample.item * batch.vectors_width + bag.offset + place.at, sum);
  }

  static constexpr int kInFlight = 4;
};

}  // namespace recsys::device
