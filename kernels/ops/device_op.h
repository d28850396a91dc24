// What the ops around cuda/ share. On a GPU they queue kernels on TensorFlow's stream, and on a CPU they run the
// emulator, so that the tests cover the ops too.
//
// No tensor on the GPU is int32, which TensorFlow would keep in the host's memory between ops. uint32 holds its bits.
#pragma once

#include "cuda/device.h"
#include "ops/op.h"

#ifdef RECSYS_HAS_CUDA
#include "xla/stream_executor/stream.h"

// The last argument names the inputs and outputs that stay in the host's memory.
#define RECSYS_DEVICE_KERNEL(name, Class, ...) \
  RECSYS_KERNEL(name, Class);                  \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tensorflow::DEVICE_GPU) __VA_ARGS__, Class)
#else
#define RECSYS_DEVICE_KERNEL(name, Class, ...) RECSYS_KERNEL(name, Class)
#endif

namespace recsys {

using device::Device;

inline device::Allocator AllocatorOf(const Call& call, bool pinned = false) {
  return [context = call.context, pinned](size_t bytes) {
    tf::AllocatorAttributes where;
    where.set_on_host(pinned), where.set_gpu_compatible(pinned);
    const auto tensor = std::make_shared<tf::Tensor>();
    Check(context->allocate_temp(tf::DT_UINT8, tf::TensorShape({static_cast<int64_t>(bytes)}), tensor.get(), where));
    return std::shared_ptr<void>(tensor, tensor->data());
  };
}

// TensorFlow makes the GPU's context current around each op. Its allocator hands freed memory only to later work on
// the same stream, so a buffer may be dropped while its kernels are still queued.
inline std::unique_ptr<Device> DeviceOf(const Call& call) {
#ifdef RECSYS_HAS_CUDA
  if (call.context->device()->attributes().device_type() == tf::DEVICE_GPU) {
    const tf::DeviceContext* own = call.context->op_device_context();
    Require(own && own->stream(), "TensorFlow gave this op no stream");
    return device::Gpu(own->stream()->platform_specific_handle().stream, AllocatorOf(call));
  }
#endif
  return device::Emulator(AllocatorOf(call));
}

// The address of an input's values, which the host must not read.
template <class T>
const T* Data(const Call& call, int index, const char* name, std::initializer_list<int64_t> shape) {
  return call.Input(index, name, shape).unaligned_flat<T>().data();
}

inline void* OutputData(const Call& call, int index, const tf::TensorShape& shape) {
  tf::Tensor* tensor;
  Check(call.context->allocate_output(index, shape, &tensor));
  return tensor->data();
}

inline device::Type TypeOf(tf::DataType type) {
  switch (type) {
    case tf::DT_FLOAT: return device::Type::kFloat32;
    case tf::DT_BFLOAT16: return device::Type::kBfloat16;
    case tf::DT_INT32: case tf::DT_UINT32: return device::Type::kInt32;
    case tf::DT_INT64: return device::Type::kInt64;
    default: Refuse("the GPU's kernels do not copy ", tf::DataTypeString(type));
  }
}

// From three inputs in a row.
inline device::StepInputs StepFrom(const Call& call, int first) {
  return {Data<int64_t>(call, first, "step", {}), Data<float>(call, first + 1, "rate", {}),
          Data<float>(call, first + 2, "scale", {})};
}

}  // namespace recsys
