// The ops around cpu/dense.h. Their gradients are registered in recsys/runtime/kernels.py.
#include <algorithm>

#include "cpu/dense.h"
#include "ops/dot_op.h"
#include "ops/update_dense_op.h"
#include "tensorflow/core/framework/tensor_util.h"

namespace recsys {
namespace {

using tf::shape_inference::UnknownShape;

REGISTER_OP("RecsysInstructionSet").Output("name: string").SetShapeFn(tf::shape_inference::ScalarShape);

class InstructionSet : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override { *call.Output<tf::tstring>(0, {}) = ProcessLoops().name; }
};
RECSYS_KERNEL("RecsysInstructionSet", InstructionSet);

REGISTER_OP("RecsysParallelSeconds")
    .Output("seconds: double")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape);

class ParallelSecondsOp : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override { *call.Output<double>(0, {}) = ParallelSeconds(); }
};
RECSYS_KERNEL("RecsysParallelSeconds", ParallelSecondsOp);

class ProjectionOp : public Op {
 public:
  using Op::Op;

 protected:
  Projection Read(const Call& call) const {
    const int count = Attribute<int32_t>("N");
    const int64_t rows = call.Input(0, "x", {Call::kAny, Call::kAny}).dim_size(0);
    std::vector<Projection::Part> parts;
    int64_t width = 0;
    for (int i = 0; i < count; ++i) {
      const tf::Tensor& x = call.Input(i, "x", {rows, Call::kAny});
      Require((width += x.dim_size(1)) < (1 << 30), "a layer is too wide");
      parts.push_back({x.flat<float>().data(), static_cast<int>(x.dim_size(1))});
    }
    return {parts, rows, call.Floats(count, "the kernel", {width, 1}), ProcessLoops(), call.threads};
  }
};

REGISTER_OP("RecsysProject")
    .Input("parts: N * float")
    .Input("kernel: float")
    .Input("bias: float")
    .Attr("N: int")
    .Output("result: float")
    .SetShapeFn([](tf::shape_inference::InferenceContext* shapes) {
      shapes->set_output(0, shapes->Matrix(shapes->Dim(shapes->input(0), 0), 1));
      return absl::OkStatus();
    });

class Project : public ProjectionOp {
 public:
  using ProjectionOp::ProjectionOp;

  void Run(const Call& call) override {
    const Projection projection = Read(call);
    projection.Forward(*call.Floats(num_inputs() - 1, "the bias", {1}), call.Output<float>(0, {projection.rows, 1}));
  }
};
RECSYS_KERNEL("RecsysProject", Project);

REGISTER_OP("RecsysProjectGradient")
    .Input("parts: N * float")
    .Input("kernel: float")
    .Input("upstream: float")
    .Attr("N: int")
    .Output("of_parts: N * float")
    .Output("of_kernel: float")
    .Output("of_bias: float")
    .SetShapeFn([](tf::shape_inference::InferenceContext* shapes) {
      for (int i = 0; i + 1 < shapes->num_inputs(); ++i) shapes->set_output(i, shapes->input(i));
      shapes->set_output(shapes->num_inputs() - 1, shapes->Vector(1));
      return absl::OkStatus();
    });

class ProjectGradient : public ProjectionOp {
 public:
  using ProjectionOp::ProjectionOp;

  void Run(const Call& call) override {
    const Projection projection = Read(call);
    const int count = projection.parts.size();
    std::vector<float*> of_parts;
    for (int i = 0; i < count; ++i) of_parts.push_back(call.OutputLike(i, i));
    std::vector<float> of_weights(call.context->input(count).NumElements() + 1);
    projection.Backward(call.Floats(count + 1, "upstream", {projection.rows, 1}), of_parts, of_weights.data());
    std::copy(of_weights.begin(), of_weights.end() - 1, call.OutputLike(count, count));
    *call.Output<float>(count + 1, {1}) = of_weights.back();
  }
};
RECSYS_KERNEL("RecsysProjectGradient", ProjectGradient);

REGISTER_OP("RecsysDot").Input("first: float").Input("rest: float").Output("result: float").SetShapeFn(UnknownShape);

class Dot : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const DotInteraction dot = DotInputs(call);
    dot.Forward(call.Output<float>(0, {dot.whole.samples, dot.result_width()}), ProcessLoops(), call.threads);
  }
};
RECSYS_KERNEL("RecsysDot", Dot);

REGISTER_OP("RecsysDotGradient").RECSYS_DOT_GRADIENT_SIGNATURE;

class DotGradient : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const DotInteraction dot = DotInputs(call);
    const int64_t samples = dot.whole.samples, width = dot.whole.width;
    dot.Backward(call.Input(2, "upstream", {samples, dot.result_width()}).flat<float>().data(),
                 call.Output<float>(0, {samples, width}),
                 call.Output<float>(1, {samples, (dot.whole.count - 1) * width}), ProcessLoops(), call.threads);
  }
};
RECSYS_KERNEL("RecsysDotGradient", DotGradient);

REGISTER_OP("RecsysUpdateDense").RECSYS_UPDATE_DENSE_SIGNATURE;

class UpdateDense : public UpdateDenseOp<DenseWeights> {
 public:
  using UpdateDenseOp::UpdateDenseOp;

  tf::Tensor CopyOf(const Call&, const tf::Tensor& tensor) const override { return tf::tensor::DeepCopy(tensor); }

  void Update(const Call& call, const std::vector<DenseWeights>& arrays) const override {
    const OptimizerStep step = AtStep(OptimizerAttributes(), call.Scalar<int64_t>(0, "step"),
                                      call.Scalar<float>(1, "rate"), call.Scalar<float>(2, "scale"));
    UpdateDenseWeights(arrays, step, ProcessLoops(), call.threads);
  }
};
RECSYS_KERNEL("RecsysUpdateDense", UpdateDense);

}  // namespace
}  // namespace recsys
