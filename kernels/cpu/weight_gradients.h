// The gradients of layers' kernels, which sum over all rows of a batch.
#pragma once

#include <vector>

#include "cpu/tiles.h"

namespace recsys {

// out = inputsᵀ · of_outputs, row-major.
struct WeightGradient {
  Tiles inputs, of_outputs;
  float* out;
};

void SumOverRows(const std::vector<WeightGradient>& gradients, const Engine& engine);

}  // namespace recsys
