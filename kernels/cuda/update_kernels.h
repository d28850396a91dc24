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

// One thread, for the rules that correct a bias: the powers in double would slow every thread of the update.
struct PrepareStep {
  Optimizer optimizer;
  StepInputs inputs;
  OptimizerStep* out;

  RECSYS_PORTABLE void operator()(int64_t) const {
    *out = AtValidStep(optimizer, *inputs.step, *inputs.rate, *inputs.scale);
  }
};

struct StepRule {
  Optimizer optimizer;
  StepInputs inputs;
  const OptimizerStep* prepared;  // or null

  template <int kState>
  RECSYS_PORTABLE OptimizerStep Read() const {
    OptimizerStep o{optimizer, *inputs.rate, *inputs.scale, 0, 0};
    if (kState == 2 && prepared) o.correction1 = prepared->correction1, o.correction2 = prepared->correction2;
    return o;
  }
};

template <Rule rule, int N>
RECSYS_PORTABLE inline void ApplyIf(const OptimizerStep& o, const Pack<N>& gradient, Pack<N>& weights, Pack<N>* state) {
  if (rule != Rule::kSgd && o.rule != rule) return;
  RECSYS_UNROLL
  for (int i = 0; i < N; ++i) {
    float own[2] = {state[0][i], state[1][i]};
    ApplyRule<rule>(o, gradient[i], weights[i], own);
    state[0][i] = own[0], state[1][i] = own[1];
  }
}

// Applies the step's rule, which keeps kState floats for each weight.
template <int kState, int N>
RECSYS_PORTABLE inline void ApplyToPack(const OptimizerStep& o, const Pack<N>& gradient, Pack<N>& weights,
                                        Pack<N>* state) {
  if constexpr (kState == 0) {
    ApplyIf<Rule::kSgd>(o, gradient, weights, state);
  } else if constexpr (kState == 1) {
    ApplyIf<Rule::kMomentum>(o, gradient, weights, state);
    ApplyIf<Rule::kAdagrad>(o, gradient, weights, state);
  } else {
    ApplyIf<Rule::kAdam>(o, gradient, weights, state);
    ApplyIf<Rule::kAdamax>(o, gradient, weights, state);
    ApplyIf<Rule::kAdadelta>(o, gradient, weights, state);
    ApplyIf<Rule::kFtrl>(o, gradient, weights, state);
  }
}

// Each group of lanes updates one row at a time, under a rule that keeps kState floats for each weight.
template <int N, int kState>
struct UpdateRows {
  RowGradients gradients;
  StepRule rule;
  const Member* members;
  int member_count;
  const int64_t* keys;  // by row in hash tables, or null

  RECSYS_PORTABLE void operator()(Warp warp) const {
    gradients.ForRuns(warp, [&](const PerLane<Run>& runs) {
      PerLane<float> rates;
      for (int left = 0; left < gradients.table.width; left += gradients.groups.lanes() * N) {
        Update(warp, runs, left, rates);
      }
    });
  }

  // A lane's pack of a row.
  struct Packs {
    Pack<N> floats;
    Pack<N, uint16_t> halves;
    Pack<N> state[2], gradient;
    float accumulator;
  };

  // As many packs as a group has lanes, from column `left` on.
  RECSYS_PORTABLE void Update(Warp warp, const PerLane<Run>& runs, int left, PerLane<float>& rates) const {
    const Rows& table = gradients.table;
    const bool rowwise = kState == 0 && rule.optimizer.rule == Rule::kRowwiseAdagrad;
    const auto column = [&](int lane) { return left + gradients.groups.PlaceOf(lane) * N; };
    const auto has_work = [&](int lane) { return runs[lane].row != table.count && column(lane) < table.width; };
    const OptimizerStep o = rule.Read<kState>();

    PerLane<Packs> packs = {};
    warp.Each([&](int lane) {
      if (!has_work(lane)) return;
      const uint32_t row = runs[lane].row;
      const int at = column(lane);
      Packs& own = packs[lane];
      if (table.bfloat16) {
        own.halves = Load<N>(table.weights_of<uint16_t>(row) + at);
      } else {
        own.floats = Load<N>(table.weights_of<float>(row) + at);
      }
      RECSYS_UNROLL
      for (int k = 0; k < kState; ++k) own.state[k] = Load<N>(table.state_of(row) + k * table.width + at);
      if (rowwise) own.accumulator = *table.state_of(row);
      own.gradient = gradients.Of<N>(runs[lane], at);
    });
    if (rowwise && left == 0) {
      PerLane<float> squares;
      warp.Each([&](int lane) {
        const float later = gradients.Squares<N>(runs[lane], column(lane) + gradients.groups.lanes() * N);
        squares[lane] = Dot(packs[lane].gradient, packs[lane].gradient, later);
      });
      warp.Sum(squares, gradients.groups.lanes());
      warp.Each([&](int lane) {
        if (!has_work(lane)) return;
        rates[lane] = RowwiseRate(o, squares[lane] / table.width, packs[lane].accumulator);
        if (column(lane) == 0) *table.state_of(runs[lane].row) = packs[lane].accumulator;
      });
    }
    warp.Each([&](int lane) {
      if (!has_work(lane)) return;
      OptimizerStep own = o;
      if (rowwise) own.rate = rates[lane];
      Finish(own, runs[lane].row, column(lane), packs[lane]);
    });
  }

  RECSYS_PORTABLE void Finish(const OptimizerStep& o, uint32_t row, int at, Packs& packs) const {
    const Rows& table = gradients.table;
    if (table.bfloat16) packs.floats = Widen(packs.halves);
    ApplyToPack<kState>(o, packs.gradient, packs.floats, packs.state);
    RECSYS_UNROLL
    for (int k = 0; k < kState; ++k) Store(table.state_of(row) + k * table.width + at, packs.state[k]);
    if (table.bfloat16) {
      Store(table.weights_of<uint16_t>(row) + at, Rounded(row, at, packs.floats));
    } else {
      Store(table.weights_of<float>(row) + at, packs.floats);
    }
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
    const uint32_t counter = Draw(Draw(~table.seed, *rule.inputs.step), keys ? keys[row] : table.KeyOf(row)) + at;
    Pack<N, uint16_t> rounded;
    RECSYS_UNROLL
    for (int i = 0; i < N; ++i) {
      uint32_t bits;
      memcpy(&bits, &weights[i], sizeof bits);
      rounded[i] = RandomBfloat16<uint32_t>(bits, counter + i);
    }
    return rounded;
  }

  static constexpr int kResident = 32;
};

}  // namespace recsys::device
