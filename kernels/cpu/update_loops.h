// Sums each row's gradients in the order of the batch and applies the optimizer while the sum is in the cache.
#pragma once

#include "cpu/loops.h"
#include "cpu/simd.h"
#include "optimizer_rules.h"
#include "random.h"
#include "row_values.h"

namespace recsys {
namespace {

template <bool kScaled>
RECSYS_INLINE inline void SumGradients(const GradientTask& task, uint32_t begin, uint32_t end, float* out) {
  constexpr uint32_t kAhead = 16;
  const uint32_t last = task.starts[task.count];
  ForTiles<8>(task.table.width, [&](auto tile, int at) RECSYS_INLINE {
    constexpr int N = tile.lanes;
    Floats<N> sum[tile.count] = {};
    for (uint32_t e = begin; e < end; ++e) {
      if (last - e > kAhead) {
        const float* later = task.gradients + task.offsets[e + kAhead] + at;
        for (int column = 0; column < N * tile.count; column += 16) __builtin_prefetch(later + column);
      }
      const float* from = task.gradients + task.offsets[e] + at;
      const float factor = kScaled ? task.factors[e] : 1.0f;
      for (int v = 0; v < tile.count; ++v) sum[v] += factor * Load<N>(from + v * N);
    }
    for (int v = 0; v < tile.count; ++v) Store(out + at + v * N, sum[v]);
  });
}

template <bool kScaled>
void TallyRows(const TallyTask task) {
  const int advance = task.pooled ? 0 : task.width;
  const int64_t bytes = Min<int64_t>(512, (task.width + advance * (task.length - 1)) * sizeof(float));
  for (int64_t sample = 0, i = 0; sample < task.samples; ++sample) {
    const float* from = task.gradients + sample * task.gradient_stride;
    if (sample + 8 < task.samples) Prefetch(from + 8 * task.gradient_stride, bytes);
    for (int j = 0; j < task.length; ++j, ++i, from += advance) {
      if (task.rows[i] == kNoRow) continue;
      float* sum = task.sums + int64_t{task.rows[i]} * task.width;
      const float factor = kScaled ? task.factors[i] : 1.0f;
      task.touched[task.rows[i]] = 1;
      ForTiles<1>(task.width, [&](auto tile, int at) RECSYS_INLINE {
        Store(sum + at, Load<tile.lanes>(sum + at) + factor * Load<tile.lanes>(from + at));
      });
    }
  }
}

void Tally(const TallyTask& task) { task.factors ? TallyRows<true>(task) : TallyRows<false>(task); }

// Calls visit(row, its record, its gradient) for each row of the task.
template <class T, bool kPrefetch, class Visit>
RECSYS_INLINE inline void ForEachGradient(const GradientTask& task, Visit visit) {
  alignas(64) float gradient[kMaxWidth];
  const Records& table = task.table;
  const auto record = [&](int64_t row) RECSYS_INLINE { return table.data + row * table.stride; };
  const bool every_row = task.first_row < task.end_row;
  const int64_t ahead = Max<int64_t>(3, 4096 / Max<int64_t>(table.stride, 128));
  const int64_t visits = every_row ? task.end_row - task.first_row : task.count;
  for (int64_t visited = 0, i = 0; visited < visits; ++visited) {
    const int64_t row = every_row ? task.first_row + visited : task.rows[i];
    if (kPrefetch && i + ahead < task.count) Prefetch(record(task.rows[i + ahead]), table.stride);
    const uint32_t begin = task.starts[i];
    i += i < task.count && task.rows[i] == row;
    if (task.factors) {
      SumGradients<true>(task, begin, task.starts[i], gradient);
    } else {
      SumGradients<false>(task, begin, task.starts[i], gradient);
    }
    if (every_row) {
      const T* weights = reinterpret_cast<const T*>(record(row));
      ForTiles<1>(table.width, [&](auto tile, int at) RECSYS_INLINE {
        Store(gradient + at, Load<tile.lanes>(gradient + at) + task.l2 * Load<tile.lanes>(weights + at));
      });
    }
    visit(row, record(row), gradient);
  }
}

RECSYS_INLINE inline float SumOfSquares(const float* values, int width) {
  Floats<kLanes> sums = {};
  int at = 0;
  for (; at + kLanes <= width; at += kLanes) sums += Load<kLanes>(values + at) * Load<kLanes>(values + at);
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
  for (; at < width; ++at) sum += values[at] * values[at];
  return sum;
}

double SquaredNorm(const GradientTask& task) {
  double sum = 0;
  const auto add = [&](int64_t, char*, const float* gradient) { sum += SumOfSquares(gradient, task.table.width); };
  task.table.bfloat16 ? ForEachGradient<uint16_t, false>(task, add) : ForEachGradient<float, false>(task, add);
  return sum;
}

template <int N>
RECSYS_INLINE inline void StoreWeights(float* to, Floats<N> weights, uint32_t) {
  Store(to, weights);
}

template <int N>
RECSYS_INLINE inline void StoreWeights(uint16_t* to, Floats<N> weights, uint32_t counter) {
  Words<N> lanes;
  for (int lane = 0; lane < N; ++lane) lanes[lane] = lane;
  const Words<N> rounded = RandomBfloat16<Words<N>>(reinterpret_cast<Words<N>>(weights), lanes + counter);
  Store(to, __builtin_convertvector(rounded, Halves<N>));
}

template <Rule rule, class T>
RECSYS_INLINE inline void UpdateSpan(const OptimizerStep& step, int count, const float* gradients, T* weights,
                                     float* const* state, uint32_t noise) {
  ForTiles<1>(count, [&](auto tile, int at) RECSYS_INLINE {
    constexpr int N = tile.lanes;
    Floats<N> w = Load<N>(weights + at), s[2];
    for (int slot = 0; slot < kSlots<rule>; ++slot) s[slot] = Load<N>(state[slot] + at);
    ApplyRule<rule>(step, Load<N>(gradients + at), w, s);
    for (int slot = 0; slot < kSlots<rule>; ++slot) Store(state[slot] + at, s[slot]);
    StoreWeights<N>(weights + at, w, noise + at);
  });
}

// The arguments are copies so that the compiler knows that writing a row does not change them.
template <Rule rule, class T>
void UpdateRows(const GradientTask task, const OptimizerStep step, const Rounding rounding) {
  const int width = task.table.width;
  ForEachGradient<T, true>(task, [&](int64_t row, char* record, const float* gradient) RECSYS_INLINE {
    T* weights = reinterpret_cast<T*>(record);
    float* state = reinterpret_cast<float*>(record + task.table.state_offset);
    uint32_t noise = 0;
    if constexpr (sizeof(T) == 2) {
      noise = Draw(rounding.seed, rounding.keys ? rounding.keys[row] : rounding.first_key + row * rounding.key_step);
    }
    if constexpr (rule == Rule::kRowwiseAdagrad) {
      OptimizerStep row_step = step;
      row_step.rate = RowwiseRate(step, SumOfSquares(gradient, width) / width, *state);
      UpdateSpan<Rule::kSgd>(row_step, width, gradient, weights, nullptr, noise);
    } else {
      float* const slots[] = {state, kSlots<rule> > 1 ? state + width : nullptr};
      UpdateSpan<rule>(step, width, gradient, weights, slots, noise);
    }
  });
}

template <Rule R>
struct RuleTag {
  static constexpr Rule rule = R;
};

template <class Body>
void WithRule(Rule rule, Body body) {
  switch (rule) {
    case Rule::kSgd: return body(RuleTag<Rule::kSgd>{});
    case Rule::kMomentum: return body(RuleTag<Rule::kMomentum>{});
    case Rule::kAdagrad: return body(RuleTag<Rule::kAdagrad>{});
    case Rule::kRowwiseAdagrad: return body(RuleTag<Rule::kRowwiseAdagrad>{});
    case Rule::kAdam: return body(RuleTag<Rule::kAdam>{});
    case Rule::kAdamax: return body(RuleTag<Rule::kAdamax>{});
    case Rule::kAdadelta: return body(RuleTag<Rule::kAdadelta>{});
    case Rule::kFtrl: return body(RuleTag<Rule::kFtrl>{});
  }
}

void Update(const GradientTask& task, const OptimizerStep& step, const Rounding& rounding) {
  WithRule(step.rule, [&](auto tag) {
    task.table.bfloat16 ? UpdateRows<tag.rule, uint16_t>(task, step, rounding)
                        : UpdateRows<tag.rule, float>(task, step, rounding);
  });
}

// Dense weights have no rows, so the caller refuses row-wise Adagrad.
void UpdateDense(const DenseTask& shared_task, const OptimizerStep& shared_step) {
  WithRule(shared_step.rule, [&](auto tag) {
    const DenseTask task = shared_task;
    const OptimizerStep step = shared_step;
    if constexpr (tag.rule != Rule::kRowwiseAdagrad) {
      UpdateSpan<tag.rule>(step, task.count, task.gradients, task.weights, task.state, 0);
    }
  });
}

}  // namespace
}  // namespace recsys
