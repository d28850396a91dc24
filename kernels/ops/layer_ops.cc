// The ops around cpu/layers.h. recsys/models/stack.py puts them together.
#include <mutex>
#include <optional>

#include "cpu/layers.h"
#include "ops/op.h"

// A layer without a bias has an empty one. `norm` is mean, factor and shift, or nothing. `rates`, `gains` and `keys`
// describe the dropout after the norm, and then that after each layer. `mixed` computes in bfloat16.
#define RECSYS_STACK_SIGNATURE           \
  Input("x: float")                      \
      .Input("step: int64")              \
      .Input("kernels: N * float")       \
      .Input("biases: N * float")        \
      .Input("norm: K * float")          \
      .Attr("N: int")                    \
      .Attr("K: int >= 0")               \
      .Attr("activations: list(string)") \
      .Attr("rates: list(float)")        \
      .Attr("gains: list(float)")        \
      .Attr("keys: list(int)")           \
      .Attr("first_row: int >= 0")       \
      .Attr("mixed: bool")               \
      .SetShapeFn(tf::shape_inference::UnknownShape)

namespace recsys {
namespace {

constexpr int64_t kMostColumns = 1 << 30;

class StackOp : public Op {
 public:
  using Op::Op;

 protected:
  // `own` is the index of the first input after those of the signature.
  virtual void Run(const Call& call, const Stack& stack, int64_t rows, int own) = 0;

 private:
  void Run(const Call& call) final {
    const size_t count = Attribute<int32_t>("N"), norm_inputs = Attribute<int32_t>("K");
    const auto activations = Attribute<std::vector<std::string>>("activations");
    const auto rates = Attribute<std::vector<float>>("rates"), gains = Attribute<std::vector<float>>("gains");
    const auto keys = Attribute<std::vector<int64_t>>("keys");
    Require(activations.size() == count && rates.size() == count + 1 && gains.size() == count + 1 &&
                keys.size() == count + 1 && (norm_inputs == 0 || norm_inputs == 3),
            "the attributes do not describe ", count, " layers");
    const auto dropping = [&](size_t i) {
      return Dropping{static_cast<uint64_t>(keys[i]), static_cast<uint64_t>(call.Scalar<int64_t>(1, "step")),
                      Attribute<int64_t>("first_row"), rates[i], gains[i]};
    };

    std::vector<Layer> layers;
    for (size_t i = 0; i < count; ++i) {
      const tf::Tensor& kernel = call.Input(2 + i, "a kernel", {Call::kAny, Call::kAny});
      Require(std::max(kernel.dim_size(0), kernel.dim_size(1)) < kMostColumns, "a layer is too wide");
      const int inputs = kernel.dim_size(0), outputs = kernel.dim_size(1);
      const bool biased = call.context->input(2 + count + i).NumElements() > 0;
      layers.push_back({{kernel.flat<float>().data(), inputs, outputs},
                        biased ? call.Floats(2 + count + i, "a bias", {outputs}) : nullptr,
                        Parse<Activation>("activation", activations[i], {"none", "relu", "cross"}),
                        dropping(i + 1)});
    }
    const int first = 2 + 2 * count, width = layers[0].kernel.rows;
    InputNorm norm;
    if (norm_inputs) {
      norm = {call.Floats(first, "mean", {width}), call.Floats(first + 1, "factor", {width}),
              call.Floats(first + 2, "shift", {width}), dropping(0)};
    }
    const float* x = call.Floats(0, "x", {Call::kAny, width});
    const int64_t rows = call.context->input(0).dim_size(0);
    const Engine engine{ProcessLoops(), call.threads, Attribute<bool>("mixed")};
    Run(call, Stack(x, rows, norm, std::move(layers), engine), rows, first + norm_inputs);
  }
};

// With a `mask` it gives the result's moments, and with `saves` what its gradient needs. With `frozen` it keeps the
// kernels of its first call, packed.
REGISTER_OP("RecsysLayers")
    .RECSYS_STACK_SIGNATURE.Input("mask: M * float")
    .Attr("M: int >= 0")
    .Attr("saves: bool")
    .Attr("frozen: bool = false")
    .Output("result: float")
    .Output("moments: double")
    .Output("saved: uint8");

class Layers : public StackOp {
 public:
  using StackOp::StackOp;

  void Run(const Call& call, const Stack& stack, int64_t rows, int own) override {
    const bool saves = Attribute<bool>("saves");
    const float* mask = own < num_inputs() ? call.Floats(own, "mask", {rows}) : nullptr;
    static_assert(tf::Allocator::kAllocatorAlignment % alignof(Tile) == 0);
    auto* saved = reinterpret_cast<Tile*>(call.Output<uint8_t>(2, {saves * stack.saved_tiles(), sizeof(Tile)}));
    float* result = call.Output<float>(0, {rows, stack.width()});
    double* moments = call.Output<double>(1, {mask ? 2 : 0, stack.width()});
    if (!Attribute<bool>("frozen")) return stack.Forward(result, saves ? saved : nullptr, mask, moments);
    std::call_once(packing_, [&] { packed_.emplace(stack.Pack()); });
    stack.Forward(*packed_, result, saves ? saved : nullptr, mask, moments);
  }

 private:
  std::once_flag packing_;
  std::optional<PackedWeights> packed_;
};
RECSYS_KERNEL("RecsysLayers", Layers);

// `result_norm` is nothing, or the stack's result and what RecsysNormGradient takes after it, but for `upstream`.
REGISTER_OP("RecsysLayersGradient")
    .RECSYS_STACK_SIGNATURE.Input("saved: uint8")
    .Input("upstream: float")
    .Input("result_norm: R * float")
    .Attr("R: int >= 0")
    .Output("of_x: float")
    .Output("norm_sums: float")
    .Output("of_kernels: N * float")
    .Output("of_biases: N * float");

class LayersGradient : public StackOp {
 public:
  using StackOp::StackOp;

  void Run(const Call& call, const Stack& stack, int64_t rows, int own) override {
    const tf::Tensor& saved = call.Input(own, "saved", {stack.saved_tiles(), sizeof(Tile)});
    const int width = stack.width();
    const auto like_result = [&](int i, const char* name) { return call.Floats(own + i, name, {rows, width}); };
    const auto by_column = [&](int i, const char* name) { return call.Floats(own + i, name, {width}); };
    ResultNorm norm;
    if (const int count = Attribute<int32_t>("R")) {
      Require(count == 7, "result_norm must have 7 tensors");
      const float* passed = call.context->input(own + 3).NumElements() ? like_result(3, "the norm's result") : nullptr;
      norm = {{rows, width, like_result(2, "result"), call.Floats(own + 5, "mask", {rows}), by_column(4, "mean"),
               by_column(6, "factor"), passed, nullptr},
              by_column(7, "offset"),
              by_column(8, "slope")};
    }
    const int64_t norm_rows = Attribute<int32_t>("K") ? 2 : 0;
    float* norm_sums = call.Output<float>(1, {norm_rows, call.context->input(0).dim_size(1)});
    StackGradients out{call.OutputLike(0, 0), {}, {}, norm_sums};
    for (int i = 0, count = Attribute<int32_t>("N"); i < count; ++i) {
      out.kernels.push_back(call.OutputLike(2 + i, 2 + i));
      out.biases.push_back(call.OutputLike(2 + count + i, 2 + count + i));
    }
    stack.Backward(like_result(1, "upstream"), reinterpret_cast<const Tile*>(saved.flat<uint8_t>().data()), out, norm);
  }
};
RECSYS_KERNEL("RecsysLayersGradient", LayersGradient);

}  // namespace
}  // namespace recsys
