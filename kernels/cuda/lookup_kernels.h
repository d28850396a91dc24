// From ids to rows, and from rows to vectors.
#pragma once

#include "cuda/row_kernels.h"
#include "cuda/warp.h"

namespace recsys::device {

// Neighbouring bags of one length, which are pooled together. A batch is pooled band by band, so that the cache holds
// the popular rows of a few tables at a time.
struct alignas(16) Band {
  int first_bag, bags, length;
};

// One vector of a sample: the sum or mean of its band's `length` ids. In an unpooled lookup each id is a bag.
struct alignas(16) Bag {
  Band band;
  Member table;
  int first_column;
  int first_slot;  // its ids' positions in a route begin at this multiple of the samples, and go sample by sample
  int offset;      // among the sample's vectors
  int lookup;
  bool mean;
};

// Where an id's gradient will lie, and what multiplies it.
struct alignas(8) Source {
  static constexpr uint32_t kNone = ~0u;  // the offset of an id that has no row
  uint32_t offset;
  float factor;
};

// A batch, as the lookups of one Rows see it.
struct Batch {
  const int64_t* ids;    // [samples, columns]
  const float* weights;  // like `ids`, or null
  const Bag* bags;
  int samples, columns, bag_count, vectors_width;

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
    for (int j = 0; bag.mean && j < bag.band.length; ++j) {
      total += batch.Weight(place.item * batch.columns + bag.first_column + j);
    }
    totals[thread] = total;
  }
};

// Each group of lanes sums `depth` vectors of one band, each in the order of its bag. Its lanes route one id each, and
// then read those rows together.
//
// An id gets a row if this part owns its key. One outside its table reads as padding and is left in `faults`, where 0
// means none. In hash tables the rows have been found before.
template <int N>
struct PoolRows {
  Batch batch;
  Rows table;
  LaneGroups groups;  // of kInFlight lanes or more
  int depth;
  const float* totals;  // null if no bag is a mean
  bool hashed;
  uint32_t* rows;  // by position, as is `sources`
  Source* sources;
  volatile int64_t* faults;  // by lookup
  float* vectors;

  RECSYS_PORTABLE uint32_t warps_per_bag() const { return (batch.samples - 1u) / (groups.count() * depth) + 1; }

  RECSYS_PORTABLE void operator()(Warp warp) const {
    for (int left = 0; left < table.width; left += groups.lanes() * N) {
      table.bfloat16 ? Pool<uint16_t>(warp, left) : Pool<float>(warp, left);
    }
  }

  struct Ids {
    PerLane<uint32_t> rows;
    PerLane<float> factors;
    PerLane<uint32_t> ends;  // the vector's offset for the last id of a bag, and otherwise kNotLast
  };

  template <class Stored>
  RECSYS_PORTABLE void Pool(Warp warp, int left) const {
    const Band band = batch.bags[warp.index / warps_per_bag()].band;
    const uint32_t first = (warp.index - band.first_bag * warps_per_bag()) * groups.count() * depth;
    PerLane<Pack<N>> sums = {};
    for (int done = 0, count = depth * band.length; done < count; done += groups.lanes()) {
      Ids ids;
      warp.Each([&](int lane) {
        const uint32_t id = done + groups.PlaceOf(lane), nth = id / band.length;
        const uint32_t vector = first + nth * groups.count() + groups.GroupOf(lane);
        ids.rows[lane] = table.count;
        ids.factors[lane] = 0;
        ids.ends[lane] = kNotLast;
        if (nth < static_cast<uint32_t>(depth)) Route(band, vector, id - nth * band.length, ids, lane);
      });
      for (int next = 0; next < groups.lanes() && done + next < count; next += kInFlight) {
        warp.Each([&](int lane) {
          const int place = groups.PlaceOf(lane);
          Add<Stored>(warp, ids, lane - place + next, left + place * N, sums[lane]);
        });
      }
    }
  }

  // Id j of the band's `vector`th vector.
  RECSYS_PORTABLE void Route(Band band, uint32_t vector, int j, Ids& ids, int lane) const {
    const uint32_t sample = vector / band.bags, number = band.first_bag + (vector - sample * band.bags);
    if (sample >= static_cast<uint32_t>(batch.samples)) return;
    const Bag bag = batch.bags[number];
    const int64_t i = int64_t{sample} * batch.columns + bag.first_column + j, id = batch.ids[i];
    float factor = batch.Weight(i);
    if (id < -1 || (id > bag.table.last_key && !hashed)) faults[bag.lookup] = id;
    if (bag.mean) {
      const float total = totals[sample * batch.bag_count + number];
      factor = total == 0 ? 0 : factor / total;
    }
    const uint32_t position = batch.samples * bag.first_slot + sample * band.length + j;
    const uint32_t row = hashed ? rows[position] : bag.table.Holds(id) ? bag.table.RowOf(id) : bag.table.spare_row;
    const uint32_t offset = sample * batch.vectors_width + bag.offset;
    if (row != bag.table.spare_row) ids.rows[lane] = row, ids.factors[lane] = factor;
    if (j == band.length - 1) ids.ends[lane] = offset;
    if (!hashed) rows[position] = row;
    sources[position] = {row == bag.table.spare_row ? Source::kNone : offset, factor};
  }

  // The rows of kInFlight lanes. All the loads come before the first sum, so that they wait for memory together.
  template <class Stored>
  RECSYS_PORTABLE void Add(Warp warp, const Ids& ids, int first_lane, int at, Pack<N>& sum) const {
    Pack<N, Stored> packs[kInFlight] = {};
    RECSYS_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const uint32_t row = warp.Shuffle(ids.rows, first_lane + k);
      if (row != table.count && at < table.width) packs[k] = Load<N>(table.weights_of<Stored>(row) + at);
    }
    RECSYS_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      AddScaled(sum, warp.Shuffle(ids.factors, first_lane + k), Widen(packs[k]));
      const uint32_t end = warp.Shuffle(ids.ends, first_lane + k);
      if (end == kNotLast) continue;
      if (at < table.width) Store(vectors + end + at, sum);
      sum = {};
    }
  }

  static constexpr int kInFlight = 4;
  static constexpr uint32_t kNotLast = ~0u;
  static constexpr int kResident = 40;
};

}  // namespace recsys::device
