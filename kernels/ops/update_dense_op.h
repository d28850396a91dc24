// What the dense optimizer's ops share on both processors.
#pragma once

#include <algorithm>

#include "ops/op.h"
#include "tensorflow/core/framework/resource_var.h"

// Updates N variables in place. `state` holds the first variable's slots, then the second's, and so on.
#define RECSYS_UPDATE_DENSE_SIGNATURE \
  Input("step: int64")                \
      .Input("rate: float")           \
      .Input("scale: float")          \
      .Input("gradients: N * float")  \
      .Input("weights: N * resource") \
      .Input("state: M * resource")   \
      .Attr("N: int")                 \
      .Attr("M: int >= 0")            \
      .RECSYS_OPTIMIZER_ATTRS.SetShapeFn(tf::shape_inference::NoOutputs)

namespace recsys {

// `Array` is {weights, gradients, state[], count}.
template <class Array>
class UpdateDenseOp : public Op {
 public:
  using Op::Op;

 protected:
  virtual tf::Tensor CopyOf(const Call& call, const tf::Tensor& tensor) const = 0;
  virtual void Update(const Call& call, const std::vector<Array>& arrays) const = 0;

 private:
  void Run(const Call& call) final {
    const int count = Attribute<int32_t>("N"), slots = StateWidth(OptimizerAttributes().rule, 1);
    Require(Attribute<int32_t>("M") == count * slots, "this optimizer needs ", slots, " state variables per weight");
    std::vector<tf::core::RefCountPtr<tf::Var>> variables;
    for (int i = 3 + count; i < num_inputs(); ++i) variables.push_back(call.Resource<tf::Var>(i));
    const std::vector<tf::mutex_lock> locks = LockAll(variables);

    std::vector<Array> all;
    for (int i = 0; i < count; ++i) {
      const tf::Tensor& gradients = call.context->input(3 + i);
      float* weights = Writable(call, *variables[i], gradients);
      all.push_back({weights, gradients.flat<float>().data(), {}, gradients.NumElements()});
      for (int slot = 0; slot < slots; ++slot) {
        all.back().state[slot] = Writable(call, *variables[count + i * slots + slot], gradients);
      }
    }
    Update(call, all);
  }

  // In the order of their addresses, as TensorFlow's own optimizers do, so that two updates cannot deadlock.
  static std::vector<tf::mutex_lock> LockAll(const std::vector<tf::core::RefCountPtr<tf::Var>>& variables) {
    std::vector<tf::mutex*> mutexes;
    for (const auto& variable : variables) mutexes.push_back(variable->mu());
    std::sort(mutexes.begin(), mutexes.end());
    Require(std::adjacent_find(mutexes.begin(), mutexes.end()) == mutexes.end(), "a variable is given twice");
    std::vector<tf::mutex_lock> locks;
    for (tf::mutex* mutex : mutexes) locks.emplace_back(*mutex);
    return locks;
  }

  // An earlier read may share the variable's buffer, and must not see it change.
  float* Writable(const Call& call, tf::Var& variable, const tf::Tensor& gradients) const {
    tf::Tensor& tensor = *variable.tensor();
    Require(variable.is_initialized && tensor.dtype() == tf::DT_FLOAT, "variables must be initialised and float32");
    Require(tensor.shape() == gradients.shape(), "a variable and its gradient differ in shape");
    if (!tensor.RefCountIsOne()) tensor = CopyOf(call, tensor);
    return tensor.flat<float>().data();
  }
};

}  // namespace recsys
