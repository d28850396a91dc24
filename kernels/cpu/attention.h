// DIN's attention with one hidden layer, spread over threads. For the events k of a row whose candidate is q:
//
//   x = k · (kernels[0] + diag(q) · kernels[1]) + base
//   weight = Σ (σ((x − mean) · inverse) · (c·x + d) + a·x) + bias, over the hidden units
//   result = Σ weight · k, over the events whose mask is not 0
//
// Dice and a plain sigmoid are both such a curve. Dice's statistics must be summed over the ranks, so each direction
// is two passes with an all-reduce between them. recsys/models/attention.py puts them together.
#pragma once

#include "cpu/loops.h"
#include "cpu/threads.h"

namespace recsys {

struct Attention {
  // `sums` is [2, hidden]: Σx and Σx² over the events. x stays unwritten before a row's first event.
  void Inputs(const float* base, float* x, double* sums) const;
  void Forward(float bias, float* weights, float* result) const;
  // The gradients of the weights and of the curve.
  void GradientSums(float* of_weights, float* of_curve) const;
  // Each event's x also gets offset + slope · (x − mean), which is what reaches it through the statistics.
  void Backward(AttentionGradients gradients) const;

  AttentionTask whole;
  const Loops& loops;
  const Threads& threads;
};

}  // namespace recsys
