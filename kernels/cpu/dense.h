// The fused work of the dense layers, spread over threads. All matrices are row-major float32.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/loops.h"
#include "cpu/threads.h"

namespace recsys {

// DotTask describes the layout.
struct DotInteraction {
  DotInteraction(const float* first, const float* rest, int64_t samples, int64_t width, int64_t rest_width);

  int64_t result_width() const { return whole.width + whole.count * (whole.count - 1) / 2; }
  void Forward(float* out, const Loops& loops, const Threads& threads) const;
  void Backward(const float* upstream, float* first_gradient, float* rest_gradient, const Loops& loops,
                const Threads& threads) const;

  DotTask whole;
};

// x · kernel + bias for one output, where x is some matrices side by side, which stay where they are.
struct Projection {
  struct Part {
    const float* x;  // [rows, width]
    int width;
  };

  void Forward(float bias, float* out) const;
  // `of_weights` takes the kernel's gradient, and then the bias's.
  void Backward(const float* upstream, const std::vector<float*>& of_parts, float* of_weights) const;

  std::vector<Part> parts;
  int64_t rows;
  const float* kernel;
  const Loops& loops;
  const Threads& threads;
};

struct DenseWeights {
  float* weights;
  const float* gradients;
  float* state[2];  // as many as the optimizer has slots
  int64_t count;
};

void UpdateDenseWeights(const std::vector<DenseWeights>& all, const OptimizerStep& step, const Loops& loops,
                        const Threads& threads);

}  // namespace recsys
