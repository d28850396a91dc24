// The ops that create the tables and take a step.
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
    .Attr("names: list(string)")
    .Attr("rows: list(int)")  // -1 for a hash table
    .Attr("widths: list(int)")
    .Attr("initializers: list(string)")
    .Attr("scales: list(float)")
    .Attr("seeds: list(int)")
    .Attr("dtypes: list(string)")
    .Attr("trainable: list(bool)")
    .Attr("capacities: list(int)")
    .Attr("admit_after: list(int)")
    .Attr("evictions: list(string)")
    .Attr("partitions: list(int)")
    .Attr("part: list(int)")
    .Attr("parts: list(int)")
    .Attr("features: list(string)")
    .Attr("lookup_tables: list(int)")
    .Attr("first_columns: list(int)")
    .Attr("lengths: list(int)")
    .Attr("poolings: list(string)")
    .Attr("columns: int")
    .RECSYS_OPTIMIZER_ATTRS.Attr("every_row: bool")
    .Attr("table_l2: float")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape);

class CreateTables : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    const TableOptimizer optimizer{OptimizerAttributes(), Attribute<bool>("every_row"), Attribute<float>("table_l2")};
    TableSet set(Specs(), Lookups(), Attribute<int32_t>("columns"), optimizer, ChooseLoops(), call.threads);
    call.OutputResource(0, new TablesResource(std::move(set)));
  }

 private:
  // Calls set(item, value) with the list attribute's value for each item.
  template <class T, class Item, class Set>
  void Fill(std::vector<Item>& items, const char* name, Set set) const {
    const auto values = Attribute<std::vector<T>>(name);
    Require(values.size() == items.size(), name, " must have ", items.size(), " values, got ", values.size());
    for (size_t i = 0; i < items.size(); ++i) set(items[i], values[i]);
  }

  std::vector<TableSpec> Specs() const {
    std::vector<TableSpec> specs(Attribute<std::vector<std::string>>("names").size());
    for (TableSpec& spec : specs) spec.hash.emplace();
    Fill<std::string>(specs, "names", [](auto& spec, auto v) { spec.name = v; });
    Fill<int32_t>(specs, "widths", [](auto& spec, auto v) { spec.width = v; });
    Fill<std::string>(specs, "initializers", [](auto& spec, auto v) {
      spec.initializer = Parse<Initializer>("initializer", v, {"uniform", "normal", "constant"});
    });
    Fill<float>(specs, "scales", [](auto& spec, auto v) { spec.scale = v; });
    Fill<int64_t>(specs, "seeds", [](auto& spec, auto v) { spec.seed = v; });
    Fill<std::string>(specs, "dtypes", [](auto& spec, auto v) {
      spec.bfloat16 = Parse<bool>("dtype", v, {"float32", "bfloat16"});
    });
    Fill<bool>(specs, "trainable", [](auto& spec, auto v) { spec.trainable = v; });
    Fill<int64_t>(specs, "capacities", [](auto& spec, auto v) { spec.hash->capacity = v; });
    Fill<int64_t>(specs, "admit_after", [](auto& spec, auto v) { spec.hash->admit_after = v; });
    Fill<std::string>(specs, "evictions", [](auto& spec, auto v) {
      spec.hash->eviction = Parse<Eviction>("eviction", v, {"lru", "lfu"});
    });
    Fill<int32_t>(specs, "partitions", [](auto& spec, auto v) { spec.hash->partitions = v; });
    Fill<int32_t>(specs, "part", [](auto& spec, auto v) { spec.part = v; });
    Fill<int32_t>(specs, "parts", [](auto& spec, auto v) { spec.parts = v; });
    Fill<int64_t>(specs, "rows", [](auto& spec, auto v) {
      spec.rows = v;
      if (v != -1) spec.hash.reset();
    });
    return specs;
  }

  std::vector<Lookup> Lookups() const {
    std::vector<Lookup> lookups(Attribute<std::vector<std::string>>("features").size());
    Fill<std::string>(lookups, "features", [](auto& lookup, auto v) { lookup.feature = v; });
    Fill<int32_t>(lookups, "lookup_tables", [](auto& lookup, auto v) { lookup.table = v; });
    Fill<int32_t>(lookups, "first_columns", [](auto& lookup, auto v) { lookup.column = v; });
    Fill<int32_t>(lookups, "lengths", [](auto& lookup, auto v) { lookup.length = v; });
    Fill<std::string>(lookups, "poolings", [](auto& lookup, auto v) {
      lookup.pooling = Parse<Pooling>("pooling", v, {"sum", "mean", "none"});
    });
    return lookups;
  }
};
RECSYS_KERNEL("RecsysCreateTables", CreateTables);

REGISTER_OP("RecsysLookup")
    .Input("tables: resource")
    .Input("ids: Key")
    .Input("step: int64")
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
    if (num_inputs() > 3) weights = call.Input(3, "weights", {samples, ids.dim_size(1)}).flat<float>().data();
    float* vectors = call.Output<float>(0, {samples, tables.layout().width});
    const auto find = [&](auto key) {
      using Key = decltype(key);
      const IdBatch<Key> batch{ids.flat<Key>().data(), weights, samples, Attribute<bool>("training"), step};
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
