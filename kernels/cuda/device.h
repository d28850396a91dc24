// The little that differs between a GPU (gpu.cu) and its emulation on the host (emulator.cc). Work is queued in order,
// and only the two Waits block. Memory may be released once its last use is queued.
#pragma once

#include <functional>
#include <memory>
#include <variant>
#include <vector>

#include "cuda/copy_kernels.h"
#include "cuda/dense_kernels.h"
#include "cuda/dot_kernels.h"
#include "cuda/hash_kernels.h"
#include "cuda/sort_kernels.h"
#include "cuda/update_kernels.h"

namespace recsys::device {

template <class... Others>
struct KernelList {
  template <int... N>
  using With = std::variant<Others..., PoolRows<N>..., SumCarries<N>..., TotalRows<N>..., SumSquares<N>...,
                            UpdateRows<N, 0>..., UpdateRows<N, 1>..., UpdateRows<N, 2>..., DotForward<N, true>...,
                            DotForward<N, false>..., DotBackward<N>..., AddBias<N>..., BiasGradient<N>...>;
};
using Kernel = KernelList<Fill, InitializeRows, ReadRows, WriteRows, WeighBags, SortTables, SumValues, PrepareStep,
                          SightKeys, AdmitKeys, ResolveKeys, IndexPartitions, ReadEntries, CopyPatches, LogLoss,
                          UpdateWeights<0>, UpdateWeights<1>, UpdateWeights<2>>::With<1, 4>;

// A point in a stream's work.
using Event = std::shared_ptr<void>;

// Returns the device's memory, aligned to 16 bytes or more.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes)>;

class Device {
 public:
  explicit Device(Allocator allocator) : allocator_(std::move(allocator)) {}
  virtual ~Device() = default;

  virtual void Launch(int64_t count, const Kernel& kernel) const = 0;  // threads, warps or blocks, as it takes
  virtual void Sort(const SortTask& task) const = 0;
  virtual void Copy(void* to, const void* from, size_t bytes) const = 0;  // either side may be the host's
  virtual void Wait() const = 0;
  // Zeroed words in the host's memory that kernels can write to.
  virtual std::shared_ptr<int64_t[]> Mailbox(size_t count) const = 0;

  virtual void* stream() const = 0;
  // Another stream of the same GPU, whose work may overlap this one's. It cannot allocate.
  virtual std::unique_ptr<Device> NewStream() const = 0;
  virtual Event NewEvent() const = 0;
  virtual void Record(const Event& event) const = 0;   // moves it to the end of what is queued here
  virtual void Follow(const Event& event) const = 0;   // what is queued here from now on comes after it
  virtual void WaitFor(const Event& event) const = 0;  // the host does, unless the GPU has passed it

  template <class T>
  std::shared_ptr<T> Allocate(int64_t count) const {
    return count ? std::static_pointer_cast<T>(allocator_(count * sizeof(T))) : nullptr;
  }

  template <class T>
  std::shared_ptr<T> Filled(int64_t count, uint8_t byte) const {
    const int64_t packs = (count * sizeof(T) + 15) / 16;
    const auto memory = Allocate<char>(16 * packs);
    Launch(packs, Fill{memory.get(), byte});
    return std::reinterpret_pointer_cast<T>(memory);
  }

  template <class T>
  std::vector<T> Download(const std::shared_ptr<T>& from, int64_t count) const {
    std::vector<T> values(count);
    if (count) Copy(values.data(), from.get(), count * sizeof(T));
    Wait();
    return values;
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

// `stream` is a cudaStream_t of the calling thread's current context. Only a build with nvcc has these two functions.
std::unique_ptr<Device> Gpu(void* stream, Allocator allocator);
int ToolkitVersion();  // 12050 is CUDA 12.5

// Running the threads `backwards` must not change a bit of any result.
std::unique_ptr<Device> Emulator(Allocator allocator, bool backwards = false);

}  // namespace recsys::device
