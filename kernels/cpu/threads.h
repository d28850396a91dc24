// The threading rule of every kernel: work is cut into tasks by the data alone, and no two tasks write the same
// place. Results are therefore bit-identical for any number of threads.
#pragma once

#include <cstdint>
#include <functional>

namespace recsys {

struct Threads {
  int count = 1;
  std::function<void(std::function<void()>)> schedule;  // runs a function on another thread

  // Runs body(0) ... body(tasks - 1), the caller taking part. Rethrows the exception of the lowest task that threw.
  void Run(int64_t tasks, const std::function<void(int64_t)>& body) const;

  // Runs body(begin, end) over [0, total) in ranges of `size`.
  void RunRanges(int64_t total, int64_t size, const std::function<void(int64_t, int64_t)>& body) const;
};

}  // namespace recsys
