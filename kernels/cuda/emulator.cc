// Runs the GPU's kernels on the host, one thread after another. It is for checking them, not for speed.
#include <algorithm>
#include <cstring>

#include "cuda/device.h"

namespace recsys::device {
namespace {

class HostDevice : public Device {
 public:
  HostDevice(Allocator allocator, bool backwards) : Device(std::move(allocator)), backwards_(backwards) {}

  void Launch(int64_t count, const Kernel& kernel) const override {
    std::visit([&](const auto& body) { Run(count, body); }, kernel);
  }

  void Sort(const SortTask& task) const override {
    const uint64_t mask = (uint64_t{1} << task.bits) - 1;
    std::vector<uint64_t> order(task.count);
    for (int i = 0; i < task.count; ++i) order[i] = (task.rows[i] & mask) << 32 | i;
    std::sort(order.begin(), order.end());
    for (int i = 0; i < task.count; ++i) {
      task.sorted_rows[i] = task.rows[static_cast<uint32_t>(order[i])];
      task.sorted_sources[i] = task.sources[static_cast<uint32_t>(order[i])];
    }
  }

  void Copy(void* to, const void* from, size_t bytes) const override { std::memcpy(to, from, bytes); }

  void Wait() const override {}

  std::shared_ptr<int64_t[]> Mailbox(size_t count) const override {
    return std::shared_ptr<int64_t[]>(new int64_t[count]());
  }

  void* stream() const override { return nullptr; }
  std::unique_ptr<Device> NewStream() const override { return Emulator(nullptr, backwards_); }
  Event NewEvent() const override { return nullptr; }
  void Record(const Event&) const override {}
  void Follow(const Event&) const override {}
  void WaitFor(const Event&) const override {}

 private:
  template <class Body>
  void Run(int64_t count, const Body& body) const {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = backwards_ ? count - 1 - i : i;
      if constexpr (kTakesBlock<Body>) {
        const std::unique_ptr<typename Block<Body>::Memory> memory(new typename Block<Body>::Memory);
        std::memset(static_cast<void*>(memory.get()), 0xFF, sizeof *memory);
        body(Block<Body>{static_cast<uint32_t>(index), memory.get(), backwards_});
      } else if constexpr (kTakesWarp<Body>) {
        std::vector<float> scratch(kScratchOf<Body>, NAN);
        body(Warp{static_cast<uint32_t>(index), scratch.data(), backwards_});
      } else {
        body(index);
      }
    }
  }

  const bool backwards_;
};

}  // namespace

std::unique_ptr<Device> Emulator(Allocator allocator, bool backwards) {
  return std::make_unique<HostDevice>(std::move(allocator), backwards);
}

}  // namespace recsys::device
