#include "optimizer.h"

#include <cmath>

#include "checks.h"

namespace recsys {

Rule ParseRule(const std::string& name) {
  return Parse<Rule>("optimizer", name,
                     {"sgd", "momentum", "adagrad", "rowwise_adagrad", "adam", "adamax", "adadelta", "ftrl"});
}

int StateWidth(Rule rule, int width) {
  switch (rule) {
    case Rule::kSgd: return 0;
    case Rule::kRowwiseAdagrad: return 1;
    case Rule::kMomentum:
    case Rule::kAdagrad: return width;
    default: return 2 * width;
  }
}

OptimizerStep AtStep(const Optimizer& optimizer, int64_t step, float rate, float scale) {
  Require(step >= 1, "steps count from 1, got ", step);
  const auto remaining = [step](double beta) { return 1 - std::pow(beta, static_cast<double>(step)); };
  return {optimizer, rate, scale, static_cast<float>(1 / remaining(optimizer.beta1)),
          static_cast<float>(1 / std::sqrt(remaining(optimizer.beta2)))};
}

}  // namespace recsys
