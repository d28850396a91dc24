// The ops around cuda/. On a GPU they queue kernels on TensorFlow's stream, and on a CPU they run the emulator, so that
// the tests cover this file too. recsys/embedding/on_gpu.py and recsys/models/dot.py call them.
//
// No tensor here is int32, which TensorFlow would keep in the host's memory between ops.
#include <mutex>

#include "cpu/dense.h"
#include "cuda/dot.h"
#include "cuda/tables.h"
#include "ops/dot_op.h"
#include "ops/creating_op.h"

#ifdef RECSYS_HAS_CUDA
#include "xla/stream_executor/stream.h"

// The last argument names the inputs and outputs that stay in the host's memory.
#define RECSYS_DEVICE_KERNEL(name, Class, ...) \
  RECSYS_KERNEL(name, Class);                  \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tensorflow::DEVICE_GPU) __VA_ARGS__, Class)
#else
#define RECSYS_DEVICE_KERNEL(name, Class, ...) RECSYS_KERNEL(name, Class)
#endif

namespace recsys {
namespace {

using device::Device;
using tf::shape_inference::UnknownShape;

// TensorFlow makes the GPU's context current around each op. Its allocator hands freed memory only to later work on
// the same stream, so a buffer may be dropped while its kernels are still queued.
std::unique_ptr<Device> DeviceOf(const Call& call) {
  tf::OpKernelContext* context = call.context;
  const device::Allocator allocate = [context](size_t bytes) {
    const auto tensor = std::make_shared<tf::Tensor>();
    Check(context->allocate_temp(tf::DT_UINT8, tf::TensorShape({static_cast<int64_t>(bytes)}), tensor.get()));
    return std::shared_ptr<void>(tensor, tensor->data());
  };
#ifdef RECSYS_HAS_CUDA
  if (context->device()->attributes().device_type() == tf::DEVICE_GPU) {
    const tf::DeviceContext* own = context->op_device_context();
    Require(own && own->stream(), "TensorFlow gave this op no stream");
    return device::Gpu(own->stream()->platform_specific_handle().stream, allocate);
  }
#endif
  return device::Emulator(allocate);
}

// The address of an input's values, which the host must not read.
template <class T>
const T* Data(const Call& call, int index, const char* name, std::initializer_list<int64_t> shape) {
  return call.Input(index, name, shape).unaligned_flat<T>().data();
}

struct DeviceTablesResource : tf::ResourceBase {
  explicit DeviceTablesResource(device::Tables tables) : tables(std::move(tables)) {}
  std::string DebugString() const override { return "recsys tables on a device"; }
  device::Tables tables;
  std::mutex mutex;
};

// An op whose first input is the tables.
class DeviceTablesOp : public Op {
 public:
  using Op::Op;

 protected:
  virtual void Run(const Call& call, const Device& device, device::Tables& tables) = 0;

  // The last inputs: the vectors' gradients with the outputs of RecsysDeviceReduce, or else totals alone.
  device::Gradients GradientsFrom(const Call& call, int first, const device::Tables& tables) const {
    if (num_inputs() == first + 1) {
      return {0, nullptr, nullptr, nullptr, Data<float>(call, first, "totals", {tables.TotalFloats()})};
    }
    const int64_t width = tables.layout().width;
    const int64_t samples = call.Input(first, "gradients", {Call::kAny, width}).dim_size(0);
    Require(num_inputs() == first + 3, "gradients come with one sorted route and its partial sums, or as totals");
    return {samples, Data<float>(call, first, "gradients", {samples, width}),
            Data<int64_t>(call, first + 1, "sorted", {tables.RouteWords(samples)}),
            Data<float>(call, first + 2, "partials", {tables.PartialFloats(samples)})};
  }

 private:
  void Run(const Call& call) final {
    const auto resource = call.Resource<DeviceTablesResource>(0);
    const std::lock_guard lock(resource->mutex);
    Run(call, *DeviceOf(call), resource->tables);
  }
};

#define RECSYS_GRADIENTS_INPUTS \
  Input("gradients: float").Input("sorted: runs * int64").Input("partials: runs * float").Attr("runs: int >= 0")

REGISTER_OP("RecsysDeviceCreateTables")
    .Output("tables: resource")
    .RECSYS_TABLES_ATTRS
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape);

class DeviceCreateTables : public CreatingOp {
 public:
  using CreatingOp::CreatingOp;

  void Run(const Call& call) override {
    device::Tables tables(*DeviceOf(call), Specs(), Lookups(), Attribute<int32_t>("columns"), TablesOptimizer());
    call.OutputResource(0, new DeviceTablesResource(std::move(tables)));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceCreateTables", DeviceCreateTables, .HostMemory("tables"));

// With `wait` an id outside its table fails this op, and otherwise a later one.
REGISTER_OP("RecsysDeviceLookup")
    .Input("tables: resource")
    .Input("ids: int64")
    .Input("weights: weighted * float")
    .Output("vectors: float")
    .Output("route: int64")
    .Attr("weighted: int >= 0")
    .Attr("wait: bool")
    .SetShapeFn(UnknownShape);

class DeviceLookup : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const int64_t columns = tables.layout().columns, samples = call.Input(1, "ids", {Call::kAny, columns}).dim_size(0);
    const float* weights = num_inputs() > 2 ? Data<float>(call, 2, "weights", {samples, columns}) : nullptr;
    int64_t* route = call.Output<int64_t>(1, {tables.RouteWords(samples)});
    tables.Find(device, Data<int64_t>(call, 1, "ids", {samples, columns}), weights, samples,
                call.Output<float>(0, {samples, tables.layout().width}), route);
    if (Attribute<bool>("wait")) tables.CheckIds(device);
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceLookup", DeviceLookup, .HostMemory("tables"));

REGISTER_OP("RecsysDeviceReduce")
    .Input("tables: resource")
    .Input("route: int64")
    .Input("gradients: float")
    .Output("sorted: int64")
    .Output("partials: float")
    .SetShapeFn(UnknownShape);

class DeviceReduce : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const int64_t width = tables.layout().width, samples = call.Input(2, "gradients", {Call::kAny, width}).dim_size(0);
    const int64_t words = tables.RouteWords(samples);
    tables.Reduce(device, Data<int64_t>(call, 1, "the route of these gradients", {words}), samples,
                  Data<float>(call, 2, "gradients", {samples, width}), call.Output<int64_t>(0, {words}),
                  call.Output<float>(1, {tables.PartialFloats(samples)}));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceReduce", DeviceReduce, .HostMemory("tables"));

REGISTER_OP("RecsysDeviceTotal")
    .Input("tables: resource")
    .RECSYS_GRADIENTS_INPUTS.Output("totals: float")
    .SetShapeFn(UnknownShape);

class DeviceTotal : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    Require(num_inputs() > 2, "these gradients are totals already");
    tables.Total(device, GradientsFrom(call, 1, tables), call.Output<float>(0, {tables.TotalFloats()}));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceTotal", DeviceTotal, .HostMemory("tables"));

REGISTER_OP("RecsysDeviceSquaredNorm")
    .Input("tables: resource")
    .RECSYS_GRADIENTS_INPUTS.Output("squared_norm: double")
    .SetShapeFn(tf::shape_inference::ScalarShape);

class DeviceSquaredNorm : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    tables.SquaredNorm(device, GradientsFrom(call, 1, tables), call.Output<double>(0, {}));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceSquaredNorm", DeviceSquaredNorm, .HostMemory("tables"));

REGISTER_OP("RecsysDeviceUpdate")
    .Input("tables: resource")
    .Input("step: int64")
    .Input("rate: float")
    .Input("scale: float")
    .RECSYS_GRADIENTS_INPUTS.SetShapeFn(tf::shape_inference::NoOutputs);

class DeviceUpdate : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const device::StepInputs step{Data<int64_t>(call, 1, "step", {}), Data<float>(call, 2, "rate", {}),
                                  Data<float>(call, 3, "scale", {})};
    tables.Update(device, GradientsFrom(call, 4, tables), step);
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceUpdate", DeviceUpdate, .HostMemory("tables"));

REGISTER_OP("RecsysDeviceReadRows")
    .Input("tables: resource")
    .Input("table: int64")
    .Input("first: int64")
    .Input("count: int64")
    .Output("weights: float")
    .Output("state: float")
    .Attr("with_state: bool")
    .SetShapeFn(UnknownShape);

class DeviceReadRows : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const int64_t table = call.Scalar<int64_t>(1, "table"), count = call.Scalar<int64_t>(3, "count");
    const int state_width = Attribute<bool>("with_state") ? tables.state_width(table) : 0;
    float* state = call.Output<float>(1, {count, state_width});
    tables.Read(device, table, call.Scalar<int64_t>(2, "first"), count,
                call.Output<float>(0, {count, tables.spec(table).width}), state_width ? state : nullptr);
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceReadRows", DeviceReadRows,
                     .HostMemory("tables").HostMemory("table").HostMemory("first").HostMemory("count"));

REGISTER_OP("RecsysDeviceWriteRows").RECSYS_WRITE_ROWS_SIGNATURE;

class DeviceWriteRows : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const int64_t table = call.Scalar<int64_t>(1, "table"), count = call.Input(2, "keys", {Call::kAny}).dim_size(0);
    const float* state = num_inputs() > 4 ? Data<float>(call, 4, "state", {count, tables.state_width(table)}) : nullptr;
    tables.Write(device, table, Data<int64_t>(call, 2, "keys", {count}), count,
                 Data<float>(call, 3, "weights", {count, tables.spec(table).width}), state);
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceWriteRows", DeviceWriteRows, .HostMemory("tables").HostMemory("table"));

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

}  // namespace
}  // namespace recsys
