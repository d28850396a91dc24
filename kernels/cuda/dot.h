// Launches the dot interaction. All pointers, also the task's, are to the device's memory.
#pragma once

#include "cpu/loops.h"
#include "cuda/device.h"

namespace recsys::device {

template <class... Kernels>
void LaunchForSamples(const Device& device, int64_t samples, const Kernels&... kernels) {
  (device.Launch(samples * kernels.warps(), kernels), ...);
}

inline void Interact(const Device& device, const DotTask& task, float* out) {
  const DotVectors in{task.first, task.rest, task.count, task.width};
  WithPacks(in.width % 4 == 0 && Aligned(in.first, in.rest), [&](auto n) {
    LaunchForSamples(device, task.samples, DotForward<n, true>{in, out}, DotForward<n, false>{in, out});
  });
}

inline void InteractBackward(const Device& device, const DotTask& task, const float* upstream, float* first_gradient,
                             float* rest_gradient) {
  const DotVectors in{task.first, task.rest, task.count, task.width};
  WithPacks(in.width % 4 == 0 && Aligned(in.first, in.rest, first_gradient, rest_gradient), [&](auto n) {
    LaunchForSamples(device, task.samples, DotBackward<n>{in, upstream, first_gradient, rest_gradient});
  });
}

}  // namespace recsys::device
