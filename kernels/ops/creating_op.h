// The attributes that describe a model's tables, to the CPU's kernels and to the GPU's. A hash table has -1 rows.
#pragma once

#include "cpu/table_set.h"
#include "ops/op.h"

#define RECSYS_TABLES_ATTRS                           \
  Attr("names: list(string)")                         \
      .Attr("rows: list(int)")                        \
      .Attr("widths: list(int)")                      \
      .Attr("initializers: list(string)")             \
      .Attr("scales: list(float)")                    \
      .Attr("seeds: list(int)")                       \
      .Attr("dtypes: list(string)")                   \
      .Attr("trainable: list(bool)")                  \
      .Attr("capacities: list(int)")                  \
      .Attr("admit_after: list(int)")                 \
      .Attr("evictions: list(string)")                \
      .Attr("partitions: list(int)")                  \
      .Attr("part: list(int)")                        \
      .Attr("parts: list(int)")                       \
      .Attr("features: list(string)")                 \
      .Attr("lookup_tables: list(int)")               \
      .Attr("first_columns: list(int)")               \
      .Attr("lengths: list(int)")                     \
      .Attr("poolings: list(string)")                 \
      .Attr("jagged: list(bool)")                     \
      .Attr("columns: int")                           \
      .RECSYS_OPTIMIZER_ATTRS.Attr("every_row: bool") \
      .Attr("table_l2: float")

namespace recsys {

class CreatingOp : public Op {
 public:
  using Op::Op;

 protected:
  TableOptimizer TablesOptimizer() const {
    return {OptimizerAttributes(), Attribute<bool>("every_row"), Attribute<float>("table_l2")};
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
    Fill<bool>(lookups, "jagged", [](auto& lookup, auto v) { lookup.jagged = v; });
    return lookups;
  }

 private:
  // Calls set(item, value) with the list attribute's value for each item.
  template <class T, class Item, class Set>
  void Fill(std::vector<Item>& items, const char* name, Set set) const {
    const auto values = Attribute<std::vector<T>>(name);
    Require(values.size() == items.size(), name, " must have ", items.size(), " values, got ", values.size());
    for (size_t i = 0; i < items.size(); ++i) set(items[i], values[i]);
  }
};

}  // namespace recsys
