// The optimizers' settings, and what one step derives from them. The arithmetic is in optimizer_rules.h.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>

#include "portable.h"

namespace recsys {

enum class Rule { kSgd, kMomentum, kAdagrad, kRowwiseAdagrad, kAdam, kAdamax, kAdadelta, kFtrl };

struct Optimizer {
  Rule rule = Rule::kSgd;
  float beta1 = 0;  // also SGD's momentum and Adadelta's rho
  float beta2 = 0;
  float epsilon = 0;
  float initial_accumulator = 0;
  float l1 = 0;  // l1 and l2 are FTRL's
  float l2 = 0;
};

struct OptimizerStep : Optimizer {
  float rate;
  float scale;        // multiplies every gradient
  float correction1;  // 1 / (1 - beta1^t)
  float correction2;  // 1 / sqrt(1 - beta2^t)
};

Rule ParseRule(const std::string& name);

// How many floats of state go with `width` weights.
int StateWidth(Rule rule, int width);

// `step` counts updates from 1.
RECSYS_PORTABLE static inline OptimizerStep AtValidStep(const Optimizer& o, int64_t step, float rate, float scale) {
  const double t = step, beta1 = o.beta1, beta2 = o.beta2;
  return {o, rate, scale, static_cast<float>(1 / (1 - pow(beta1, t))), static_cast<float>(1 / sqrt(1 - pow(beta2, t)))};
}

// The same, refusing any other step.
OptimizerStep AtStep(const Optimizer& optimizer, int64_t step, float rate, float scale);

}  // namespace recsys
