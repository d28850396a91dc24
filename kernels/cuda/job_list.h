// Several pieces of work in one launch. The list travels in the launch's arguments, so nothing is copied for it.
#pragma once

#include "cuda/warp.h"

namespace recsys::device {

template <class Job>
struct JobList {
  static constexpr int kMost = 64;

  struct Share {
    int job;
    uint32_t nth;  // of the job's warps
  };

  RECSYS_PORTABLE Share Of(Warp warp) const {
    int job = 0;
    RECSYS_UNROLL
    for (int step = kMost / 2; step > 0; step /= 2) {
      if (job + step < count && first_warps[job + step] <= warp.index) job += step;
    }
    return {job, warp.index - first_warps[job]};
  }

  int count;
  uint32_t first_warps[kMost];
  Job jobs[kMost];
};

}  // namespace recsys::device
