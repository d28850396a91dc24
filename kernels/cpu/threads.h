// The threading rule of every kernel: work is cut into tasks by the data alone, and no two tasks write the same
// place. Results are therefore bit-identical for any number of threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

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

// Calls body(begin, end, `size` sums of its own) for each range of `each` rows, and adds those sums into `out`.
template <class T, class Body>
void SumRanges(int64_t rows, int64_t each, int64_t size, T* out, const Threads& threads, Body body) {
  const int64_t tasks = (rows + each - 1) / each;
  std::vector<T> parts(std::max<int64_t>(tasks, 1) * size);
  threads.RunRanges(rows, each, [&](int64_t begin, int64_t end) {
    body(begin, end, parts.data() + begin / each * size);
  });
  SumParts(parts.data(), tasks, size, threads);
  if (out) std::copy_n(parts.begin(), size, out);
}

// How long this process has had several tasks to run at once. The rest of its time is serial.
double ParallelSeconds();

}  // namespace recsys
