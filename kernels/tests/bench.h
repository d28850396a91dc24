// The device that gpu_check.cc and gpu_benchmark.cc work on: a GPU, or the emulator.
#pragma once

#include <cstdlib>
#include <cstring>
#include <map>
#include <set>
#include <stdexcept>
#include <string>

#include "cuda/device.h"

#ifdef RECSYS_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

namespace recsys::device {

// Passes everything on, and notes what was asked for.
class Bench : public Device {
 public:
  Bench(std::string name, Allocator allocator, std::unique_ptr<Device> device)
      : Device(std::move(allocator)), name(std::move(name)), device_(std::move(device)) {}

  void Launch(int64_t threads, const Kernel& kernel) const override {
    if (threads) launched.insert(kernel.index());
    if (sorts || !std::holds_alternative<SortTables>(kernel)) device_->Launch(threads, kernel);
  }
  void Sort(const SortTask& task) const override {
    ++long_sorts;
    if (sorts) device_->Sort(task);
  }
  void Copy(void* to, const void* from, size_t bytes) const override {
    ++stalls;
    device_->Copy(to, from, bytes);
  }
  void Wait() const override {
    ++stalls;
    device_->Wait();
  }
  std::shared_ptr<int64_t[]> Mailbox(size_t count) const override { return device_->Mailbox(count); }
  void* stream() const override { return device_->stream(); }
  std::unique_ptr<Device> NewStream() const override { return device_->NewStream(); }
  Event NewEvent() const override { return device_->NewEvent(); }
  void Record(const Event& event) const override { device_->Record(event); }
  void Follow(const Event& event) const override { device_->Follow(event); }
  void WaitFor(const Event& event) const override { device_->WaitFor(event); }

  const std::string name;
  bool sorts = true;  // if not, what an earlier sort left is used again
  mutable std::set<size_t> launched;
  mutable int64_t long_sorts = 0;
  mutable int64_t stalls = 0;  // calls that may block the host

 private:
  const std::unique_ptr<Device> device_;
};

// Fresh memory reads as NaN, or as a row outside every table.
inline std::unique_ptr<Bench> EmulatedBench(bool backwards) {
  const Allocator allocate = [](size_t bytes) {
    return std::shared_ptr<void>(std::memset(std::malloc(bytes), 0xFF, bytes), std::free);
  };
  return std::make_unique<Bench>("the emulator on the host", allocate, Emulator(allocate, backwards));
}

// To `recycle` is to keep small freed buffers for the next request of their size, as TensorFlow would. Otherwise each is
// fresh, which lets compute-sanitizer see reads of what was never written.
inline std::unique_ptr<Bench> GpuBench([[maybe_unused]] bool recycle) {
#ifdef RECSYS_HAS_CUDA
  static const auto check = [](cudaError_t error) {
    if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
  };
  cudaDeviceProp properties;
  cudaStream_t stream;
  check(cudaGetDeviceProperties(&properties, 0));
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto spare = std::make_shared<std::multimap<size_t, void*>>();
  const Allocator allocate = [=](size_t bytes) {
    void* memory = nullptr;
    if (const auto kept = spare->extract(bytes)) {
      memory = kept.mapped();
    } else {
      check(cudaMalloc(&memory, bytes));
    }
    return std::shared_ptr<void>(memory, [=](void* freed) {
      if (recycle && bytes < (100 << 20)) {
        spare->emplace(bytes, freed);
      } else {
        cudaStreamSynchronize(stream);
        cudaFree(freed);
      }
    });
  };
  return std::make_unique<Bench>(properties.name, allocate, Gpu(stream, allocate));
#else
  throw std::runtime_error("this program was built without CUDA; it takes only --emulate");
#endif
}

}  // namespace recsys::device
