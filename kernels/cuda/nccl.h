// NCCL's collectives, queued on the device's stream like kernels, so that the host never waits for them.
//
// NCCL is loaded when it is first asked for. Every rank must make the same calls in the same order.
#pragma once

#include <array>
#include <string>

#include "cuda/device.h"

namespace recsys::device {

class Nccl {
 public:
  using Id = std::array<char, 128>;
  enum class Number { kInt64 = 4, kFloat16 = 6, kFloat32 = 7, kFloat64 = 8 };  // as nccl.h numbers them

  // `library` is as dlopen takes it. One rank makes the id, and all are given it.
  static Id NewId(const std::string& library);
  // It returns once all ranks have come.
  Nccl(const Device& device, const std::string& library, const Id& id, int rank, int size);
  ~Nccl();

  int size() const { return size_; }

  void AllReduce(const Device& device, const void* in, void* out, size_t count, Number type);
  // The same beside the device's later work, which must leave both arrays alone until Finish.
  void StartAllReduce(const Device& device, const void* in, void* out, size_t count, Number type);
  void Finish(const Device& device) const { device.Follow(finished_); }

  // `bytes` is what goes to each rank.
  void AllGather(const Device& device, const void* in, void* out, size_t bytes);
  void AllToAll(const Device& device, const void* in, void* out, size_t bytes);

 private:
  struct Library;
  class Threads;

  template <class Body>
  void Together(Body body);

  std::unique_ptr<const Library> library_;
  std::shared_ptr<Threads> threads_;
  void* communicator_ = nullptr;
  int size_;
  std::unique_ptr<Device> beside_;
  Event started_, finished_;
};

}  // namespace recsys::device
