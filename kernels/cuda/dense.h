// Launches the kernels around the dense layers' products. All pointers are to the device's memory.
#pragma once

#include <vector>

#include "cuda/device.h"

namespace recsys::device {

// Calls body(the rule for kernels, the constant number of floats that it keeps for each weight).
template <class Body>
void WithRule(const Device& device, const Optimizer& optimizer, const StepInputs& step, Body body) {
  const auto prepared =
      device.Allocate<OptimizerStep>(optimizer.rule == Rule::kAdam || optimizer.rule == Rule::kAdamax);
  if (prepared) device.Launch(1, PrepareStep{optimizer, step, prepared.get()});
  const StepRule rule{optimizer, step, prepared.get()};
  switch (optimizer.rule == Rule::kRowwiseAdagrad ? 0 : StateWidth(optimizer.rule, 1)) {
    case 0: return body(rule, std::integral_constant<int, 0>());
    case 1: return body(rule, std::integral_constant<int, 1>());
    default: return body(rule, std::integral_constant<int, 2>());
  }
}

void UpdateDense(const Device& device, const std::vector<Weights>& arrays, const Optimizer& optimizer,
                 const StepInputs& step);

// It chooses each patch's `wide`.
void Copy(const Device& device, std::vector<Patch> patches);

void ApplyBias(const Device& device, const float* x, const float* bias, int64_t rows, int width, bool relu, float* out);

// It keeps its kernel's counters between calls, which must be on one stream.
class BiasBackward {
 public:
  // `result` and `out` are null if there is no ReLU.
  void operator()(const Device& device, const float* upstream, const float* result, int64_t rows, int width, float* out,
                  float* bias_gradient);

 private:
  std::shared_ptr<uint32_t> counters_;
  uint32_t counter_count_ = 0;
};

}  // namespace recsys::device
