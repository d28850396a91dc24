// A layer with one output, such as a logit. It is bound by memory, so each direction is one pass over the input.
#pragma once

#include "cpu/loops.h"
#include "cpu/simd.h"

namespace recsys {
namespace {

void Project(const ProjectionTask& task, float* sums) {
  const int width = task.width;
  for (int r = 0; r < task.rows; ++r) {
    const float* x = task.x + int64_t{r} * width;
    const auto product = [&](int at) RECSYS_INLINE { return Load<kLanes>(x + at) * Load<kLanes>(task.kernel + at); };
    Floats<kLanes> even = {}, odd = {};
    int at = 0;
    for (; at + 2 * kLanes <= width; at += 2 * kLanes) even += product(at), odd += product(at + kLanes);
    even += odd;
    if (at < width) {  // whole vectors here too, so that every build fuses the same multiply-adds
      float last[2][2 * kLanes] = {};
      for (int k = 0; at + k < width; ++k) last[0][k] = x[at + k], last[1][k] = task.kernel[at + k];
      for (int k = 0; k < 2 * kLanes; k += kLanes) even += Load<kLanes>(last[0] + k) * Load<kLanes>(last[1] + k);
    }
    float sum = sums[r];
    for (int lane = 0; lane < kLanes; ++lane) sum += even[lane];
    sums[r] = sum;
  }
}

void ProjectionGradient(const ProjectionTask& shared_task, const float* upstream, float* of_x, float* of_kernel) {
  const ProjectionTask task = shared_task;
  for (int r = 0; r < task.rows; ++r) {
    const int64_t first = int64_t{r} * task.width;
    const float factor = upstream[r];
    ForTiles<1>(task.width, [&](auto tile, int k) RECSYS_INLINE {
      constexpr int N = tile.lanes;
      Store(of_kernel + k, Load<N>(of_kernel + k) + factor * Load<N>(task.x + first + k));
      Store(of_x + first + k, factor * Load<N>(task.kernel + k));
    });
  }
}

}  // namespace
}  // namespace recsys
