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

using Kernel = std::variant<InitializeRows, ReadRows, WriteRows, WeighBags, RouteIds, PoolRows<1>, PoolRows<4>,
                            SumSpans<1>, SumSpans<4>, TotalRows<1>, TotalRows<4>, SumSquares<1>, SumSquares<4>,
                            SumValues, PrepareStep, SquarePacks<1>, SquarePacks<4>, RateRows, UpdateRows<1>,
                            UpdateRows<4>, DotForward<1>, DotForward<4>, DotBackward<1>, DotBackward<4>>;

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

  virtual void Launch(int64_t threads, const Kernel& kernel) const = 0;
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

  // Launches K<4> or K<1>, made of `fields`, with a thread for each of its packs in `floats`.
  template <template <int> class K, class... Fields>
  void LaunchPacks(bool wide, int64_t floats, Fields... fields) const {
    wide ? Launch(floats / 4, K<4>{fields...}) : Launch(floats, K<1>{fields...});
  }

 private:
  Allocator allocator_;
};

// Whether packs of four can start at these addresses.
template <class... T>
bool Aligned(const T*... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % 16 == 0) && ...);
}

// `stream` is a cudaStream_t of the calling thread's current context. Only a build with nvcc has this function.
std::unique_ptr<Device> Gpu(void* stream, Allocator allocator);

// Running the threads `backwards` must not change a bit of any result.
std::unique_ptr<Device> Emulator(Allocator allocator, bool backwards = false);

}  // namespace recsys::device
