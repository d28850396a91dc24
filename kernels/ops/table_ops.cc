// The ops that create the tables and take a step.
#include "ops/creating_op.h"
#include "ops/tables_op.h"

namespace recsys {
namespace {

using tf::shape_inference::UnknownShape;

struct RouteResource : tf::ResourceBase {
  explicit RouteResource(std::unique_ptr<Route> route) : route(std::move(route)) {}
  std::string DebugString() const override { return "recsys route"; }
  const std::unique_ptr<Route> route;
};

REGISTER_OP("RecsysCreateTables")
    .Output("tables: resource")
    .RECSYS_TABLES_ATTRS
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape);

class CreateTables : public CreatingOp {
 public:
  using CreatingOp::CreatingOp;

  void Run(const Call& call) override {
    TableSet set(Specs(), Lookups(), Attribute<int32_t>("columns"), TablesOptimizer(), ChooseLoops(), call.threads);
    call.OutputResource(0, new TablesResource(std::move(set)));
  }
};
RECSYS_KERNEL("RecsysCreateTables", CreateTables);

REGISTER_OP("RecsysLookup")
    .Input("tables: resource")
    .Input("ids: Key")
    .Input("step: int64")
    .Input("values: Key")
    .Input("weights: weighted * float")
    .Output("vectors: float")
    .Output("route: resource")
    .Attr("Key: {int32, int64}")
    .Attr("weighted: int >= 0")
    .Attr("training: bool")
    .SetShapeFn(UnknownShape);

class LookupVectors : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    const tf::Tensor& ids = call.Input(1, "ids", {Call::kAny, tables.layout().columns});
    const int64_t samples = ids.dim_size(0), step = call.Scalar<int64_t>(2, "step");
    const float* weights = nullptr;
    const tf::Tensor& values = call.Input(3, "values", {Call::kAny});
    if (num_inputs() > 4) weights = call.Input(4, "weights", {samples, ids.dim_size(1)}).flat<float>().data();
    float* vectors = call.Output<float>(0, {samples, tables.layout().width});
    const auto find = [&](auto key) {
      using Key = decltype(key);
      IdBatch<Key> batch{ids.flat<Key>().data(), weights, samples, Attribute<bool>("training"), step};
      batch.values = values.flat<Key>().data();
      batch.value_count = values.NumElements();
      return tables.Find(batch, vectors, call.threads);
    };
    call.OutputResource(1, new RouteResource(ids.dtype() == tf::DT_INT32 ? find(int32_t{}) : find(int64_t{})));
  }
};
RECSYS_KERNEL("RecsysLookup", LookupVectors);

REGISTER_OP("RecsysSortRoute").Input("route: resource").Output("sorted: resource").SetShapeFn(UnknownShape);

class SortRoute : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    call.Resource<RouteResource>(0)->route->Sort(call.threads);
    call.context->set_output(0, call.context->input(0));
  }
};
RECSYS_KERNEL("RecsysSortRoute", SortRoute);

REGISTER_OP("RecsysSquaredNorm")
    .Input("tables: resource")
    .Input("route: resource")
    .Input("gradients: float")
    .Output("squared_norm: double")
    .SetShapeFn(tf::shape_inference::ScalarShape);

class SquaredNorm : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    const auto held = call.Resource<RouteResource>(1);
    *call.Output<double>(0, {}) = tables.SquaredNorm(*held->route, Gradients(call, *held->route), call.threads);
  }
};
RECSYS_KERNEL("RecsysSquaredNorm", SquaredNorm);

REGISTER_OP("RecsysUpdateTables")
    .Input("tables: resource")
    .Input("route: resource")
    .Input("gradients: float")
    .Input("step: int64")
    .Input("rate: float")
    .Input("scale: float")
    .SetShapeFn(tf::shape_inference::NoOutputs);

class UpdateTables : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    const auto held = call.Resource<RouteResource>(1);
    tables.Update(*held->route, Gradients(call, *held->route), call.Scalar<int64_t>(3, "step"),
                  call.Scalar<float>(4, "rate"), call.Scalar<float>(5, "scale"), call.threads);
  }
};
RECSYS_KERNEL("RecsysUpdateTables", UpdateTables);

}  // namespace
}  // namespace recsys
