// The ops around TableSet. recsys/embedding/fused.py is their only caller.
#include <algorithm>
#include <mutex>

#include "cpu/table_set.h"
#include "ops/op.h"

namespace recsys {
namespace {

using tf::shape_inference::UnknownShape;

struct TablesResource : tf::ResourceBase {
  explicit TablesResource(TableSet set) : set(std::move(set)) {}
  std::string DebugString() const override { return "recsys tables"; }
  TableSet set;
  std::mutex mutex;
};

struct RouteResource : tf::ResourceBase {
  explicit RouteResource(std::unique_ptr<Route> route) : route(std::move(route)) {}
  std::string DebugString() const override { return "recsys route"; }
  const std::unique_ptr<Route> route;
};

// An op whose first input is the tables.
class TablesOp : public Op {
 public:
  using Op::Op;

 protected:
  virtual void Run(const Call& call, TableSet& tables) = 0;

  static const float* Gradients(const Call& call, const Route& route) {
    return call.Input(2, "gradients", {route.samples, route.layout->width}).flat<float>().data();
  }

 private:
  void Run(const Call& call) final {
    const auto tables = call.Resource<TablesResource>(0);
    const std::lock_guard lock(tables->mutex);
    Run(call, tables->set);
  }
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

// Up to `count` rows from `first` on, in the order of storage.
REGISTER_OP("RecsysReadRows")
    .Input("tables: resource")
    .Input("table: int64")
    .Input("first: int64")
    .Input("count: int64")
    .Output("keys: int64")
    .Output("weights: float")
    .Output("state: float")
    .Attr("with_state: bool")
    .SetShapeFn(UnknownShape);

class ReadRows : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    const Table& table = tables.table(call.Scalar<int64_t>(1, "table"));
    const int64_t first = call.Scalar<int64_t>(2, "first"), wanted = call.Scalar<int64_t>(3, "count");
    Require(first >= 0 && wanted >= 0, "first and count must not be negative");
    const int64_t count = std::clamp<int64_t>(table.size() - first, 0, wanted);
    const int state_width = Attribute<bool>("with_state") ? table.state_width() : 0;
    float* state = call.Output<float>(2, {count, state_width});
    table.Read(first, count, call.Output<int64_t>(0, {count}), call.Output<float>(1, {count, table.spec().width}),
               state_width ? state : nullptr);
  }
};
RECSYS_KERNEL("RecsysReadRows", ReadRows);

REGISTER_OP("RecsysWriteRows")
    .Input("tables: resource")
    .Input("table: int64")
    .Input("keys: int64")
    .Input("weights: float")
    .Input("state: with_state * float")
    .Attr("with_state: int >= 0")
    .SetShapeFn(tf::shape_inference::NoOutputs);

class WriteRows : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    Table& table = tables.table(call.Scalar<int64_t>(1, "table"));
    const auto keys = call.Input(2, "keys", {Call::kAny}).flat<int64_t>();
    const float* weights = call.Input(3, "weights", {keys.size(), table.spec().width}).flat<float>().data();
    const float* state = nullptr;
    if (num_inputs() > 4) state = call.Input(4, "state", {keys.size(), table.state_width()}).flat<float>().data();
    table.Write(keys.data(), keys.size(), weights, state);
  }
};
RECSYS_KERNEL("RecsysWriteRows", WriteRows);

REGISTER_OP("RecsysClearTable")
    .Input("tables: resource")
    .Input("table: int64")
    .SetShapeFn(tf::shape_inference::NoOutputs);

class ClearTable : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override { tables.table(call.Scalar<int64_t>(1, "table")).Clear(); }
};
RECSYS_KERNEL("RecsysClearTable", ClearTable);

// Size, admissions and evictions.
REGISTER_OP("RecsysTableCounts")
    .Input("tables: resource")
    .Input("table: int64")
    .Output("counts: int64")
    .SetShapeFn(UnknownShape);

class TableCounts : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    Table& table = tables.table(call.Scalar<int64_t>(1, "table"));
    const KeyDirectory* directory = table.directory();
    int64_t* counts = call.Output<int64_t>(0, {3});
    counts[0] = table.size();
    counts[1] = directory ? directory->admissions() : 0;
    counts[2] = directory ? directory->evictions() : 0;
  }
};
RECSYS_KERNEL("RecsysTableCounts", TableCounts);

}  // namespace
}  // namespace recsys
