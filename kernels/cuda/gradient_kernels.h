// One gradient for each row, from ids that are sorted by row.
//
// A row's ids form a run, which the thread at its head sums. So that a popular row does not keep one thread busy, every
// aligned span of 16, 256 or 4,096 ids that lies within one run is summed beforehand, and the head takes the longest
// spans that fit. The order of each sum is thus a function of the ids alone, and nothing has to be counted on the host.
#pragma once

#include "cuda/lookup_kernels.h"

namespace recsys::device {

constexpr int kLevels = 3, kFan = 16;

RECSYS_PORTABLE constexpr int64_t SpanAt(int level) { return int64_t{kFan} << (4 * level); }

struct Runs {
  const uint32_t* rows;  // ascending
  const Source* sources;
  int64_t count;
  const float* gradients;
  const float* partials[kLevels];  // [count / SpanAt(level), width], written only for spans within one run
  int width;

  template <int N>
  RECSYS_PORTABLE void AddId(Pack<N>& sum, int64_t i, int at) const {
    const Source source = sources[i];
    AddScaled(sum, source.factor, Load<N>(gradients + source.offset + at));
  }

  // Of the run of `row` that starts at `i`, which may be empty.
  template <int N>
  RECSYS_PORTABLE Pack<N> Sum(uint32_t row, int64_t i, int at) const {
    Pack<N> sum = {};
    while (i < count && rows[i] == row) {
      const float* partial = nullptr;
      int64_t taken = 1;
      RECSYS_UNROLL
      for (int level = 0; level < kLevels; ++level) {
        const int64_t span = SpanAt(level);
        if (i % span != 0 || i + span > count || rows[i + span - 1] != row) break;
        partial = partials[level] + i / span * width;
        taken = span;
      }
      if (partial) {
        AddScaled(sum, 1, Load<N>(partial + at));
      } else {
        AddId(sum, i, at);
      }
      i += taken;
    }
    return sum;
  }

  // Where the run of `row` starts, or would.
  RECSYS_PORTABLE int64_t Find(uint32_t row) const {
    int64_t low = 0, high = count;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (rows[middle] < row) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }
};

// A thread for each pack of each span of one level.
template <int N>
struct SumSpans {
  Runs runs;
  uint32_t no_row;
  int64_t span;
  const float* below;  // the partials of the level below, or null
  float* out;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<N> place(thread, runs.width);
    const uint32_t row = runs.rows[place.item * span];
    if (row == no_row || runs.rows[place.item * span + span - 1] != row) return;
    Pack<N> sum = {};
    RECSYS_UNROLL_4
    for (int j = 0; j < kFan; ++j) {
      if (below) {
        AddScaled(sum, 1, Load<N>(below + (place.item * kFan + j) * runs.width + place.at));
      } else {
        runs.AddId(sum, place.item * kFan + j, place.at);
      }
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
    const uint32_t row = place.item;
    const int64_t head = runs.Find(row);
    Store(totals + thread * N, runs.Sum<N>(row, head, place.at));
    if (place.at == 0) totals[int64_t{row_count} * runs.width + row] = head < runs.count && runs.rows[head] == row;
  }
};

// The gradients of the rows that a step updates. Each such row has exactly one visit that finds it.
struct RowGradients {
  Rows table;
  Runs runs;
  const float* totals;  // in place of the runs, or null
  bool every_row;       // touched or not, and then l2 * weights joins the gradient
  float l2;

  RECSYS_PORTABLE bool by_row() const { return totals || every_row; }
  RECSYS_PORTABLE int64_t visits() const { return by_row() ? table.count : runs.count; }

  // The visit's row, or table.count if it has none.
  RECSYS_PORTABLE uint32_t RowOf(int64_t visit) const {
    if (every_row) return visit;
    if (totals) return totals[int64_t{table.count} * table.width + visit] > 0 ? visit : table.count;
    return visit == 0 || runs.rows[visit - 1] != runs.rows[visit] ? runs.rows[visit] : table.count;
  }

  template <int N>
  RECSYS_PORTABLE Pack<N> Of(uint32_t row, Place<N> place) const {
    Pack<N> gradient = totals ? Load<N>(totals + int64_t{row} * table.width + place.at)
                              : runs.Sum<N>(row, every_row ? runs.Find(row) : place.item, place.at);
    if (every_row) AddScaled(gradient, l2, table.Weights<N>(row, place.at));
    return gradient;
  }
};

// Thread t sums the squares of the visits' packs t, t + threads, and so on.
template <int N>
struct SumSquares {
  RowGradients gradients;
  int64_t threads;
  double* out;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const int width = gradients.table.width;
    double sum = 0;
    for (int64_t pack = thread; pack < gradients.visits() * (width / N); pack += threads) {
      const Place<N> place(pack, width);
      const uint32_t row = gradients.RowOf(place.item);
      if (row == gradients.table.count) continue;
      const Pack<N> gradient = gradients.Of(row, place);
      sum += Dot(gradient, gradient);
    }
    out[thread] = sum;
  }
};

// Thread t sums the values t, t + threads, and so on.
struct SumValues {
  const double* values;
  int64_t count, threads;
  double* out;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    double sum = 0;
    RECSYS_UNROLL_4
    for (int64_t i = thread; i < count; i += threads) sum += values[i];
    out[thread] = sum;
  }
};

}  // namespace recsys::device
