#include "cpu/threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>

namespace recsys {
namespace {

// Shared with the helpers, which may get their turn only after the caller has returned.
struct Progress {
  std::atomic<int64_t> next{0};
  std::mutex mutex;
  std::condition_variable finished;
  int64_t done = 0;
  int64_t failed_task = INT64_MAX;
  std::exception_ptr failure;
};

// A clock that runs while any of these exist. Ops may overlap, and the time that they share counts once.
struct ParallelSection {
  using Clock = std::chrono::steady_clock;

  ParallelSection() {
    const std::lock_guard lock(mutex);
    if (open++ == 0) opened = Clock::now();
  }
  ~ParallelSection() {
    const std::lock_guard lock(mutex);
    if (--open == 0) total += Clock::now() - opened;
  }

  static inline std::mutex mutex;
  static inline int open = 0;
  static inline Clock::time_point opened;
  static inline std::chrono::duration<double> total{};
};

}  // namespace

double ParallelSeconds() {
  const std::lock_guard lock(ParallelSection::mutex);
  return ParallelSection::total.count();
}

void Threads::Run(int64_t tasks, const std::function<void(int64_t)>& body) const {
  std::optional<ParallelSection> section;
  if (tasks > 1) section.emplace();
  const auto progress = std::make_shared<Progress>();
  const auto work = [progress, tasks, body = &body] {
    int64_t done = 0;
    for (int64_t task; (task = progress->next++) < tasks; ++done) {
      try {
        (*body)(task);
      } catch (...) {
        const std::lock_guard lock(progress->mutex);
        if (task > progress->failed_task) continue;
        progress->failed_task = task;
        progress->failure = std::current_exception();
      }
    }
    const std::lock_guard lock(progress->mutex);
    if ((progress->done += done) == tasks) progress->finished.notify_one();
  };
  for (int64_t helper = 1; helper < std::min<int64_t>(count, tasks); ++helper) schedule(work);
  work();
  std::unique_lock lock(progress->mutex);
  progress->finished.wait(lock, [&] { return progress->done == tasks; });
  if (progress->failure) std::rethrow_exception(progress->failure);
}

void Threads::RunRanges(int64_t total, int64_t size, const std::function<void(int64_t, int64_t)>& body) const {
  Run((total + size - 1) / size, [&](int64_t task) { body(task * size, std::min(total, (task + 1) * size)); });
}

}  // namespace recsys
