// What lies between the dense layers' matrix products: bias and ReLU, the loss, and the optimizer.
#pragma once

#include "cuda/block.h"
#include "cuda/job_list.h"
#include "cuda/update_kernels.h"

namespace recsys::device {

// A thread for each pack of a [rows, width] matrix. `out` may be `x`.
template <int N>
struct AddBias {
  const float *x, *bias;
  int width;
  bool relu;
  float* out;

  RECSYS_PORTABLE void operator()(int64_t thread) const {
    Pack<N> sum = Load<N>(x + thread * N);
    AddScaled(sum, 1, Load<N>(bias + Place<N>(thread, width).at));
    RECSYS_UNROLL
    for (int i = 0; i < N; ++i) sum[i] = relu && sum[i] < 0 ? 0 : sum[i];
    Store(out + thread * N, sum);
  }
};

// The gradient before a ReLU, and its sum over the rows. A block takes a band of rows in a strip of columns, and the
// last of a strip's blocks adds up their sums in order.
template <int N>
struct BiasGradient {
  static constexpr int kThreads = 256, kInFlight = 4;

  struct Shared {
    Pack<N> sums[kThreads];
  };

  const float* upstream;
  const float* result;  // of the ReLU; null if there is none, and then `out` is not written
  uint32_t rows, width;
  LaneGroups groups;  // of the threads that take one row of a strip
  uint32_t bands;
  float* out;           // it may be `upstream`
  float* partial_sums;  // [bands, width]
  uint32_t* counters;   // by strip
  float* sums;

  RECSYS_PORTABLE uint32_t strips() const { return (width / N + groups.lanes() - 1) / groups.lanes(); }

  RECSYS_PORTABLE void operator()(Block<BiasGradient> block) const {
    const uint32_t strip = block.index % strips(), band = block.index / strips();
    const uint32_t begin = uint64_t{rows} * band / bands, end = uint64_t{rows} * (band + 1) / bands;
    SumRows(block, strip, begin, end, upstream, result, partial_sums + int64_t{band} * width);
    if (block.IsLast(counters[strip], bands)) SumRows(block, strip, 0, bands, partial_sums, nullptr, sums);
  }

  RECSYS_PORTABLE void SumRows(Block<BiasGradient> block, uint32_t strip, uint32_t begin, uint32_t end,
                               const float* values, const float* gates, float* totals) const {
    const uint32_t step = kThreads >> groups.shift;
    const auto column = [&](int thread) { return (strip * groups.lanes() + groups.PlaceOf(thread)) * N; };
    block.Each([&](int thread) {
      Pack<N> sum = {};
      for (uint32_t row = begin + groups.GroupOf(thread); row < end && column(thread) < width;
           row += kInFlight * step) {
        const auto at = [&](int k) { return int64_t{row + k * step} * width + column(thread); };
        Pack<N> packs[kInFlight] = {}, open[kInFlight] = {};
        RECSYS_UNROLL
        for (int k = 0; k < kInFlight; ++k) {
          if (row + k * step < end) packs[k] = Load<N>(values + at(k));
          if (row + k * step < end && gates) open[k] = Load<N>(gates + at(k));
        }
        RECSYS_UNROLL
        for (int k = 0; k < kInFlight; ++k) {
          RECSYS_UNROLL
          for (int i = 0; i < N; ++i) packs[k][i] = !gates || open[k][i] > 0 ? packs[k][i] : 0;
          if (row + k * step < end && gates) Store(out + at(k), packs[k]);
          AddScaled(sum, 1, packs[k]);
        }
      }
      block.shared().sums[thread] = sum;
    });
    block.For(groups.lanes(), [&](uint32_t thread) {
      Pack<N> sum = {};
      for (uint32_t i = 0; i < step; ++i) AddScaled(sum, 1, block.shared().sums[(i << groups.shift) + thread]);
      if (column(thread) < width) Store(totals + column(thread), sum);
    });
  }
};

// One block. The loss is the sum of weight × log loss over these rows, divided by the rows of all ranks.
struct LogLoss {
  static constexpr int kThreads = 1024;

  struct Shared {
    double sums[kThreads];
  };

  const float *logits, *labels, *weights, *global_rows;
  uint32_t rows;
  float *loss, *gradients;

  RECSYS_PORTABLE void operator()(Block<LogLoss> block) const {
    double* sums = block.shared().sums;
    block.Each([&](int thread) {
      double sum = 0;
      for (uint32_t i = thread; i < rows; i += kThreads) {
        const float x = logits[i], small = expf(-fabsf(x)), weight = weights[i] / *global_rows;
        const float unlikely = small / (1 + small);  // the lesser of the two probabilities
        sum += weight * ((x >= 0 ? x : 0) - x * labels[i] + log1pf(small));
        gradients[i] = weight * (x >= 0 ? (1 - labels[i]) - unlikely : unlikely - labels[i]);
      }
      sums[thread] = sum;
    });
    for (uint32_t half = kThreads / 2; half > 0; half /= 2)
      block.For(half, [&](uint32_t i) { sums[i] += sums[i + half]; });
    block.Once([&] { *loss = sums[0]; });
  }
};

struct Weights {
  float* values;
  const float* gradients;
  float* state[2];
  int64_t count;
};

// The optimizer's step on several arrays, under a rule that keeps kState floats for each weight.
template <int kState>
struct UpdateWeights {
  static constexpr int kInFlight = 8;
  static constexpr uint32_t kWarpItems = kInFlight * kLanes;

  JobList<Weights> arrays;
  StepRule rule;

  RECSYS_PORTABLE void operator()(Warp warp) const {
    const auto share = arrays.Of(warp);
    const Weights& array = arrays.jobs[share.job];
    const OptimizerStep step = rule.Read<kState>();
    warp.Each([&](int lane) {
      const int64_t first = int64_t{share.nth} * kWarpItems + lane;
      Pack<kInFlight> values = {}, gradients = {}, state[2] = {};
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (const int64_t i = first + k * kLanes; i < array.count) {
          values[k] = array.values[i], gradients[k] = array.gradients[i];
          for (int slot = 0; slot < kState; ++slot) state[slot][k] = array.state[slot][i];
        }
      }
      ApplyToPack<kState>(step, gradients, values, state);
      RECSYS_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (const int64_t i = first + k * kLanes; i < array.count) {
          array.values[i] = values[k];
          for (int slot = 0; slot < kState; ++slot) array.state[slot][i] = state[slot][k];
        }
      }
    });
  }
};

}  // namespace recsys::device
