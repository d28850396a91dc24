// One gradient for each row, from ids that are sorted by row.
//
// A row's ids form a run, and the sorted ids are cut into windows of 32. So that a popular row does not keep one thread
// busy, what a window holds of a run that began before it is summed beforehand: the window's carry. Windows of 1,024
// ids have carries too, summed from those. The order of each sum is thus a function of the ids alone, and nothing has
// to be counted on the host.
#pragma once

#include "cuda/lookup_kernels.h"

namespace recsys::device {

constexpr int kLevels = 2;

RECSYS_PORTABLE constexpr uint32_t WindowAt(int level) { return level ? kLanes * kLanes : kLanes; }

RECSYS_PORTABLE constexpr uint32_t WindowsOf(uint32_t ids, int level) {
  return (ids + WindowAt(level) - 1) / WindowAt(level);
}

// The part of a row's run that lies in the window where it begins. It may be empty.
struct Run {
  uint32_t row, begin, end;
  Source first;
};

struct Runs {
  const uint32_t* rows;  // ascending
  const Source* sources;
  uint32_t count;
  const float* gradients;
  const float* carries[kLevels];  // [windows, width], written only where a run enters the window
  int width;

  // The first id in [low, high) whose row is `row` or later, or `high`.
  RECSYS_PORTABLE uint32_t Find(uint32_t row, uint32_t low, uint32_t high) const {
    while (low < high) {
      const uint32_t middle = (low + high) / 2;
      if (rows[middle] < row) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  RECSYS_PORTABLE uint32_t EndInWindow(uint32_t row, uint32_t begin) const {
    const uint32_t end = begin / kLanes * kLanes + kLanes;
    return Find(row + 1, begin, end < count ? end : count);
  }

  RECSYS_PORTABLE Run RunOf(uint32_t row) const {
    const uint32_t begin = Find(row, 0, count);
    if (begin == count || rows[begin] != row || sources[begin].offset == Source::kNone) return {row, 0, 0, {}};
    return {row, begin, EndInWindow(row, begin), sources[begin]};
  }

  // Here and below, kInFlight loads come before the first sum, so that they wait for memory together.
  template <int kInFlight, int N>
  RECSYS_PORTABLE void AddIds(Pack<N>& sum, uint32_t begin, uint32_t end, int at) const {
    RECSYS_NO_UNROLL
    for (; begin < end; begin += kInFlight) {
      Pack<N> packs[kInFlight] = {};
      Source from[kInFlight] = {};
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (begin + k < end) from[k] = sources[begin + k];
      }
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (begin + k < end) packs[k] = Load<N>(gradients + from[k].offset + at);
      }
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) AddScaled(sum, from[k].factor, packs[k]);
    }
  }

  // Of the windows in [begin, end) that the row's run enters. Returns whether it enters them all.
  template <int kInFlight, int N>
  RECSYS_PORTABLE bool AddCarries(Pack<N>& sum, uint32_t row, int level, uint32_t begin, uint32_t end, int at) const {
    const uint32_t windows = WindowsOf(count, level);
    if (end > windows) end = windows;
    bool more = true;
    RECSYS_NO_UNROLL
    for (; more && begin < end; begin += kInFlight) {
      Pack<N> packs[kInFlight] = {};
      bool enters[kInFlight];
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        enters[k] = rows[(begin + k < end ? begin + k : end - 1) * WindowAt(level)] == row;
      }
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (enters[k] && begin + k < end) packs[k] = Load<N>(carries[level] + int64_t{begin + k} * width + at);
      }
      more = enters[kInFlight - 1];
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) AddScaled(sum, 1, packs[k]);
    }
    return more;
  }

  template <int N>
  RECSYS_PORTABLE Pack<N> Sum(const Run& run, int at) const {
    constexpr int kInFlight = 3;
    Pack<N> sum = {};
    if (run.begin == run.end) return sum;
    const Pack<N> first = Load<N>(gradients + run.first.offset + at);
    AddIds<kInFlight>(sum, run.begin + 1, run.end, at);
    if (run.end % kLanes == 0) {
      const uint32_t large = WindowsOf(run.end, 1);
      if (AddCarries<kInFlight>(sum, run.row, 0, run.end / kLanes, large * kLanes, at)) {
        AddCarries<kInFlight>(sum, run.row, 1, large, ~0u, at);
      }
    }
    AddScaled(sum, run.first.factor, first);
    return sum;
  }
};

// A thread for each pack of each window of one level.
template <int N>
struct SumCarries {
  Runs runs;
  int level;
  float* out;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    constexpr int kInFlight = 8;
    const Place<N> place(thread, runs.width);
    if (place.item == 0) return;
    const uint32_t begin = place.item * WindowAt(level), row = runs.rows[begin];
    if (runs.rows[begin - 1] != row || runs.sources[begin].offset == Source::kNone) return;
    Pack<N> sum = {};
    if (level == 0) {
      runs.AddIds<kInFlight>(sum, begin, runs.EndInWindow(row, begin), place.at);
    } else {
      runs.AddCarries<kInFlight>(sum, row, 0, begin / kLanes, begin / kLanes + kLanes, place.at);
    }
    Store(out + thread * N, sum);
  }
};

// A thread for each pack of each row. The totals are [rows, width] gradients and then, by row, 1 if it was touched.
// Ranks that each hold a small table whole add theirs up.
template <int N>
struct TotalRows {
  Runs runs;
  uint32_t row_count;
  float* totals;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<N> place(thread, runs.width);
    const Run run = runs.RunOf(place.item);
    Store(totals + thread * N, runs.Sum<N>(run, place.at));
    if (place.at == 0) totals[int64_t{row_count} * runs.width + run.row] = run.begin < run.end;
  }
};

// The gradients of the rows that a step updates. Warps look for these rows in windows of 32 sorted ids, or of 32 rows
// if there are totals or every row moves. `shares` warps look at each window, and divide its rows among their groups.
struct RowGradients {
  Rows table;
  Runs runs;
  const float* totals;  // in place of the runs, or null
  bool every_row;       // touched or not, and then l2 * weights joins the gradient
  float l2;
  LaneGroups groups;
  int shares;

  RECSYS_PORTABLE bool by_row() const { return totals || every_row; }
  RECSYS_PORTABLE int64_t warps() const { return (int64_t{by_row() ? table.count : runs.count} + 31) / 32 * shares; }

  // Calls body(runs) until the warp's share is done. A group's lanes get one run, of row table.count if none is left.
  template <class Body>
  RECSYS_PORTABLE void ForRuns(Warp warp, Body body) const {
    const uint32_t window = warp.index / shares, share = warp.index - window * shares;
    PerLane<uint32_t> rows, begins, ends, offsets;
    PerLane<float> factors;
    const uint32_t heads = warp.Ballot([&](int lane) {
      const uint32_t i = window * kLanes + lane;
      Run run{table.count, i, 0, {}};
      bool is_head = true;
      if (!by_row() && i < runs.count) {
        run = {runs.rows[i], i, 0, runs.sources[i]};
        is_head = i == 0 || runs.rows[i - 1] != run.row;
        if (run.first.offset == Source::kNone) run.row = table.count;
      } else if (by_row() && i < table.count) {
        if (!totals) {
          run = runs.RunOf(i);
        } else if (every_row || totals[int64_t{table.count} * table.width + i] > 0) {
          run.row = i;
        }
      }
      rows[lane] = run.row, begins[lane] = run.begin, ends[lane] = run.end;
      offsets[lane] = run.first.offset, factors[lane] = run.first.factor;
      return is_head;
    });
    const uint32_t found = warp.Ballot([&](int lane) {
      const uint32_t later = heads >> lane >> 1 | 1u << (kLanes - 1 - lane);  // the window's end counts as a head
      if (!by_row()) ends[lane] = begins[lane] + 1 + CountBits(~later & (later - 1));
      return (heads >> lane & 1) && rows[lane] != table.count;
    });
    for (int done = share * groups.count(); done < CountBits(found); done += shares * groups.count()) {
      PerLane<Run> taken;
      warp.Each([&](int lane) {
        const int nth = done + groups.GroupOf(lane), from = NthBit(found, nth);
        taken[lane] = {warp.Shuffle(rows, from), warp.Shuffle(begins, from), warp.Shuffle(ends, from),
                       {warp.Shuffle(offsets, from), warp.Shuffle(factors, from)}};
        if (nth >= CountBits(found)) taken[lane].row = table.count;
      });
      body(taken);
    }
  }

  template <int N>
  RECSYS_PORTABLE Pack<N> Of(const Run& run, int at) const {
    Pack<N> gradient = totals ? Load<N>(totals + int64_t{run.row} * table.width + at) : runs.Sum<N>(run, at);
    if (every_row) AddScaled(gradient, l2, table.Weights<N>(run.row, at));
    return gradient;
  }

  // The sum of the squares of a lane's packs of a row's gradient, from the one at `at` on.
  template <int N>
  RECSYS_PORTABLE float Squares(const Run& run, int at) const {
    float sum = 0;
    RECSYS_NO_UNROLL
    for (; run.row != table.count && at < table.width; at += groups.lanes() * N) {
      const Pack<N> gradient = Of<N>(run, at);
      sum = Dot(gradient, gradient, sum);
    }
    return sum;
  }
};

// Each warp sums the squares of its rows' gradients.
template <int N>
struct SumSquares {
  RowGradients gradients;
  double* out;

  RECSYS_PORTABLE void operator()(Warp warp) const {
    PerLane<double> sums = {};
    gradients.ForRuns(warp, [&](const PerLane<Run>& runs) {
      warp.Each([&](int lane) { sums[lane] += gradients.Squares<N>(runs[lane], gradients.groups.PlaceOf(lane) * N); });
    });
    warp.Sum(sums, kLanes);
    warp.Each([&](int lane) {
      if (lane == 0) out[warp.index] = sums[lane];
    });
  }
};

// Each warp sums kValues neighbouring values.
struct SumValues {
  const double* values;
  int64_t count;
  double* out;

  RECSYS_PORTABLE void operator()(Warp warp) const {
    PerLane<double> sums = {};
    warp.Each([&](int lane) {
      RECSYS_UNROLL
      for (int k = 0; k < kValues; k += kLanes) {
        const int64_t i = int64_t{warp.index} * kValues + k + lane;
        sums[lane] += i < count ? values[i] : 0;
      }
    });
    warp.Sum(sums, kLanes);
    warp.Each([&](int lane) {
      if (lane == 0) out[warp.index] = sums[lane];
    });
  }

  static constexpr int kValues = 16 * kLanes;
};

}  // namespace recsys::device
