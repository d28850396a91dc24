// The ops around cpu/dense.h. Their gradients are registered in recsys/runtime/kernels.py.
#include <algorithm>

#include "cpu/dense.h"
#include "ops/dot_op.h"
#include "ops/op.h"
#include "tensorflow/core/framework/resource_var.h"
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

// Updates N variables in place. `state` holds the first variable's slots, then the second's, and so on.
REGISTER_OP("RecsysUpdateDense")
    .Input("step: int64")
    .Input("rate: float")
    .Input("scale: float")
    .Input("gradients: N * float")
    .Input("weights: N * resource")
    .Input("state: M * resource")
    .Attr("N: int")
    .Attr("M: int >= 0")
    .RECSYS_OPTIMIZER_ATTRS.SetShapeFn(tf::shape_inference::NoOutputs);

class UpdateDense : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const OptimizerStep step = AtStep(OptimizerAttributes(), call.Scalar<int64_t>(0, "step"),
                                      call.Scalar<float>(1, "rate"), call.Scalar<float>(2, "scale"));
    const int count = Attribute<int32_t>("N"), slots = StateWidth(step.rule, 1);
    Require(Attribute<int32_t>("M") == count * slots, "this optimizer needs ", slots, " state variables per weight");
    std::vector<tf::core::RefCountPtr<tf::Var>> variables;
    for (int i = 3 + count; i < num_inputs(); ++i) variables.push_back(call.Resource<tf::Var>(i));
    const std::vector<tf::mutex_lock> locks = LockAll(variables);

    std::vector<DenseWeights> all;
    for (int i = 0; i < count; ++i) {
      const tf::Tensor& gradients = call.context->input(3 + i);
      all.push_back({Writable(*variables[i], gradients), gradients.flat<float>().data(), {}, gradients.NumElements()});
      for (int slot = 0; slot < slots; ++slot) {
        all.back().state[slot] = Writable(*variables[count + i * slots + slot], gradients);
      }
    }
    UpdateDenseWeights(all, step, ProcessLoops(), call.threads);
  }

 private:
  // In the order of their addresses, as TensorFlow's own optimizers do, so that two updates cannot deadlock.
  static std::vector<tf::mutex_lock> LockAll(const std::vector<tf::core::RefCountPtr<tf::Var>>& variables) {
    std::vector<tf::mutex*> mutexes;
    for (const auto& variable : variables) mutexes.push_back(variable->mu());
    std::sort(mutexes.begin(), mutexes.end());
    Require(std::adjacent_find(mutexes.begin(), mutexes.end()) == mutexes.end(), "a variable is given twice");
    std::vector<tf::mutex_lock> locks;
    for (tf::mutex* mutex : mutexes) locks.emplace_back(*mutex);
    return locks;
  }

  // An earlier read may share the variable's buffer, and must not see it change.
  static float* Writable(tf::Var& variable, const tf::Tensor& gradients) {
    tf::Tensor& tensor = *variable.tensor();
    Require(variable.is_initialized && tensor.dtype() == tf::DT_FLOAT, "variables must be initialised and float32");
    Require(tensor.shape() == gradients.shape(), "a variable and its gradient differ in shape");
    if (!tensor.RefCountIsOne()) tensor = tf::tensor::DeepCopy(tensor);
    return tensor.flat<float>().data();
  }
};
RECSYS_KERNEL("RecsysUpdateDense", UpdateDense);

}  // namespace
}  // namespace recsys
