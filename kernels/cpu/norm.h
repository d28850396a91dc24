// Batch norm with the ReLU and dropout after it, spread over threads. The statistics must be summed over the ranks, so
// each direction is two passes with an all-reduce between them. recsys/models/norm.py has the formulas.
#pragma once

#include "cpu/loops.h"
#include "cpu/threads.h"

namespace recsys {

// The task of `count` rows of `whole`, from `first` on.
NormTask SomeRows(NormTask whole, int64_t first, int64_t count);

struct Norm {
  // [2, width]: Σx and Σx² over the rows whose mask is not 0.
  void Moments(double* out) const;
  // dropout(relu((x − mean) · factor + shift))
  void Forward(const float* shift, Dropping dropping, float* out) const;
  // [2, width]: Σg and Σg·(x − mean), where g is `upstream` if `result` is above 0, and else 0.
  void GradientSums(float* out) const;
  // factor · (g − mask · (offset + slope · (x − mean)))
  void Backward(const float* offset, const float* slope, float* out) const;

  NormTask whole;
  const Loops& loops;
  const Threads& threads;
};

}  // namespace recsys
