// DIN's attention, one row's history at a time, which stays in the first-level cache. AttentionTask has the layout.
#pragma once

#include "cpu/loops.h"
#include "cpu/norm_loops.h"
#include "cpu/simd.h"

namespace recsys {
namespace {

using Lanes = Floats<kLanes>;

// A matrix whose rows or columns may be the contiguous ones.
struct Strided {
  const float* data;
  int row_step, column_step;
};

template <int Rows>
RECSYS_INLINE inline void MultiplyRows(Strided a, const float* b, int depth, int columns, const float* start,
                                       float* out) {
  ForTiles<2>(columns, [&](auto tile, int at) RECSYS_INLINE {
    constexpr int N = tile.lanes;
    Floats<N> sum[Rows][tile.count];
    for (int r = 0; r < Rows; ++r) {
      for (int v = 0; v < tile.count; ++v) sum[r][v] = start ? Load<N>(start + at + v * N) : Floats<N>{};
    }
#pragma GCC unroll 1
    for (int k = 0; k < depth; ++k) {
      Floats<N> right[tile.count];
      for (int v = 0; v < tile.count; ++v) right[v] = Load<N>(b + int64_t{k} * columns + at + v * N);
      for (int r = 0; r < Rows; ++r) {
        const float left = a.data[int64_t{r} * a.row_step + int64_t{k} * a.column_step];
        for (int v = 0; v < tile.count; ++v) sum[r][v] += left * right[v];
      }
    }
    for (int r = 0; r < Rows; ++r) {
      for (int v = 0; v < tile.count; ++v) Store(out + int64_t{r} * columns + at + v * N, sum[r][v]);
    }
  });
}

// out[rows, columns] = a[rows, depth] · b[depth, columns], plus the row `start` if there is one.
void Multiply(Strided a, const float* b, int rows, int depth, int columns, const float* start, float* out) {
  int row = 0;
  const auto from = [&] { return Strided{a.data + int64_t{row} * a.row_step, a.row_step, a.column_step}; };
  for (; row + 6 <= rows; row += 6) MultiplyRows<6>(from(), b, depth, columns, start, out + int64_t{row} * columns);
  for (; row + 2 <= rows; row += 2) MultiplyRows<2>(from(), b, depth, columns, start, out + int64_t{row} * columns);
  if (row < rows) MultiplyRows<1>(from(), b, depth, columns, start, out + int64_t{row} * columns);
}

RECSYS_INLINE inline Lanes Sigmoid(Lanes x) { return 1 / (1 + PowerOfTwo<kLanes>(x * -1.44269504f)); }

RECSYS_INLINE inline float Total(Lanes v) {
  Floats<4> half = {v[0], v[1], v[2], v[3]};
  if constexpr (kLanes == 8) half += Floats<4>{v[kLanes - 4], v[kLanes - 3], v[kLanes - 2], v[kLanes - 1]};
  return (half[0] + half[2]) + (half[1] + half[3]);
}

RECSYS_INLINE inline float DotProduct(const float* a, const float* b, int count) {
  Lanes sum{};
  int k = 0;
  for (; k + kLanes <= count; k += kLanes) sum += Load<kLanes>(a + k) * Load<kLanes>(b + k);
  float total = Total(sum);
  for (; k < count; ++k) {
    total += a[k] * b[k];
    asm("" : "+m"(total));  // as vectors, some builds would round the products before they add them
  }
  return total;
}

RECSYS_INLINE inline void AddScaled(float scale, const float* from, int count, float* to) {
  ForTiles<1>(count, [&](auto tile, int k) RECSYS_INLINE {
    Store(to + k, Load<tile.lanes>(to + k) + scale * Load<tile.lanes>(from + k));
  });
}

// A row's places from its first event on. Those before it cost nothing.
struct Events {
  Events(const AttentionTask& task, int64_t row) : at(row * task.length), count(task.length) {
    for (; count > 0 && task.mask[at] == 0; ++at) --count;
  }

  int64_t at;
  int count;
};

struct Curve {
  RECSYS_INLINE Curve(const AttentionTask& task, int h)
      : mean(Load<kLanes>(task.curve + h)),
        inverse(Load<kLanes>(task.curve + task.hidden + h)),
        a(Load<kLanes>(task.curve + 2 * task.hidden + h)),
        c(Load<kLanes>(task.curve + 3 * task.hidden + h)),
        d(Load<kLanes>(task.curve + 4 * task.hidden + h)) {}

  Lanes mean, inverse, a, c, d;
};

void AttentionInputs(const AttentionTask& task, const float* base, float* folded, float* x, double* sums) {
  const int width = task.width, hidden = task.hidden;
  for (int64_t row = task.first; row < task.end; ++row) {
    const Events events(task, row);
    if (events.count == 0) continue;
    memcpy(folded, task.kernels, sizeof(float) * width * hidden);
    for (int k = 0; k < width; ++k) {
      AddScaled(task.query[row * width + k], task.kernels + (width + k) * hidden, hidden, folded + k * hidden);
    }
    float* own = x + events.at * hidden;
    const Strided history{task.history + events.at * width, width, 1};
    Multiply(history, folded, events.count, width, hidden, base + row * hidden, own);
    NormMoments({events.count, hidden, own, task.mask + events.at, nullptr, nullptr, nullptr, nullptr}, sums);
  }
}

void Attend(const AttentionTask& task, float bias, float* weights, float* out) {
  for (int64_t row = task.first; row < task.end; ++row) {
    float* own = out + row * task.width;
    for (int64_t at = row * task.length; at < (row + 1) * task.length; ++at) {
      weights[at] = 0;
      if (task.mask[at] == 0) continue;
      Lanes sum{};
      for (int h = 0; h < task.hidden; h += kLanes) {
        const Curve curve(task, h);
        const Lanes x = Load<kLanes>(task.x + at * task.hidden + h);
        sum += Sigmoid((x - curve.mean) * curve.inverse) * (curve.c * x + curve.d) + curve.a * x;
      }
      weights[at] = Total(sum) + bias;
    }
    const Events events(task, row);
    const float* history = task.history + events.at * task.width;
    Multiply({weights + events.at, 0, 1}, history, 1, events.count, task.width, nullptr, own);
  }
}

void AttentionGradientSums(const AttentionTask& task, float* of_weights, float* sums) {
  const int width = task.width, hidden = task.hidden;
  for (int64_t row = task.first; row < task.end; ++row) {
    const float* upstream = task.upstream + row * width;
    for (int64_t at = row * task.length; at < (row + 1) * task.length; ++at) {
      of_weights[at] = task.mask[at] == 0 ? 0 : DotProduct(upstream, task.history + at * width, width);
    }
    const Events events(task, row);
    for (int h = 0; h < hidden; h += kLanes) {
      const Curve curve(task, h);
      Lanes own[5] = {};
      for (int64_t at = events.at; at < events.at + events.count; ++at) {
        const Lanes x = Load<kLanes>(task.x + at * hidden + h), centred = x - curve.mean;
        const Lanes p = Sigmoid(centred * curve.inverse), passed = of_weights[at] * p;
        const Lanes inner = passed * (1 - p) * (curve.c * x + curve.d);
        own[0] -= inner * curve.inverse;
        own[1] += inner * centred;
        own[2] += of_weights[at] * x;
        own[3] += passed * x;
        own[4] += passed;
      }
      for (int i = 0; i < 5; ++i) Store(sums + i * hidden + h, Load<kLanes>(sums + i * hidden + h) + own[i]);
    }
  }
}

// Writes the gradient of a row's x, and of its base.
RECSYS_INLINE inline void GradientOfInputs(const AttentionTask& task, const AttentionGradients& out, int64_t row,
                                           Events events, float* of_x) {
  const int hidden = task.hidden;
  for (int h = 0; h < hidden; h += kLanes) {
    const Curve curve(task, h);
    const Lanes offset = Load<kLanes>(out.shared + h), slope = Load<kLanes>(out.shared + hidden + h);
    Lanes total{};
    for (int i = 0; i < events.count; ++i) {
      const int64_t at = events.at + i;
      const Lanes x = Load<kLanes>(task.x + at * hidden + h), centred = x - curve.mean;
      const Lanes p = Sigmoid(centred * curve.inverse);
      const Lanes own = curve.a + p * (curve.c + (1 - p) * curve.inverse * (curve.c * x + curve.d));
      const Lanes gradient = out.of_weights[at] * own + task.mask[at] * (offset + slope * centred);
      Store(of_x + i * hidden + h, gradient);
      total += gradient;
    }
    Store(out.base + row * hidden + h, total);
  }
}

void AttentionGradient(const AttentionTask& task, const AttentionGradients& out) {
  const int width = task.width, hidden = task.hidden, size = width * hidden;
  float *folded = out.scratch, *of_folded = folded + size, *of_x = of_folded + size;
  for (int64_t row = task.first; row < task.end; ++row) {
    const Events events(task, row);
    const float* query = task.query + row * width;
    GradientOfInputs(task, out, row, events, of_x);
    Multiply({task.history + events.at * width, 1, width}, of_x, width, events.count, hidden, nullptr, of_folded);
    AddScaled(1, of_folded, size, out.kernels);
    for (int k = 0; k < width; ++k) {
      AddScaled(query[k], of_folded + k * hidden, hidden, out.kernels + size + k * hidden);
      out.query[row * width + k] = DotProduct(of_folded + k * hidden, task.kernels + size + k * hidden, hidden);
    }
    for (int at = 0; at < size; at += width) {
      ForTiles<1>(width, [&](auto tile, int k) RECSYS_INLINE {
        constexpr int N = tile.lanes;
        Store(folded + at + k, Load<N>(out.turned + at + k) + Load<N>(query + k) * Load<N>(out.turned + size + at + k));
      });
    }
    memset(out.history + row * task.length * width, 0, sizeof(float) * (task.length - events.count) * width);
    Multiply({of_x, hidden, 1}, folded, events.count, hidden, width, nullptr, out.history + events.at * width);
    for (int64_t at = events.at; at < events.at + events.count; ++at) {
      AddScaled(out.weights[at], task.upstream + row * width, width, out.history + at * width);
    }
  }
}

}  // namespace
}  // namespace recsys
