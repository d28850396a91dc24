// The ops around cuda/tables.h. recsys/embedding/on_gpu.py is their only caller.
#include <mutex>

#include "cuda/tables.h"
#include "ops/creating_op.h"
#include "ops/device_op.h"

namespace recsys {
namespace {

using tf::shape_inference::UnknownShape;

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

// Only training has a step. It does not wait for the GPU, so an id outside its table fails a later op.
REGISTER_OP("RecsysDeviceLookup")
    .Input("tables: resource")
    .Input("ids: int64")
    .Input("step: training * int64")
    .Input("weights: weighted * float")
    .Output("vectors: float")
    .Output("route: int64")
    .Attr("weighted: int >= 0")
    .Attr("training: int >= 0")
    .SetShapeFn(UnknownShape);

class DeviceLookup : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const int64_t columns = tables.layout().columns, samples = call.Input(1, "ids", {Call::kAny, columns}).dim_size(0);
    const int64_t* step = Attribute<int32_t>("training") ? Data<int64_t>(call, 2, "step", {}) : nullptr;
    const bool weighted = Attribute<int32_t>("weighted");
    const float* weights = weighted ? Data<float>(call, num_inputs() - 1, "weights", {samples, columns}) : nullptr;
    int64_t* route = call.Output<int64_t>(1, {tables.RouteWords(samples)});
    tables.Find(device, Data<int64_t>(call, 1, "ids", {samples, columns}), weights, samples, step,
                call.Output<float>(0, {samples, tables.layout().width}), route);
    if (!step) tables.CheckIds(device);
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
    tables.Update(device, GradientsFrom(call, 4, tables), StepFrom(call, 1));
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

// Rows of (key, sightings, last step), for up to `count` of a hash table's rows from `first` on, or with `waiting` of
// its places for waiting keys. The key is -1 where there is none.
REGISTER_OP("RecsysDeviceReadHistory").RECSYS_READ_HISTORY_SIGNATURE;

class DeviceReadHistory : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const int64_t table = call.Scalar<int64_t>(1, "table"), first = call.Scalar<int64_t>(2, "first");
    const bool waiting = Attribute<bool>("waiting");
    const int64_t left = tables.EntryCount(table, waiting) - first;
    const int64_t count = std::max<int64_t>(0, std::min(left, call.Scalar<int64_t>(3, "count")));
    int64_t* history = call.Output<int64_t>(0, {count, 3});
    if (count) tables.ReadHistory(device, table, waiting, first, count, history);
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceReadHistory", DeviceReadHistory,
                     .HostMemory("tables").HostMemory("table").HostMemory("first").HostMemory("count"));

REGISTER_OP("RecsysDeviceWriteHistory").RECSYS_WRITE_HISTORY_SIGNATURE;

class DeviceWriteHistory : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const tf::Tensor& history = call.Input(2, "history", {Call::kAny, 3});
    tables.Restore(device, call.Scalar<int64_t>(1, "table"), history.flat<int64_t>().data(), history.dim_size(0));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceWriteHistory", DeviceWriteHistory, .HostMemory("tables").HostMemory("table"));

REGISTER_OP("RecsysDeviceClearTable").RECSYS_ONE_TABLE_INPUTS.SetShapeFn(tf::shape_inference::NoOutputs);

class DeviceClearTable : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    tables.Clear(device, call.Scalar<int64_t>(1, "table"));
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceClearTable", DeviceClearTable, .HostMemory("tables").HostMemory("table"));

// Size, admissions and evictions.
REGISTER_OP("RecsysDeviceTableCounts").RECSYS_ONE_TABLE_INPUTS.Output("counts: int64").SetShapeFn(UnknownShape);

class DeviceTableCounts : public DeviceTablesOp {
 public:
  using DeviceTablesOp::DeviceTablesOp;

  void Run(const Call& call, const Device& device, device::Tables& tables) override {
    const auto counts = tables.Counts(device, call.Scalar<int64_t>(1, "table"));
    int64_t* out = call.Output<int64_t>(0, {3});
    out[0] = counts.size, out[1] = counts.admissions, out[2] = counts.evictions;
  }
};
RECSYS_DEVICE_KERNEL("RecsysDeviceTableCounts", DeviceTableCounts,
                     .HostMemory("tables").HostMemory("table").HostMemory("counts"));

}  // namespace
}  // namespace recsys
