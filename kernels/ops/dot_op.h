// What the dot interaction's ops share on both processors.
#pragma once

#include "cpu/dense.h"
#include "ops/op.h"

#define RECSYS_DOT_GRADIENT_SIGNATURE  \
  Input("first: float")                \
      .Input("rest: float")            \
      .Input("upstream: float")        \
      .Output("first_gradient: float") \
      .Output("rest_gradient: float")  \
      .SetShapeFn(DotGradientShapes)

namespace recsys {

inline DotInteraction DotInputs(const Call& call) {
  const tf::Tensor& first = call.Input(0, "first", {Call::kAny, Call::kAny});
  const tf::Tensor& rest = call.Input(1, "rest", {first.dim_size(0), Call::kAny});
  return {first.unaligned_flat<float>().data(), rest.unaligned_flat<float>().data(), first.dim_size(0),
          first.dim_size(1), rest.dim_size(1)};
}

inline absl::Status DotGradientShapes(tf::shape_inference::InferenceContext* shapes) {
  for (int i = 0; i < 2; ++i) shapes->set_output(i, shapes->input(i));
  return absl::OkStatus();
}

}  // namespace recsys
