// Takes the place of kernels/cuda/gpu.cu, whose own copy of CUDA's runtime cannot work with a mock driver.
#include <cuda.h>
#include <cxxabi.h>

#include <typeinfo>

#include "cuda/device.h"
#include "mock.h"

namespace recsys::device {
namespace {

class MockDevice : public Device {
 public:
  MockDevice(void* stream, Allocator allocator)
      : Device(std::move(allocator)), stream_(static_cast<CUstream>(stream)), emulator_(Emulator(nullptr)) {
    if (mock::CurrentDevice() < 0) mock::Fail("an op ran without a context");
  }

  void Launch(int64_t count, const Kernel& kernel) const override {
    if (count == 0) return;
    const char* type = std::visit([](const auto& body) { return typeid(body).name(); }, kernel);
    const std::unique_ptr<char, decltype(&free)> name(abi::__cxa_demangle(type, nullptr, nullptr, nullptr), free);
    mock::Note("launch", stream_, 0, name.get());
    if (mock::Idle()) return;
    const mock::Access access;
    emulator_->Launch(count, kernel);
  }

  // CUB counts the digits, sums the counts, and makes a pass for each byte. Each pass and the counts need a memset.
  void Sort(const SortTask& task) const override {
    for (int i = 0; i < 4 + 2 * ((task.bits + 7) / 8); ++i) mock::Note("launch", stream_, 0, "CUB's sort");
    if (mock::Idle()) return;
    const mock::Access access;
    emulator_->Sort(task);
  }

  void Copy(void* to, const void* from, size_t bytes) const override { mock::Copy(to, from, bytes, stream_); }
  void Wait() const override { cuStreamSynchronize(stream_); }

  std::shared_ptr<int64_t[]> Mailbox(size_t count) const override {
    return {static_cast<int64_t*>(mock::AllocatePinned(count * sizeof(int64_t))), [](int64_t*) {}};
  }

  void* stream() const override { return stream_; }
  std::unique_ptr<Device> NewStream() const override { return Gpu(mock::NewHandle(), nullptr); }
  Event NewEvent() const override { return {mock::NewHandle(), [](void*) {}}; }
  void Record(const Event& event) const override { cuEventRecord(Native(event), stream_); }
  void Follow(const Event& event) const override { cuStreamWaitEvent(stream_, Native(event), 0); }
  void WaitFor(const Event& event) const override { cuEventSynchronize(Native(event)); }

 private:
  static CUevent Native(const Event& event) { return static_cast<CUevent>(event.get()); }

  const CUstream stream_;
  const std::unique_ptr<Device> emulator_;
};

}  // namespace

std::unique_ptr<Device> Gpu(void* stream, Allocator allocator) {
  return std::make_unique<MockDevice>(stream, std::move(allocator));
}

}  // namespace recsys::device
