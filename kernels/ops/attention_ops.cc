// The ops around cpu/attention.h. recsys/models/attention.py puts them together, with their gradient.
#include "cpu/attention.h"
#include "ops/op.h"

namespace recsys {
namespace {

using tf::shape_inference::UnknownShape;

constexpr int64_t kLargestSide = 1 << 14;

// The inputs of an op whose first two are `history` and `mask`. The last axis of input `sized` gives `hidden`.
struct Inputs {
  Inputs(const Call& call, int sized) : call(call) {
    const tf::Tensor& history = call.Input(0, "history", {Call::kAny, Call::kAny, Call::kAny});
    const int64_t hidden = call.Input(sized, "the hidden layer", {Call::kAny, Call::kAny, Call::kAny}).dim_size(2);
    for (const int64_t side : {history.dim_size(1), history.dim_size(2), hidden}) {
      Require(side >= 1 && side <= kLargestSide, "attention cannot take a length or width of ", side);
    }
    Require(hidden % 8 == 0, "the hidden layer must be padded to a multiple of 8, got ", hidden);
    rows = task.end = history.dim_size(0);
    task.length = history.dim_size(1), task.width = history.dim_size(2), task.hidden = hidden;
    task.history = history.flat<float>().data();
    task.mask = ByEvent(1, "mask");
  }

  const float* Data(int index, const char* name, std::initializer_list<int64_t> shape) const {
    return call.Floats(index, name, shape);
  }
  const float* ByEvent(int index, const char* name) const { return Data(index, name, {rows, task.length}); }

  void ReadQuery(int index) {
    task.query = Data(index, "query", {rows, task.width});
    task.kernels = Data(index + 1, "kernels", {2, task.width, task.hidden});
  }

  void ReadCurve() {
    task.x = Data(2, "x", {rows, task.length, task.hidden});
    task.curve = Data(3, "curve", {5, task.hidden});
  }

  Attention attention() const { return {task, ProcessLoops(), call.threads}; }

  const Call& call;
  int64_t rows;
  AttentionTask task{};
};

REGISTER_OP("RecsysAttentionInputs")
    .Input("history: float")
    .Input("mask: float")
    .Input("query: float")
    .Input("kernels: float")
    .Input("base: float")
    .Output("x: float")
    .Output("sums: double")
    .SetShapeFn(UnknownShape);

class AttentionInputs : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call, 3);
    in.ReadQuery(2);
    const float* base = in.Data(4, "base", {in.rows, in.task.hidden});
    in.attention().Inputs(base, call.Output<float>(0, {in.rows, in.task.length, in.task.hidden}),
                          call.Output<double>(1, {2, in.task.hidden}));
  }
};
RECSYS_KERNEL("RecsysAttentionInputs", AttentionInputs);

REGISTER_OP("RecsysAttention")
    .Input("history: float")
    .Input("mask: float")
    .Input("x: float")
    .Input("curve: float")
    .Input("bias: float")
    .Output("weights: float")
    .Output("result: float")
    .SetShapeFn(UnknownShape);

class AttentionForward : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call, 2);
    in.ReadCurve();
    const float bias = *in.Data(4, "bias", {1});
    in.attention().Forward(bias, call.Output<float>(0, {in.rows, in.task.length}),
                           call.Output<float>(1, {in.rows, in.task.width}));
  }
};
RECSYS_KERNEL("RecsysAttention", AttentionForward);

REGISTER_OP("RecsysAttentionGradientSums")
    .Input("history: float")
    .Input("mask: float")
    .Input("x: float")
    .Input("curve: float")
    .Input("upstream: float")
    .Output("of_weights: float")
    .Output("of_curve: float")
    .SetShapeFn(UnknownShape);

class AttentionGradientSums : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call, 2);
    in.ReadCurve();
    in.task.upstream = in.Data(4, "upstream", {in.rows, in.task.width});
    in.attention().GradientSums(call.Output<float>(0, {in.rows, in.task.length}),
                                call.Output<float>(1, {5, in.task.hidden}));
  }
};
RECSYS_KERNEL("RecsysAttentionGradientSums", AttentionGradientSums);

REGISTER_OP("RecsysAttentionGradient")
    .Input("history: float")
    .Input("mask: float")
    .Input("x: float")
    .Input("curve: float")
    .Input("upstream: float")
    .Input("query: float")
    .Input("kernels: float")
    .Input("weights: float")
    .Input("of_weights: float")
    .Input("shared: float")
    .Output("of_history: float")
    .Output("of_query: float")
    .Output("of_kernels: float")
    .Output("of_base: float")
    .SetShapeFn(UnknownShape);

class AttentionGradient : public Op {
 public:
  using Op::Op;

  void Run(const Call& call) override {
    Inputs in(call, 2);
    const int length = in.task.length, width = in.task.width, hidden = in.task.hidden;
    in.ReadCurve();
    in.task.upstream = in.Data(4, "upstream", {in.rows, width});
    in.ReadQuery(5);
    AttentionGradients gradients{};
    gradients.weights = in.ByEvent(7, "weights");
    gradients.of_weights = in.ByEvent(8, "of_weights");
    gradients.shared = in.Data(9, "shared", {2, hidden});
    gradients.history = call.Output<float>(0, {in.rows, length, width});
    gradients.query = call.Output<float>(1, {in.rows, width});
    gradients.kernels = call.Output<float>(2, {2, width, hidden});
    gradients.base = call.Output<float>(3, {in.rows, hidden});
    in.attention().Backward(gradients);
  }
};
RECSYS_KERNEL("RecsysAttentionGradient", AttentionGradient);

}  // namespace
}  // namespace recsys
