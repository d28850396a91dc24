// The ops around cpu/self_attention.h. recsys/models/self_attention.py puts them together.
#include "cpu/self_attention.h"
#include "ops/op.h"

#define RECSYS_SELF_ATTENTION_INPUTS \
  Input("projected: float")          \
      .Input("residual: float")      \
      .Input("scale: float")         \
      .Input("shift: float")         \
      .Input("step: int64")          \
      .Attr("fields: int >= 1")      \
      .Attr("heads: int >= 1")       \
      .Attr("key: int")              \
      .Attr("first_row: int >= 0")   \
      .Attr("rate: float")           \
      .Attr("gain: float")           \
      .Attr("relu: bool")

namespace recsys {
namespace {

using tf::shape_inference::InferenceContext;

class SelfAttentionOp : public Op {
 public:
  using Op::Op;

 protected:
  // `residual` is [rows · fields, width], and `projected` three times as wide.
  SelfAttention Read(const Call& call) const {
    const tf::Tensor& residual = call.Input(1, "residual", {Call::kAny, Call::kAny});
    const int64_t places = residual.dim_size(0), width = residual.dim_size(1);
    const int64_t fields = Attribute<int64_t>("fields"), heads = Attribute<int64_t>("heads");
    Require(fields <= 512 && places % fields == 0, "self-attention cannot take ", fields, " fields of ", places);
    Require(width >= 1 && width <= kMaxWidth && width % heads == 0, heads, " heads cannot share a width of ", width);
    SelfAttentionTask task{};
    task.end = places / fields, task.fields = fields, task.width = width, task.heads = heads;
    task.projected = call.Floats(0, "projected", {places, 3 * width});
    task.residual = residual.unaligned_flat<float>().data();
    task.scale = call.Floats(2, "scale", {width}), task.shift = call.Floats(3, "shift", {width});
    task.dropping.key = Attribute<int64_t>("key"), task.dropping.step = call.Scalar<int64_t>(4, "step");
    task.dropping.first_row = Attribute<int64_t>("first_row");
    task.dropping.rate = Attribute<float>("rate"), task.dropping.gain = Attribute<float>("gain");
    task.relu = Attribute<bool>("relu");
    return {task, ProcessLoops(), call.threads};
  }
};

REGISTER_OP("RecsysSelfAttention")
    .RECSYS_SELF_ATTENTION_INPUTS.Output("result: float")
    .SetShapeFn([](InferenceContext* shapes) {
      shapes->set_output(0, shapes->input(1));
      return absl::OkStatus();
    });

class SelfAttentionForward : public SelfAttentionOp {
 public:
  using SelfAttentionOp::SelfAttentionOp;

  void Run(const Call& call) override { Read(call).Forward(call.OutputLike(0, 1)); }
};
RECSYS_KERNEL("RecsysSelfAttention", SelfAttentionForward);

REGISTER_OP("RecsysSelfAttentionGradient")
    .RECSYS_SELF_ATTENTION_INPUTS.Input("upstream: float")
    .Output("of_projected: float")
    .Output("of_residual: float")
    .Output("of_norm: float")
    .SetShapeFn([](InferenceContext* shapes) {
      shapes->set_output(0, shapes->input(0));
      shapes->set_output(1, shapes->input(1));
      shapes->set_output(2, shapes->Matrix(2, shapes->Dim(shapes->input(1), 1)));
      return absl::OkStatus();
    });

class SelfAttentionGradient : public SelfAttentionOp {
 public:
  using SelfAttentionOp::SelfAttentionOp;

  void Run(const Call& call) override {
    const SelfAttention attention = Read(call);
    const SelfAttentionTask& task = attention.whole;
    attention.Backward(call.Floats(5, "upstream", {task.end * task.fields, task.width}), call.OutputLike(0, 0),
                       call.OutputLike(1, 1), call.Output<float>(2, {2, task.width}));
  }
};
RECSYS_KERNEL("RecsysSelfAttentionGradient", SelfAttentionGradient);

}  // namespace
}  // namespace recsys
