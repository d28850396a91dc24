// The ops around cuda/dense.h and cuda/dot.h. Their gradients are registered in recsys/runtime/kernels.py.
#include <mutex>

#include "cuda/dense.h"
#include "cuda/dot.h"
#include "ops/device_op.h"
#include "ops/dot_op.h"
#include "ops/update_dense_op.h"

namespace recsys {
namespace {

using tf::shape_inference::InferenceContext;
using tf::shape_inference::UnknownShape;

// The input's own memory, if nothing else will read it.
float* OutputOver(const Call& call, int input) {
  tf::Tensor* tensor;
  Check(call.context->forward_input_or_allocate_output({input}, 0, call.context->input(input).shape(), &tensor));
  return tensor->unaligned_flat<float>().data();
}

REGISTER_OP("RecsysDeviceDot")
    .Input("first: float")
    .Input("rest: float")
    .Output("result: float")
    .SetShapeFn(UnknownShape);

class DeviceDot : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const DotInteraction dot = DotInputs(call);
    device::Interact(*DeviceOf(call), dot.whole, call.Output<float>(0, {dot.whole.samples, dot.result_width()}));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceDot", DeviceDot);

REGISTER_OP("RecsysDeviceDotGradient").RECSYS_DOT_GRADIENT_SIGNATURE;

class DeviceDotGradient : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const DotInteraction dot = DotInputs(call);
    const int64_t samples = dot.whole.samples, width = dot.whole.width;
    const float* upstream = Data<float>(call, 2, "upstream", {samples, dot.result_width()});
    device::InteractBackward(*DeviceOf(call), dot.whole, upstream, call.Output<float>(0, {samples, width}),
                             call.Output<float>(1, {samples, (dot.whole.count - 1) * width}));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceDotGradient", DeviceDotGradient);

REGISTER_OP("RecsysDeviceBias")
    .Input("x: float")
    .Input("bias: float")
    .Attr("relu: bool")
    .Output("result: float")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

class DeviceBias : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const tf::Tensor& x = call.Input(0, "x", {Call::kAny, Call::kAny});
    device::ApplyBias(*DeviceOf(call), x.unaligned_flat<float>().data(), Data<float>(call, 1, "bias", {x.dim_size(1)}),
                      x.dim_size(0), x.dim_size(1), Attribute<bool>("relu"), OutputOver(call, 0));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceBias", DeviceBias);

// `result` is that of the ReLU, if there is one.
REGISTER_OP("RecsysDeviceBiasGradient")
    .Input("upstream: float")
    .Input("result: relu * float")
    .Attr("relu: int >= 0")
    .Output("of_x: float")
    .Output("of_bias: float")
    .SetShapeFn([](InferenceContext* shapes) {
      shapes->set_output(0, shapes->input(0));
      shapes->set_output(1, shapes->Vector(shapes->Dim(shapes->input(0), 1)));
      return absl::OkStatus();
    });

class DeviceBiasGradient : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const tf::Tensor& upstream = call.Input(0, "upstream", {Call::kAny, Call::kAny});
    const int64_t rows = upstream.dim_size(0), width = upstream.dim_size(1);
    const float* result = num_inputs() > 1 ? Data<float>(call, 1, "result", {rows, width}) : nullptr;
    float* out = num_inputs() > 1 ? OutputOver(call, 0) : nullptr;
    if (num_inputs() == 1) call.context->set_output(0, upstream);
    const std::lock_guard lock(mutex_);
    backward_(*DeviceOf(call), upstream.unaligned_flat<float>().data(), result, rows, width, out,
              call.Output<float>(1, {width}));
  }

 private:
  std::mutex mutex_;
  device::BiasBackward backward_;
};
RECSYS_DEVICE_KERNEL("RecsysDeviceBiasGradient", DeviceBiasGradient);

REGISTER_OP("RecsysDeviceLogLoss")
    .Input("logits: float")
    .Input("labels: float")
    .Input("weights: float")
    .Input("global_rows: float")
    .Output("loss: float")
    .Output("of_logits: float")
    .SetShapeFn([](InferenceContext* shapes) {
      shapes->set_output(0, shapes->Scalar());
      shapes->set_output(1, shapes->input(0));
      return absl::OkStatus();
    });

class DeviceLogLoss : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const int64_t rows = call.Input(0, "logits", {Call::kAny}).dim_size(0);
    Require(rows <= INT32_MAX, "a loss takes at most ", INT32_MAX, " rows");
    const auto by_row = [&](int index, const char* name) { return Data<float>(call, index, name, {rows}); };
    DeviceOf(call)->Launch(1, device::LogLoss{by_row(0, "logits"), by_row(1, "labels"), by_row(2, "weights"),
                                              Data<float>(call, 3, "global_rows", {}), static_cast<uint32_t>(rows),
                                              call.Output<float>(0, {}), call.Output<float>(1, {rows})});
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceLogLoss", DeviceLogLoss);

REGISTER_OP("RecsysDeviceUpdateDense").RECSYS_UPDATE_DENSE_SIGNATURE;

class DeviceUpdateDense : public UpdateDenseOp<device::Weights> {
 public:
  using UpdateDenseOp::UpdateDenseOp;

  tf::Tensor CopyOf(const Call& call, const tf::Tensor& tensor) const override {
    tf::Tensor copy;
    Check(call.context->allocate_temp(tensor.dtype(), tensor.shape(), &copy));
    DeviceOf(call)->Copy(copy.data(), tensor.data(), tensor.TotalBytes());
    return copy;
  }

  void Update(const Call& call, const std::vector<device::Weights>& arrays) const override {
    device::UpdateDense(*DeviceOf(call), arrays, OptimizerAttributes(), StepFrom(call, 0));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceUpdateDense", DeviceUpdateDense, .HostMemory("weights").HostMemory("state"));

// Each nine numbers of `patches` are a rectangle: its input (or -1 for zeros), first place and stride there; the same
// for its output; its rows, its width and its terms. Together they must fill the outputs.
REGISTER_OP("RecsysDeviceCopy")
    .Input("inputs: Tin")
    .Output("outputs: Tout")
    .Attr("Tin: list(type)")
    .Attr("Tout: list(type)")
    .Attr("shapes: list(shape)")
    .Attr("patches: list(int)")
    .SetShapeFn(tf::shape_inference::ExplicitShapes);

class DeviceCopy : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const auto shapes = Attribute<std::vector<tf::TensorShape>>("shapes");
    const auto numbers = Attribute<std::vector<int64_t>>("patches");
    Require(static_cast<int>(shapes.size()) == num_outputs() && numbers.size() % 9 == 0, "the patches are malformed");
    std::vector<const tf::Tensor*> inputs, outputs;
    for (int i = 0; i < num_inputs(); ++i) inputs.push_back(&call.context->input(i));
    for (int i = 0; i < num_outputs(); ++i) {
      OutputData(call, i, shapes[i]);
      outputs.push_back(call.context->mutable_output(i));
    }
    std::vector<device::Patch> patches;
    for (const int64_t* n = numbers.data(); n != numbers.data() + numbers.size(); n += 9) {
      Require(std::all_of(n + 1, n + 9, [](int64_t one) { return one >= 0 && one <= INT32_MAX; }),
              "a patch's numbers must be in [0, ", INT32_MAX, "]");
      const auto at = [&](int i) { return static_cast<uint32_t>(n[i]); };
      if (at(6) == 0 || at(7) == 0) continue;
      const auto [to, to_type] = Corner(outputs, n + 3, n[6], n[7]);
      const auto [from, from_type] = n[0] < 0 ? Start{nullptr, to_type} : Corner(inputs, n, n[6] * n[8], n[7]);
      patches.push_back({from, to, at(6), at(7), at(2), at(5), at(8), from_type, to_type, false});
    }
    device::Copy(*DeviceOf(call), std::move(patches));
  }

 private:
  using Start = std::pair<char*, device::Type>;

  static Start Corner(const std::vector<const tf::Tensor*>& tensors, const int64_t* place, int64_t rows,
                      int64_t width) {
    Require(static_cast<size_t>(place[0]) < tensors.size() && rows <= INT32_MAX &&
                place[1] + (rows - 1) * place[2] + width <= tensors[place[0]]->NumElements(),
            "a patch lies outside its tensor");
    const device::Type type = TypeOf(tensors[place[0]]->dtype());
    return {static_cast<char*>(tensors[place[0]]->data()) + place[1] * device::SizeOf(type), type};
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceCopy", DeviceCopy);

}  // namespace
}  // namespace recsys
