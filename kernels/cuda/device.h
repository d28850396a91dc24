// The little that differs between a GPU (gpu.cu) and its emulation on the host (emulator.cc). Work is queued in order,
// and only Wait blocks. Memory may be released once its last use is queued.
#pragma once

#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "cuda/dot_kernels.h"
#include "cuda/update_kernels.h"

namespace recsys::device {

template <class... Others>
struct KernelList {
  template <int... N>
  using With = std::variant<Others..., PoolRows<N>..., SumCarries<N>..., TotalRows<N>..., SumSquares<N>...,
                            UpdateRows<N, 0>..., UpdateRows<N, 1>..., UpdateRows<N, 2>..., DotForward<N, true>...,
                            DotForward<N, false>..., DotBackward<N>...>;
};
using Kernel = KernelList<InitializeRows, ReadRows, WriteRows, WeighBags, SumValues, PrepareStep>::With<1, 4>;

// A stable sort by the lowest `bits` of the rows.
struct SortTask {
  const uint32_t* rows;
  const Source* sources;
  uint32_t* sorted_rows;
  Source* sorted_sources;
  int count, bits;
};

// Returns the device's memory, aligned to 16 bytes or more.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes)>;

class Device {
 public:
  explicit Device(Allocator allocator) : allocator_(std::move(allocator)) {}
  virtual ~Device() = default;

  virtual void Launch(int64_t count, const Kernel& kernel) const = 0;  // threads, or warps if it takes a Warp
  virtual void Sort(const SortTask& task) const = 0;
  virtual void Copy(void* to, const void* from, size_t bytes) const = 0;  // either side may be the host's
  virtual void Wait() const = 0;
  // Zeroed words in the host's memory that kernels can write to.
  virtual std::shared_ptr<int64_t[]> Mailbox(size_t count) const = 0;

  template <class T>
  std::shared_ptr<T> Allocate(int64_t count) const {
    return count ? std::static_pointer_cast<T>(allocator_(count * sizeof(T))) : nullptr;
  }

  // It waits, since the values may not outlive the call.
  template <class T>
  std::shared_ptr<T> Upload(const std::vector<T>& values) const {
    const auto copy = Allocate<T>(values.size());
    if (copy) Copy(copy.get(), values.data(), values.size() * sizeof(T));
    Wait();
    return copy;
  }

 private:
  Allocator allocator_;
};

// Whether packs of four can start at these addresses.
template <class... T>
bool Aligned(const T*... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % 16 == 0) && ...);
}

// Calls body(n), where n is the constant 4 or 1: the floats in a pack.
template <class Body>
void WithPacks(bool wide, Body body) {
  wide ? body(std::integral_constant<int, 4>()) : body(std::integral_constant<int, 1>());
}

// `stream` is a cudaStream_t of the calling thread's current context. Only a build with nvcc has this function.
std::unique_ptr<Device> Gpu(void* stream, Allocator allocator);

// Running the threads `backwards` must not change a bit of any result.
std::unique_ptr<Device> Emulator(Allocator allocator, bool backwards = false);

}  // namespace recsys::device
