// What every op shares: the core's exceptions become statuses, and its tasks run on TensorFlow's threads.
#pragma once

#include <initializer_list>
#include <new>
#include <string>

#include "checks.h"
#include "cpu/loops.h"
#include "cpu/pages.h"
#include "cpu/threads.h"
#include "optimizer.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow/core/util/work_sharder.h"

#define RECSYS_OPTIMIZER_ATTRS                \
  Attr("rule: string")                        \
      .Attr("beta1: float = 0")               \
      .Attr("beta2: float = 0")               \
      .Attr("epsilon: float = 0")             \
      .Attr("initial_accumulator: float = 0") \
      .Attr("l1: float = 0")                  \
      .Attr("l2: float = 0")

#define RECSYS_KERNEL(name, Class) REGISTER_KERNEL_BUILDER(Name(name).Device(tensorflow::DEVICE_CPU), Class)

// What the CPU's ops and the GPU's have in common.
#define RECSYS_ONE_TABLE_INPUTS Input("tables: resource").Input("table: int64")

#define RECSYS_WRITE_ROWS_SIGNATURE            \
  RECSYS_ONE_TABLE_INPUTS.Input("keys: int64") \
      .Input("weights: float")                 \
      .Input("state: with_state * float")      \
      .Attr("with_state: int >= 0")            \
      .SetShapeFn(tf::shape_inference::NoOutputs)

#define RECSYS_READ_HISTORY_SIGNATURE           \
  RECSYS_ONE_TABLE_INPUTS.Input("first: int64") \
      .Input("count: int64")                    \
      .Output("history: int64")                 \
      .Attr("waiting: bool")                    \
      .SetShapeFn(tf::shape_inference::UnknownShape)

#define RECSYS_WRITE_HISTORY_SIGNATURE \
  RECSYS_ONE_TABLE_INPUTS.Input("history: int64").SetShapeFn(tf::shape_inference::NoOutputs)

namespace recsys {

namespace tf = tensorflow;

inline void Check(const absl::Status& status) {
  if (!status.ok()) throw status;
}

inline const Loops& ProcessLoops() {
  static const Loops& loops = ChooseLoops();
  return loops;
}

// One call of an op.
class Call {
 public:
  static constexpr int64_t kAny = -1;

  explicit Call(tf::OpKernelContext* context) : context(context) {
    const auto* workers = context->device()->tensorflow_cpu_worker_threads();
    threads = {std::min(workers->num_threads, tf::GetPerThreadMaxParallelism()),
               [workers](std::function<void()> work) { workers->workers->Schedule(work); }};
  }

  // The input, once it is known to have this shape.
  const tf::Tensor& Input(int index, const char* name, std::initializer_list<int64_t> shape) const {
    const tf::Tensor& tensor = context->input(index);
    bool fits = tensor.dims() == static_cast<int>(shape.size());
    for (int d = 0; fits && d < tensor.dims(); ++d) {
      fits = shape.begin()[d] == kAny || shape.begin()[d] == tensor.dim_size(d);
    }
    if (!fits) {
      Refuse(name, " must have shape ", tf::PartialTensorShape(shape).DebugString(), ", got ",
             tensor.shape().DebugString());
    }
    return tensor;
  }

  const float* Floats(int index, const char* name, std::initializer_list<int64_t> shape) const {
    return Input(index, name, shape).unaligned_flat<float>().data();
  }

  template <class T>
  T Scalar(int index, const char* name) const {
    return Input(index, name, {}).scalar<T>()();
  }

  template <class T>
  T* Output(int index, std::initializer_list<int64_t> dimensions) const {
    tf::TensorShape shape;
    Check(tf::TensorShape::BuildTensorShape(dimensions, &shape));
    return OutputOfShape<T>(index, shape);
  }

  template <class T>
  T* OutputOfShape(int index, const tf::TensorShape& shape) const {
    tf::Tensor* tensor;
    Check(context->allocate_output(index, shape, &tensor));
    if (!context->op_device_context()) PreferHugePages(tensor->data(), tensor->TotalBytes());
    return tensor->flat<T>().data();
  }

  float* OutputLike(int index, int input) const { return OutputOfShape<float>(index, context->input(input).shape()); }

  template <class T>
  tf::core::RefCountPtr<T> Resource(int index) const {
    tf::core::RefCountPtr<T> resource;
    Check(tf::LookupResource(context, Input(index, "a handle", {}).scalar<tf::ResourceHandle>()(), &resource));
    return resource;
  }

  // The resource lives as long as some tensor holds its handle.
  template <class T>
  void OutputResource(int index, T* resource) const {
    const auto handle = tf::ResourceHandle::MakeRefCountingHandle(resource, context->device()->name());
    *Output<tf::ResourceHandle>(index, {}) = handle;
  }

  tf::OpKernelContext* const context;
  Threads threads;
};

class Op : public tf::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(tf::OpKernelContext* context) final {
    // As in TensorFlow's own threads, so that it does not matter which thread takes a task.
    const tf::port::ScopedFlushDenormal flush;
    try {
      Run(Call(context));
    } catch (const absl::Status& status) {
      context->SetStatus(status);
    } catch (const std::bad_alloc&) {
      context->SetStatus(absl::ResourceExhaustedError("out of memory"));
    } catch (const std::exception& error) {
      context->SetStatus(absl::InvalidArgumentError(error.what()));
    }
  }

 protected:
  virtual void Run(const Call& call) = 0;

  template <class T>
  T Attribute(const char* name) const {
    T value;
    Check(tf::GetNodeAttr(def(), name, &value));
    return value;
  }

  Optimizer OptimizerAttributes() const {
    return {ParseRule(Attribute<std::string>("rule")), Attribute<float>("beta1"), Attribute<float>("beta2"),
            Attribute<float>("epsilon"), Attribute<float>("initial_accumulator"), Attribute<float>("l1"),
            Attribute<float>("l2")};
  }
};

}  // namespace recsys
