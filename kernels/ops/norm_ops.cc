// The ops around cpu/norm.h. recsys/models/norm.py puts them together, with their gradient.
#include "cpu/norm.h"
#include "ops/op.h"

namespace recsys {
namespace {

using tf::shape_inference::UnchangedShape;

absl::Status TwoRows(tf::shape_inference::InferenceContext* shapes) {
  shapes->set_output(0, shapes->Matrix(2, shapes->Dim(shapes->input(0), 1)));
  return absl::OkStatus();
}

// The inputs of an op whose first one is `x`.
struct Inputs {
  explicit Inputs(const Call& call) : call(call) {
    const tf::Tensor& x = call.Input(0, "x", {Call::kAny, Call::kAny});
    Require(x.dim_size(1) >= 1 && x.dim_size(1) < (1 << 30), "batch norm cannot take ", x.dim_size(1), " columns");
    task.rows = x.dim_size(0);
    task.width = x.dim_size(1);
    task.x = x.flat<float>().data();
  }

  const float* ByRow(int index, const char* name) const { return call.Floats(index, name, {task.rows}); }
  const float* ByColumn(int index, const char* name) const { return call.Floats(index, name, {task.width}); }
  const float* LikeX(int index, const char* name) const { return call.Floats(index, name, {task.rows, task.width}); }

  // The inputs 1 to 3 of both gradient ops. Without a result, `upstream` is already zero where that would be.
  void ReadGradient() {
    if (call.context->input(1).NumElements() > 0) task.result = LikeX(1, "result");
    task.upstream = LikeX(2, "upstream");
    task.mean = ByColumn(3, "mean");
  }

  Norm norm() const { return {task, ProcessLoops(), call.threads}; }

  const Call& call;
  NormTask task{};
};

REGISTER_OP("RecsysNormMoments").Input("x: float").Input("mask: float").Output("sums: double").SetShapeFn(TwoRows);

class NormMoments : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call);
    in.task.mask = in.ByRow(1, "mask");
    in.norm().Moments(call.Output<double>(0, {2, in.task.width}));
  }
};
RECSYS_KERNEL("RecsysNormMoments", NormMoments);

REGISTER_OP("RecsysNorm")
    .Input("x: float")
    .Input("mean: float")
    .Input("factor: float")
    .Input("shift: float")
    .Input("step: int64")
    .Attr("key: int")
    .Attr("first_row: int >= 0")
    .Attr("rate: float")
    .Attr("gain: float")
    .Output("result: float")
    .SetShapeFn(UnchangedShape);

class NormForward : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call);
    in.task.mean = in.ByColumn(1, "mean");
    in.task.factor = in.ByColumn(2, "factor");
    const Dropping dropping{static_cast<uint64_t>(Attribute<int64_t>("key")),
                            static_cast<uint64_t>(call.Scalar<int64_t>(4, "step")), Attribute<int64_t>("first_row"),
                            Attribute<float>("rate"), Attribute<float>("gain")};
    in.norm().Forward(in.ByColumn(3, "shift"), dropping, call.Output<float>(0, {in.task.rows, in.task.width}));
  }
};
RECSYS_KERNEL("RecsysNorm", NormForward);

REGISTER_OP("RecsysNormGradientSums")
    .Input("x: float")
    .Input("result: float")
    .Input("upstream: float")
    .Input("mean: float")
    .Output("sums: float")
    .SetShapeFn(TwoRows);

class NormGradientSums : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call);
    in.ReadGradient();
    in.norm().GradientSums(call.Output<float>(0, {2, in.task.width}));
  }
};
RECSYS_KERNEL("RecsysNormGradientSums", NormGradientSums);

REGISTER_OP("RecsysNormGradient")
    .Input("x: float")
    .Input("result: float")
    .Input("upstream: float")
    .Input("mean: float")
    .Input("mask: float")
    .Input("factor: float")
    .Input("offset: float")
    .Input("slope: float")
    .Output("gradient: float")
    .SetShapeFn(UnchangedShape);

class NormGradient : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call);
    in.ReadGradient();
    in.task.mask = in.ByRow(4, "mask");
    in.task.factor = in.ByColumn(5, "factor");
    const float *offset = in.ByColumn(6, "offset"), *slope = in.ByColumn(7, "slope");
    in.norm().Backward(offset, slope, call.Output<float>(0, {in.task.rows, in.task.width}));
  }
};
RECSYS_KERNEL("RecsysNormGradient", NormGradient);

}  // namespace
}  // namespace recsys
