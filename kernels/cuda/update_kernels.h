// Sums a row's gradient and applies the optimizer to it in one pass, with the formulas that the CPU uses.
#pragma once

#include "cuda/gradient_kernels.h"

namespace recsys {
namespace {

RECSYS_PORTABLE inline float Sqrt(float x) { return sqrtf(x); }
RECSYS_PORTABLE inline float Max(float a, float b) { return a > b ? a : b; }
RECSYS_PORTABLE inline float Min(float a, float b) { return a < b ? a : b; }

}  // namespace
}  // namespace recsys

#include "optimizer_rules.h"

namespace recsys::device {

// In the GPU's memory, where clipping leaves its scale: the host would have to wait for them.
struct StepInputs {
  const int64_t* step;
  const float* rate;
  const float* scale;
};

// One thread.
struct PrepareStep {
  Optimizer optimizer;
  StepInputs inputs;
  OptimizerStep* out;

  RECSYS_PORTABLE void operator()(int64_t) const {
    *out = AtValidStep(optimizer, *inputs.step, *inputs.rate, *inputs.scale);
  }
};

// For row-wise Adagrad, a thread for each pack of each visit.
template <int N>
struct SquarePacks {
  RowGradients gradients;
  float* squares;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<N> place(thread, gradients.table.width);
    const uint32_t row = gradients.RowOf(place.item);
    if (row == gradients.table.count) return;
    const Pack<N> gradient = gradients.Of(row, place);
    squares[thread] = Dot(gradient, gradient);
  }
};

// Then a thread for each visit, which advances the row's accumulator.
struct RateRows {
  RowGradients gradients;
  const OptimizerStep* step;
  const float* squares;
  int packs;  // of a row
  float* rates;

  RECSYS_PORTABLE void operator()(int64_t visit) const {
    const uint32_t row = gradients.RowOf(visit);
    if (row == gradients.table.count) return;
    float sum = 0;
    for (int i = 0; i < packs; ++i) sum += squares[visit * packs + i];
    rates[visit] = RowwiseRate(*step, sum / gradients.table.width, gradients.table.state[row]);
  }
};

// A thread for each pack of each visit.
template <int N>
struct UpdateRows {
  RowGradients gradients;
  const OptimizerStep* constants;
  const int64_t* step;
  const float* rates;  // by visit, for row-wise Adagrad
  const Member* members;
  int member_count;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    const Place<N> place(thread, gradients.table.width);
    const uint32_t row = gradients.RowOf(place.item);
    if (row == gradients.table.count) return;
    Pack<N> weights = gradients.table.Weights<N>(row, place.at);
    const Pack<N> gradient = gradients.Of(row, place);
    OptimizerStep o = *constants;
    if (o.rule == Rule::kRowwiseAdagrad) o.rate = rates[place.item];
    switch (o.rule) {
      case Rule::kSgd:
      case Rule::kRowwiseAdagrad: Apply<Rule::kSgd>(o, row, place.at, gradient, weights); break;
      case Rule::kMomentum: Apply<Rule::kMomentum>(o, row, place.at, gradient, weights); break;
      case Rule::kAdagrad: Apply<Rule::kAdagrad>(o, row, place.at, gradient, weights); break;
      case Rule::kAdam: Apply<Rule::kAdam>(o, row, place.at, gradient, weights); break;
      case Rule::kAdamax: Apply<Rule::kAdamax>(o, row, place.at, gradient, weights); break;
      case Rule::kAdadelta: Apply<Rule::kAdadelta>(o, row, place.at, gradient, weights); break;
      case Rule::kFtrl: Apply<Rule::kFtrl>(o, row, place.at, gradient, weights); break;
    }
    if (gradients.table.bfloat16) {
      Store(gradients.table.halves(row) + place.at, Rounded(row, place.at, weights));
    } else {
      Store(gradients.table.floats(row) + place.at, weights);
    }
  }

  template <Rule rule>
  RECSYS_PORTABLE void Apply(const OptimizerStep& o, int64_t row, int at, Pack<N> gradient, Pack<N>& weights) const {
    const Rows& table = gradients.table;
    const int64_t first = row * table.state_width + at;
    Pack<N> slots[2] = {};
    if constexpr (kSlots<rule> > 0) slots[0] = Load<N>(table.state + first);
    if constexpr (kSlots<rule> > 1) slots[1] = Load<N>(table.state + first + table.width);
    RECSYS_UNROLL
    for (int i = 0; i < N; ++i) {
      float state[2] = {slots[0][i], slots[1][i]};
      ApplyRule<rule>(o, gradient[i], weights[i], state);
      slots[0][i] = state[0];
      slots[1][i] = state[1];
    }
    if constexpr (kSlots<rule> > 0) Store(table.state + first, slots[0]);
    if constexpr (kSlots<rule> > 1) Store(table.state + first + table.width, slots[1]);
  }

  // With the noise that the CPU draws: a function of the table's seed, the step, the key and the column.
  RECSYS_PORTABLE Pack<N, uint16_t> Rounded(uint32_t row, int at, Pack<N> weights) const {
    int low = 0;  // becomes the last table that starts at or before the row
    for (int high = member_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      if (members[middle].first_row <= row) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const Member table = members[low];
    const uint32_t counter = Draw(Draw(~table.seed, *step), table.KeyOf(row)) + at;
    Pack<N, uint16_t> rounded;
    RECSYS_UNROLL
    for (int i = 0; i < N; ++i) {
      uint32_t bits;
      memcpy(&bits, &weights[i], sizeof bits);
      rounded[i] = RandomBfloat16<uint32_t>(bits, counter + i);
    }
    return rounded;
  }
};

}  // namespace recsys::device
