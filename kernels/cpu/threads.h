// The threading rule of every kernel: work is cut into tasks by the data alone, and no two tasks write the same
// place. Results are therefore bit-identical for any number of threads.
#pragma once

#include <algorithm>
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

// Adds `count` arrays of `size` values, which follow each other, into the first. The order depends on `count` alone.
template <class T>
void SumParts(T* parts, int64_t count, int64_t size, const Threads& threads) {
  constexpr int64_t kGroup = 64, kColumns = 2048;
  const int64_t ranges = (size + kColumns - 1) / kColumns;
  for (int64_t step = 1; step < count; step *= kGroup) {
    threads.Run((count + step * kGroup - 1) / (step * kGroup) * ranges, [&](int64_t task) {
      const int64_t first = task / ranges * step * kGroup, begin = task % ranges * kColumns;
      const int64_t end = std::min(size, begin + kColumns);
      for (int64_t part = first + step; part < std::min(count, first + step * kGroup); part += step) {
        for (int64_t k = begin; k < end; ++k) parts[first * size + k] += parts[part * size + k];
      }
    });
  }
}

// How long this process has had several tasks to run at once. The rest of its time is serial.
double ParallelSeconds();

}  // namespace recsys
