#include "cpu/norm.h"

namespace recsys {
namespace {

constexpr int64_t kTaskRows = kTileSize;

// Calls body(the task of some rows, the first of them).
template <class Body>
void ForTasks(const Norm& norm, Body body) {
  norm.threads.RunRanges(norm.whole.rows, kTaskRows, [&](int64_t begin, int64_t end) {
    body(SomeRows(norm.whole, begin, end - begin), begin);
  });
}

// Each task has sums of its own, and those are added in order.
template <class T>
void SumColumns(const Norm& norm, void (*loop)(const NormTask&, T*), T* out) {
  SumRanges(norm.whole.rows, kTaskRows, int64_t{2} * norm.whole.width, out, norm.threads,
            [&](int64_t begin, int64_t end, T* sums) { loop(SomeRows(norm.whole, begin, end - begin), sums); });
}

}  // namespace

NormTask SomeRows(NormTask task, int64_t first, int64_t count) {
  task.rows = count;
  if (task.mask) task.mask += first;
  for (const float** matrix : {&task.x, &task.result, &task.upstream}) {
    if (*matrix) *matrix += first * task.width;
  }
  return task;
}

void Norm::Moments(double* out) const { SumColumns(*this, loops.norm_moments, out); }

void Norm::GradientSums(float* out) const { SumColumns(*this, loops.norm_gradient_sums, out); }

void Norm::Forward(const float* shift, Dropping dropping, float* out) const {
  ForTasks(*this, [&](const NormTask& task, int64_t at) {
    Dropping own = dropping;
    own.first_row += at;
    loops.normalize(task, shift, own, out + at * task.width);
  });
}

void Norm::Backward(const float* offset, const float* slope, float* out) const {
  ForTasks(*this, [&](const NormTask& task, int64_t at) {
    loops.norm_gradient(task, offset, slope, out + at * task.width);
  });
}

}  // namespace recsys
