// One of AutoInt's layers after its projections, spread over threads. For the fields of a row, in each head:
//
//   weights = dropout(softmax(queries · keysᵀ / √(the head's width)))
//   result = relu(layer norm(weights · values + residual)), where the norm covers a field and the ReLU is optional
//
// The gradient computes the weights again, which is quicker than reading them back.
#pragma once

#include "cpu/loops.h"
#include "cpu/threads.h"

namespace recsys {

struct SelfAttention {
  void Forward(float* result) const;
  // `of_norm` is [2, width]: the gradients of the scale and of the shift.
  void Backward(const float* upstream, float* of_projected, float* of_residual, float* of_norm) const;

  SelfAttentionTask whole;
  const Loops& loops;
  const Threads& threads;
};

}  // namespace recsys
