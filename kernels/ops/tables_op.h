// What the ops around TableSet share. recsys/embedding/fused.py is their only caller.
#pragma once

#include <mutex>

#include "cpu/table_set.h"
#include "ops/op.h"

namespace recsys {

struct TablesResource : tf::ResourceBase {
  explicit TablesResource(TableSet set) : set(std::move(set)) {}
  std::string DebugString() const override { return "recsys tables"; }
  TableSet set;
  std::mutex mutex;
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

}  // namespace recsys
