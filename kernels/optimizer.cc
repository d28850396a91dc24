#include "optimizer.h"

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
  return AtValidStep(optimizer, step, rate, scale);
}

}  // namespace recsys
