// One formula per optimizer, as docs/formulas.md states them, for rows and dense weights, on CPUs and GPUs.
// V is any number type with Sqrt, Max and Min, declared before this file is included; `s` is the weight's state.
#pragma once

#include "optimizer.h"

namespace recsys {
namespace {

template <Rule rule>
constexpr int kSlots = rule == Rule::kSgd ? 0 : rule == Rule::kMomentum || rule == Rule::kAdagrad ? 1 : 2;

// Row-wise Adagrad is SGD at this rate.
RECSYS_PORTABLE inline float RowwiseRate(const OptimizerStep& o, float mean_square, float& accumulator) {
  accumulator += mean_square * o.scale * o.scale;
  return o.rate / (__builtin_sqrtf(accumulator) + o.epsilon);
}

template <Rule rule, class V>
RECSYS_PORTABLE __attribute__((always_inline)) inline void ApplyRule(const OptimizerStep& o, V g, V& w, V* s) {
  g *= o.scale;
  if constexpr (rule == Rule::kSgd) {
    w -= o.rate * g;
  } else if constexpr (rule == Rule::kMomentum) {
    s[0] = o.beta1 * s[0] - o.rate * g;
    w += s[0];
  } else if constexpr (rule == Rule::kAdagrad) {
    s[0] += g * g;
    w -= o.rate * g / (Sqrt(s[0]) + o.epsilon);
  } else if constexpr (rule == Rule::kAdam) {
    s[0] += (1 - o.beta1) * (g - s[0]);
    s[1] += (1 - o.beta2) * (g * g - s[1]);
    w -= o.rate * o.correction1 * s[0] / (Sqrt(s[1]) * o.correction2 + o.epsilon);
  } else if constexpr (rule == Rule::kAdamax) {
    s[0] += (1 - o.beta1) * (g - s[0]);
    s[1] = Max(o.beta2 * s[1], Max(g, -g));
    w -= o.rate * o.correction1 * s[0] / (s[1] + o.epsilon);
  } else if constexpr (rule == Rule::kAdadelta) {
    s[0] += (1 - o.beta1) * (g * g - s[0]);
    const V delta = g * (Sqrt(s[1]) + o.epsilon) / (Sqrt(s[0]) + o.epsilon);
    s[1] += (1 - o.beta1) * (delta * delta - s[1]);
    w -= o.rate * delta;
  } else {
    static_assert(rule == Rule::kFtrl);
    const V before = Sqrt(s[0]);
    s[1] = s[1] == 0 ? -(before + o.epsilon) * w : s[1];  // only a first weight can be other than zero here
    s[0] += g * g;
    const V after = Sqrt(s[0]);
    s[1] += o.rate * g - (after - before) * w;
    const V bound = V{} + o.rate * o.l1;
    w = (Min(Max(s[1], -bound), bound) - s[1]) / (after + (o.epsilon + o.rate * o.l2));
  }
}

}  // namespace
}  // namespace recsys
