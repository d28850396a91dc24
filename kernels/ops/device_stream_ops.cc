// The ops around cuda/staging.h and cuda/nccl.h, for recsys/runtime/staging.py and recsys/distribute/nccl.py. Each
// takes a resource, so a graph runs them in the order in which they were traced.
#include "cuda/nccl.h"
#include "cuda/staging.h"
#include "ops/device_op.h"

namespace recsys {
namespace {

using device::Nccl;
using device::Staging;
using tf::shape_inference::InferenceContext;
using tf::shape_inference::ScalarShape;
using tf::shape_inference::UnknownShape;

template <class T>
struct Held : tf::ResourceBase {
  template <class... Arguments>
  explicit Held(const Arguments&... arguments) : value(arguments...) {}
  std::string DebugString() const override { return "recsys streams"; }
  T value;
};

// An op whose first input holds a T.
template <class T>
class OpOn : public Op {
 public:
  using Op::Op;

 protected:
  virtual void Run(const Call& call, const Device& device, T& held) = 0;

 private:
  void Run(const Call& call) final { Run(call, *DeviceOf(call), call.Resource<Held<T>>(0)->value); }
};

// 0 in a build without CUDA.
REGISTER_OP("RecsysToolkitVersion").Output("version: int64").SetShapeFn(ScalarShape);

class ToolkitVersion : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
#ifdef RECSYS_HAS_CUDA
    *call.Output<int64_t>(0, {}) = device::ToolkitVersion();
#else
    *call.Output<int64_t>(0, {}) = 0;
#endif
  }
};
RECSYS_KERNEL("RecsysToolkitVersion", ToolkitVersion);

REGISTER_OP("RecsysDeviceCreateStaging").Output("staging: resource").SetIsStateful().SetShapeFn(ScalarShape);

class CreateStaging : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override { call.OutputResource(0, new Held<Staging>(*DeviceOf(call))); }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceCreateStaging", CreateStaging, .HostMemory("staging"));

REGISTER_OP("RecsysDeviceSend")
    .Input("staging: resource")
    .Input("arrays: Tin")
    .Output("copies: Tout")
    .Attr("Tin: list(type)")
    .Attr("Tout: list(type)")
    .SetShapeFn([](InferenceContext* shapes) {
      if (shapes->num_outputs() + 1 != shapes->num_inputs())
        return absl::InvalidArgumentError("each array has one copy");
      for (int i = 0; i < shapes->num_outputs(); ++i) shapes->set_output(i, shapes->input(i + 1));
      return absl::OkStatus();
    });

class Send : public OpOn<Staging> {
 public:
  using OpOn::OpOn;

  void Run(const Call& call, const Device& device, Staging& staging) override {
    Require(num_outputs() + 1 == num_inputs(), "each array has one copy");
    std::vector<Staging::Array> arrays;
    for (int i = 0; i < num_outputs(); ++i) {
      const tf::Tensor& array = call.context->input(i + 1);
      arrays.push_back({array.data(), OutputData(call, i, array.shape()), array.NumElements(), TypeOf(array.dtype()),
                        TypeOf(output_type(i))});
    }
    staging.Send(device, AllocatorOf(call, /*pinned=*/true), arrays);
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceSend", Send, .HostMemory("staging").HostMemory("arrays"));

REGISTER_OP("RecsysDevicePost")
    .Input("staging: resource")
    .Input("results: float")
    .SetShapeFn(tf::shape_inference::NoOutputs);

class Post : public OpOn<Staging> {
 public:
  using OpOn::OpOn;

  void Run(const Call& call, const Device& device, Staging& staging) override {
    const int64_t count = call.Input(1, "results", {Call::kAny}).dim_size(0);
    staging.Post(device, Data<float>(call, 1, "results", {count}), count);
  }
};
RECSYS_DEVICE_KERNEL("RecsysDevicePost", Post, .HostMemory("staging"));

// The floats come as the bits of int32, the one type that TensorFlow does not then copy to the GPU.
REGISTER_OP("RecsysDeviceFetch")
    .Input("staging: resource")
    .Input("age: int64")
    .Output("results: int32")
    .SetShapeFn(UnknownShape);

class Fetch : public OpOn<Staging> {
 public:
  using OpOn::OpOn;

  void Run(const Call& call, const Device& device, Staging& staging) override {
    const std::vector<float> results = staging.Fetch(device, call.Scalar<int64_t>(1, "age"));
    std::memcpy(call.Output<int32_t>(0, {static_cast<int64_t>(results.size())}), results.data(), 4 * results.size());
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceFetch", Fetch, .HostMemory("staging").HostMemory("age").HostMemory("results"));

REGISTER_OP("RecsysNcclId").Attr("library: string").Output("id: uint8").SetIsStateful().SetShapeFn(UnknownShape);

class NcclId : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const Nccl::Id id = Nccl::NewId(Attribute<std::string>("library"));
    std::copy(id.begin(), id.end(), call.Output<uint8_t>(0, {sizeof id}));
  }
};
RECSYS_DEVICE_KERNEL("RecsysNcclId", NcclId, .HostMemory("id"));

REGISTER_OP("RecsysNcclConnect")
    .Input("id: uint8")
    .Attr("library: string")
    .Attr("rank: int")
    .Attr("size: int")
    .Output("nccl: resource")
    .SetIsStateful()
    .SetShapeFn(ScalarShape);

class NcclConnect : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Nccl::Id id;
    std::copy_n(Data<uint8_t>(call, 0, "id", {sizeof id}), sizeof id, id.begin());
    call.OutputResource(0, new Held<Nccl>(*DeviceOf(call), Attribute<std::string>("library"), id,
                                          Attribute<int32_t>("rank"), Attribute<int32_t>("size")));
  }
};
RECSYS_DEVICE_KERNEL("RecsysNcclConnect", NcclConnect, .HostMemory("id").HostMemory("nccl"));

#define RECSYS_COLLECTIVE_SIGNATURE \
  Input("nccl: resource").Input("x: T").Output("result: T").Attr("T: type").SetShapeFn(UnknownShape)

// With `beside` the result is ready only after RecsysNcclFinish.
REGISTER_OP("RecsysNcclAllReduce").RECSYS_COLLECTIVE_SIGNATURE.Attr("beside: bool = false");

class NcclAllReduce : public OpOn<Nccl> {
 public:
  using OpOn::OpOn;

  void Run(const Call& call, const Device& device, Nccl& nccl) override {
    const tf::Tensor& x = call.context->input(1);
    const auto reduce = Attribute<bool>("beside") ? &Nccl::StartAllReduce : &Nccl::AllReduce;
    (nccl.*reduce)(device, x.data(), OutputData(call, 0, x.shape()), x.NumElements(), NumberOf(x.dtype()));
  }

 private:
  static Nccl::Number NumberOf(tf::DataType type) {
    switch (type) {
      case tf::DT_HALF: return Nccl::Number::kFloat16;
      case tf::DT_FLOAT: return Nccl::Number::kFloat32;
      case tf::DT_DOUBLE: return Nccl::Number::kFloat64;
      case tf::DT_INT64: return Nccl::Number::kInt64;
      default: Refuse("an all-reduce does not take ", tf::DataTypeString(type));
    }
  }
};
RECSYS_DEVICE_KERNEL("RecsysNcclAllReduce", NcclAllReduce, .HostMemory("nccl"));

// It takes what was sent so that this memory is not used again too soon.
REGISTER_OP("RecsysNcclFinish").RECSYS_COLLECTIVE_SIGNATURE.Input("sent: T");

class NcclFinish : public OpOn<Nccl> {
 public:
  using OpOn::OpOn;

  void Run(const Call& call, const Device& device, Nccl& nccl) override {
    nccl.Finish(device);
    call.context->set_output(0, call.context->input(1));
  }
};
RECSYS_DEVICE_KERNEL("RecsysNcclFinish", NcclFinish, .HostMemory("nccl"));

// The ranks' tensors, flat and end to end.
REGISTER_OP("RecsysNcclAllGather").RECSYS_COLLECTIVE_SIGNATURE;

class NcclAllGather : public OpOn<Nccl> {
 public:
  using OpOn::OpOn;

  void Run(const Call& call, const Device& device, Nccl& nccl) override {
    const tf::Tensor& x = call.context->input(1);
    nccl.AllGather(device, x.data(), OutputData(call, 0, {nccl.size() * x.NumElements()}), x.TotalBytes());
  }
};
RECSYS_DEVICE_KERNEL("RecsysNcclAllGather", NcclAllGather, .HostMemory("nccl"));

REGISTER_OP("RecsysNcclAllToAll").RECSYS_COLLECTIVE_SIGNATURE;

class NcclAllToAll : public OpOn<Nccl> {
 public:
  using OpOn::OpOn;

  void Run(const Call& call, const Device& device, Nccl& nccl) override {
    const tf::Tensor& x = call.context->input(1);
    Require(x.NumElements() % nccl.size() == 0, "an all-to-all needs one equal piece for each rank");
    nccl.AllToAll(device, x.data(), OutputData(call, 0, x.shape()), x.TotalBytes() / nccl.size());
  }
};
RECSYS_DEVICE_KERNEL("RecsysNcclAllToAll", NcclAllToAll, .HostMemory("nccl"));

}  // namespace
}  // namespace recsys
