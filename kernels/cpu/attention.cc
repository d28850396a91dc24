#include "cpu/attention.h"

#include <algorithm>
#include <vector>

namespace recsys {
namespace {

constexpr int64_t kMostTasks = 64, kFewestRows = 16;

// Calls body(a task of some rows, its own sums), and adds those up in order. The tasks depend on the rows alone.
template <class T, class Body>
void SumTasks(const Attention& attention, int64_t size, T* out, Body body) {
  const int64_t rows = attention.whole.end, each = std::max(kFewestRows, (rows + kMostTasks - 1) / kMostTasks);
  SumRanges(rows, each, size, out, attention.threads, [&](int64_t begin, int64_t end, T* sums) {
    AttentionTask task = attention.whole;
    task.first = begin, task.end = end;
    body(task, sums);
  });
}

}  // namespace

void Attention::Inputs(const float* base, float* x, double* sums) const {
  SumTasks(*this, 2 * whole.hidden, sums, [&](const AttentionTask& task, double* own) {
    std::vector<float> scratch(whole.width * whole.hidden);
    loops.attention_inputs(task, base, scratch.data(), x, own);
  });
}

void Attention::Forward(float bias, float* weights, float* result) const {
  SumTasks<float>(*this, 0, nullptr,
                  [&](const AttentionTask& task, float*) { loops.attend(task, bias, weights, result); });
}

void Attention::GradientSums(float* of_weights, float* of_curve) const {
  SumTasks(*this, 5 * whole.hidden, of_curve,
           [&](const AttentionTask& task, float* own) { loops.attention_gradient_sums(task, of_weights, own); });
}

void Attention::Backward(AttentionGradients gradients) const {
  const int width = whole.width, hidden = whole.hidden, size = width * hidden;
  std::vector<float> turned(2 * size);
  for (int at = 0; at < 2 * size; ++at) {
    turned[at / size * size + at % hidden * width + at % size / hidden] = whole.kernels[at];
  }
  gradients.turned = turned.data();
  SumTasks(*this, 2 * size, gradients.kernels, [&](const AttentionTask& task, float* sums) {
    std::vector<float> scratch(2 * size + whole.length * hidden);
    AttentionGradients own = gradients;
    own.kernels = sums, own.scratch = scratch.data();
    loops.attention_gradient(task, own);
  });
}

}  // namespace recsys
