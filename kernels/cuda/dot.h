// Launches the dot interaction. All pointers, also the task's, are to the device's memory.
#pragma once

#include "cpu/loops.h"
#include "cuda/device.h"

namespace recsys::device {

inline void Interact(const Device& device, const DotTask& task, float* out) {
  const DotVectors in{task.first, task.rest, task.count, task.width};
  const int64_t threads = task.samples * in.tiles();
  const bool wide = in.width % 4 == 0 && Aligned(in.first, in.rest);
  wide ? device.Launch(threads, DotForward<4>{in, out}) : device.Launch(threads, DotForward<1>{in, out});
}

inline void InteractBackward(const Device& device, const DotTask& task, const float* upstream, float* first_gradient,
                             float* rest_gradient) {
  const DotVectors in{task.first, task.rest, task.count, task.width};
  const bool wide = in.width % 4 == 0 && Aligned(in.first, in.rest, first_gradient, rest_gradient);
  device.LaunchPacks<DotBackward>(wide, task.samples * in.blocks() * in.width, in, upstream, first_gradient,
                                  rest_gradient);
}

}  // namespace recsys::device
