// The work that crosses streams: batches on their way to the GPU, and NCCL. Each step first fills a large buffer, so
// that the host runs ahead, and an event that is missing shows as a stale value.
#include "cuda/dense.h"
#include "cuda/nccl.h"
#include "cuda/staging.h"
#include "tests/gpu_trial.h"

namespace recsys::device {
namespace {

constexpr int kSteps = 20;

class Ballast {
 public:
  explicit Ballast(const Bench& bench)
      : bench_(bench), packs_(bench.stream() ? 1 << 24 : 1), memory_(bench.Allocate<char>(16 * packs_)) {}
  void Queue() const { bench_.Launch(packs_, Fill{memory_.get(), 0}); }

 private:
  const Bench& bench_;
  const int64_t packs_;
  const std::shared_ptr<char> memory_;
};

}  // namespace

void CheckStaging(const Bench& bench) {
  constexpr int kMost = 1 << 16, kLag = Staging::kTurns - 1;
  const Allocator pinned = [&](size_t bytes) {
    const auto words = bench.Mailbox(bytes / 8);
    return std::shared_ptr<void>(words, words.get());
  };
  const Ballast ballast(bench);
  const auto floats = bench.Allocate<float>(kMost);
  const auto ids = bench.Allocate<int64_t>(kSteps);
  Staging staging(bench);
  std::vector<int64_t> expected;
  for (int32_t step = 0; step < kSteps; ++step) {
    const std::vector<float> values(step < kSteps / 2 ? kMost / 2 : kMost, step);
    ballast.Queue();
    staging.Send(bench, pinned,
                 {{&step, ids.get() + step, 1, Type::kInt32, Type::kInt64},
                  {values.data(), floats.get(), static_cast<int64_t>(values.size()), Type::kFloat32, Type::kFloat32}});
    staging.Post(bench, floats.get() + values.size() - 2, 2);
    expected.push_back(step);
    if (step < kSteps / 3) continue;  // nothing then holds the host back
    Expect(staging.Fetch(bench, kLag) == std::vector<float>(2, step - kLag), "a step's results are another's");
  }
  Expect(bench.Download(ids, kSteps) == expected, "a step was given another's batch");
}

// NCCL allows a GPU only one rank, so this shows that the calls and their order are right, and not the transport.
void CheckNccl(const Bench& bench, const std::string& library) {
  constexpr int kCount = 1 << 16;
  Nccl nccl(bench, library, Nccl::NewId(library), 0, 1);
  const Ballast ballast(bench);
  const auto work = bench.Filled<float>(3 * kCount, 0), one = bench.Upload(std::vector<float>(kCount, 1));
  float *a = work.get(), *b = a + kCount, *c = b + kCount;
  for (int step = 0; step < kSteps; ++step) {
    ballast.Queue();
    ApplyBias(bench, a, one.get(), 1, kCount, false, b);
    nccl.AllToAll(bench, b, c, kCount * sizeof(float));
    nccl.StartAllReduce(bench, c, a, kCount, Nccl::Number::kFloat32);
    nccl.Finish(bench);
    ApplyBias(bench, a, one.get(), 1, kCount, false, b);
    nccl.AllGather(bench, b, a, kCount * sizeof(float));
  }
  Expect(bench.Download(work, kCount) == std::vector<float>(kCount, 2 * kSteps), "NCCL's results are stale or wrong");
}

}  // namespace recsys::device
