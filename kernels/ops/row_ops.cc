// The ops that copy rows and their counters in and out of the tables.
#include <algorithm>

#include "ops/tables_op.h"

namespace recsys {
namespace {

using tf::shape_inference::UnknownShape;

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

REGISTER_OP("RecsysWriteRows").RECSYS_WRITE_ROWS_SIGNATURE;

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

// Rows of (key, sightings, last step): of up to `count` rows from `first` on, or with `waiting` of the keys that wait
// in partition `first`.
REGISTER_OP("RecsysReadHistory").RECSYS_READ_HISTORY_SIGNATURE;

class ReadHistory : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    Table& table = tables.table(call.Scalar<int64_t>(1, "table"));
    const int64_t first = call.Scalar<int64_t>(2, "first"), count = call.Scalar<int64_t>(3, "count");
    Require(table.directory() && first >= 0, "only the rows of a hash table have a history");
    std::vector<History> found;
    if (Attribute<bool>("waiting")) {
      found = table.directory()->Waiting(first);
    } else {
      for (int64_t row = first; row < table.size() && row - first < count; ++row) {
        found.push_back(table.directory()->HistoryOf(row));
      }
    }
    int64_t* history = call.Output<int64_t>(0, {static_cast<int64_t>(found.size()), 3});
    std::copy(found.begin(), found.end(), reinterpret_cast<History*>(history));
  }
};
RECSYS_KERNEL("RecsysReadHistory", ReadHistory);

REGISTER_OP("RecsysWriteHistory").RECSYS_WRITE_HISTORY_SIGNATURE;

class WriteHistory : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override {
    const tf::Tensor& history = call.Input(2, "history", {Call::kAny, 3});
    const auto* histories = reinterpret_cast<const History*>(history.flat<int64_t>().data());
    tables.table(call.Scalar<int64_t>(1, "table")).Restore(histories, history.dim_size(0));
  }
};
RECSYS_KERNEL("RecsysWriteHistory", WriteHistory);

REGISTER_OP("RecsysClearTable").RECSYS_ONE_TABLE_INPUTS.SetShapeFn(tf::shape_inference::NoOutputs);

class ClearTable : public TablesOp {
 public:
  using TablesOp::TablesOp;

  void Run(const Call& call, TableSet& tables) override { tables.table(call.Scalar<int64_t>(1, "table")).Clear(); }
};
RECSYS_KERNEL("RecsysClearTable", ClearTable);

// Size, admissions and evictions.
REGISTER_OP("RecsysTableCounts").RECSYS_ONE_TABLE_INPUTS.Output("counts: int64").SetShapeFn(UnknownShape);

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
