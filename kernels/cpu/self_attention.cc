#include "cpu/self_attention.h"

#include <memory>

namespace recsys {
namespace {

constexpr int64_t kTaskRows = 128;

struct alignas(64) Line {
  float values[16];
};

// Calls body(a task of some rows with its scratch, its own sums), and adds those up in order.
template <class Body>
void SumTasks(const SelfAttention& attention, int64_t size, float* out, Body body) {
  SumRanges(attention.whole.end, kTaskRows, size, out, attention.threads, [&](int64_t begin, int64_t end, float* sums) {
    SelfAttentionTask task = attention.whole;
    const std::unique_ptr<Line[]> scratch(new Line[SelfAttentionScratch(task.fields, task.width, task.heads) / 16]);
    task.first = begin, task.end = end, task.scratch = scratch[0].values;
    body(task, sums);
  });
}

}  // namespace

void SelfAttention::Forward(float* result) const {
  SumTasks(*this, 0, nullptr, [&](const SelfAttentionTask& task, float*) { loops.self_attention(task, result); });
}

void SelfAttention::Backward(const float* upstream, float* of_projected, float* of_residual, float* of_norm) const {
  SumTasks(*this, 2 * whole.width, of_norm, [&](const SelfAttentionTask& task, float* sums) {
    loops.self_attention_gradient(task, upstream, of_projected, of_residual, sums);
  });
}

}  // namespace recsys
