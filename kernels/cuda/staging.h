// Carries each batch to the GPU and each step's few results back, without the host waiting for the step.
//
// A batch is packed into pinned memory and copied on a stream of its own, while earlier steps run. Buffers are used in
// turn, so the host waits only when it is kTurns steps ahead. Calls must not overlap.
#pragma once

#include <array>

#include "cuda/device.h"

namespace recsys::device {

class Staging {
 public:
  static constexpr int kTurns = 4, kMostResults = 16;

  struct Array {
    const void* from;  // in the host's memory
    void* to;
    int64_t count;
    Type from_type, to_type;
  };

  explicit Staging(const Device& device);

  // The arrays may be changed once this returns. `pinned` allocates the host's page-locked memory.
  void Send(const Device& device, const Allocator& pinned, const std::vector<Array>& arrays);

  // Queues the results' copy to the host. The last kTurns can be fetched, the latest being of age 0.
  void Post(const Device& device, const float* results, int64_t count);
  std::vector<float> Fetch(const Device& device, int64_t age) const;

 private:
  struct Turn {
    std::shared_ptr<void> pinned;
    std::shared_ptr<char> copy;
    int64_t bytes = 0;
    Event copied, unpacked, posted;
    int result_count = 0;
  };

  float* ResultsOf(int64_t number) const {
    return reinterpret_cast<float*>(results_.get()) + number % kTurns * kMostResults;
  }

  std::unique_ptr<Device> copier_;
  std::array<Turn, kTurns> turns_;
  std::shared_ptr<int64_t[]> results_;
  int64_t sent_ = 0, posted_ = 0;
};

}  // namespace recsys::device
