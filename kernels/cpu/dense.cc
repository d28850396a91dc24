#include "cpu/dense.h"

#include <algorithm>
#include <numeric>

#include "checks.h"

namespace recsys {
namespace {

constexpr int kMaxDotVectors = 4096;
constexpr int64_t kProjectedRows = 128;  // in a task

// Calls body(the task of some samples, the first of them).
template <class Body>
void ForDotTasks(const DotTask& whole, const Threads& threads, Body body) {
  const int64_t padded = (whole.count + 7) / 8 * 8;
  threads.RunRanges(whole.samples, 64, [&](int64_t begin, int64_t end) {
    std::vector<float> scratch(padded * (2 * whole.width + padded) + 16);
    float* aligned = scratch.data() + (-reinterpret_cast<uintptr_t>(scratch.data()) & 63) / sizeof(float);
    body({whole.first + begin * whole.width, whole.rest + begin * (whole.count - 1) * whole.width, end - begin,
          whole.count, whole.width, aligned},
         begin);
  });
}

}  // namespace

DotInteraction::DotInteraction(const float* first, const float* rest, int64_t samples, int64_t width,
                               int64_t rest_width) {
  Require(width >= 1 && width <= kMaxWidth, "dot interaction takes widths of 1 to ", kMaxWidth, ", got ", width);
  Require(rest_width > 0 && rest_width % width == 0, "dot interaction needs whole vectors of width ", width, ", got ",
          rest_width, " values");
  Require(rest_width / width < kMaxDotVectors, "dot interaction takes at most ", kMaxDotVectors, " vectors");
  whole = {first, rest, samples, static_cast<int>(rest_width / width + 1), static_cast<int>(width), nullptr};
}

void DotInteraction::Forward(float* out, const Loops& loops, const Threads& threads) const {
  ForDotTasks(whole, threads, [&](const DotTask& task, int64_t at) { loops.dot(task, out + at * result_width()); });
}

void DotInteraction::Backward(const float* upstream, float* first_gradient, float* rest_gradient, const Loops& loops,
                              const Threads& threads) const {
  ForDotTasks(whole, threads, [&](const DotTask& task, int64_t at) {
    loops.dot_gradient(task, upstream + at * result_width(), first_gradient + at * task.width,
                       rest_gradient + at * (task.count - 1) * task.width);
  });
}

void Projection::Forward(float bias, float* out) const {
  threads.RunRanges(rows, kProjectedRows, [&](int64_t begin, int64_t end) {
    std::fill(out + begin, out + end, bias);
    const float* own = kernel;
    for (const auto& [x, width] : parts) {
      loops.project({x + begin * width, own, static_cast<int>(end - begin), width}, out + begin);
      own += width;
    }
  });
}

void Projection::Backward(const float* upstream, const std::vector<float*>& of_parts, float* of_weights) const {
  int64_t size = 1;
  for (const Part& part : parts) size += part.width;
  SumRanges(rows, kProjectedRows, size, of_weights, threads, [&](int64_t begin, int64_t end, float* own) {
    for (size_t i = 0, at = 0; i < parts.size(); at += parts[i++].width) {
      const auto [x, width] = parts[i];
      loops.projection_gradient({x + begin * width, kernel + at, static_cast<int>(end - begin), width},
                                upstream + begin, of_parts[i] + begin * width, own + at);
    }
    own[size - 1] = std::accumulate(upstream + begin, upstream + end, 0.0f);
  });
}

void UpdateDenseWeights(const std::vector<DenseWeights>& all, const OptimizerStep& step, const Loops& loops,
                        const Threads& threads) {
  Require(step.rule != Rule::kRowwiseAdagrad, "rowwise_adagrad is for tables only");
  constexpr int64_t kTaskSize = 32768;
  std::vector<DenseTask> tasks;
  for (const DenseWeights& one : all) {
    for (int64_t at = 0; at < one.count; at += kTaskSize) {
      DenseTask task{one.weights + at, one.gradients + at, {}, static_cast<int>(std::min(kTaskSize, one.count - at))};
      for (int slot = 0; slot < StateWidth(step.rule, 1); ++slot) task.state[slot] = one.state[slot] + at;
      tasks.push_back(task);
    }
  }
  threads.Run(tasks.size(), [&](int64_t i) { loops.update_dense(tasks[i], step); });
}

}  // namespace recsys
