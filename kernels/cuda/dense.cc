#include "cuda/dense.h"

#include <algorithm>

#include "checks.h"

namespace recsys::device {
namespace {

// Fills the kernel's list with as many jobs as it holds, launches it, and so on.
template <class Body, class Job, class Items>
void LaunchJobs(const Device& device, const Body& kernel, JobList<Job>& list, const std::vector<Job>& jobs,
                Items items) {
  for (size_t next = 0; next < jobs.size();) {
    int64_t warps = 0;
    for (list.count = 0; list.count < list.kMost && next < jobs.size(); ++next) {
      if (items(jobs[next]) == 0) continue;
      list.first_warps[list.count] = warps;
      list.jobs[list.count++] = jobs[next];
      warps += (int64_t{items(jobs[next])} + Body::kWarpItems - 1) / Body::kWarpItems;
    }
    device.Launch(warps, kernel);
  }
}

}  // namespace

void UpdateDense(const Device& device, const std::vector<Weights>& arrays, const Optimizer& optimizer,
                 const StepInputs& step) {
  Require(optimizer.rule != Rule::kRowwiseAdagrad, "row-wise Adagrad is for tables");
  WithRule(device, optimizer, step, [&](const StepRule& rule, auto state) {
    UpdateWeights<state> update{{}, rule};
    LaunchJobs(device, update, update.arrays, arrays, [](const Weights& array) { return array.count; });
  });
}

void Copy(const Device& device, std::vector<Patch> patches) {
  for (Patch& patch : patches) {
    const bool whole = patch.from_type >= Type::kInt32;
    Require(whole == (patch.to_type >= Type::kInt32),
            "floats are copied to floats, and whole numbers to whole numbers");
    Require(patch.terms == 1 || !whole, "only floats are summed");
    Require(int64_t{patch.rows} * patch.width <= INT32_MAX, "at most ", INT32_MAX, " values are copied at once");
    patch.wide = !whole && (patch.width | patch.from_stride | patch.to_stride) % 4 == 0 &&
                 reinterpret_cast<uintptr_t>(patch.from) % (4 * SizeOf(patch.from_type)) == 0 &&
                 reinterpret_cast<uintptr_t>(patch.to) % (4 * SizeOf(patch.to_type)) == 0;
  }
  CopyPatches copy{};
  LaunchJobs(device, copy, copy.patches, patches, [](const Patch& patch) { return patch.packs(); });
}

void ApplyBias(const Device& device, const float* x, const float* bias, int64_t rows, int width, bool relu,
               float* out) {
  WithPacks(width % 4 == 0 && Aligned(x, bias, out), [&](auto n) {
    device.Launch(rows * width / n, AddBias<n>{x, bias, width, relu, out});
  });
}

void BiasBackward::operator()(const Device& device, const float* upstream, const float* result, int64_t rows, int width,
                              float* out, float* bias_gradient) {
  constexpr int64_t kBlocks = 512, kLeastRows = 64;
  Require(rows <= INT32_MAX, "a layer takes at most ", INT32_MAX, " rows");
  if (width == 0) return;
  WithPacks(width % 4 == 0 && Aligned(upstream, result, out, bias_gradient), [&](auto n) {
    BiasGradient<n> kernel{upstream, result, static_cast<uint32_t>(rows), static_cast<uint32_t>(width),
                           LaneGroups::For(std::min(width / n, 16)), 1, out, nullptr, nullptr, bias_gradient};
    kernel.bands = std::max<int64_t>(1, std::min(kBlocks / kernel.strips(), rows / kLeastRows));
    if (counter_count_ < kernel.strips()) {
      counters_ = device.Filled<uint32_t>(kernel.strips(), 0);
      counter_count_ = kernel.strips();
    }
    const auto partial_sums = device.Allocate<float>(int64_t{kernel.bands} * width);
    kernel.partial_sums = partial_sums.get(), kernel.counters = counters_.get();
    device.Launch(kernel.bands * kernel.strips(), kernel);
  });
}

}  // namespace recsys::device
