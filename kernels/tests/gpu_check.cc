// check [--emulate] [--quick] [--nccl LIBRARY]: every GPU kernel against the CPU's, on seeded awkward cases and
// without TensorFlow. Each case runs twice, and must give the same bits. --quick runs the first cases, once.
#include <algorithm>
#include <cstdio>

#include "tests/gpu_trial.h"

namespace recsys::device {
namespace {

constexpr int kCases = 10 * kRules;  // every rule meets narrow and wide packs, crowded and not
constexpr int kQuickCases = 3 * kRules, kSorts = 10;

void Check(const std::vector<std::string>& arguments) {
  const auto find = [&](const char* option) { return std::find(arguments.begin(), arguments.end(), option); };
  const bool emulate = find("--emulate") != arguments.end(), quick = find("--quick") != arguments.end();
  const std::string library = arguments.end() - find("--nccl") > 1 ? find("--nccl")[1] : "";
  const int cases = quick ? kQuickCases : kCases;
  const auto once = emulate ? EmulatedBench(false) : GpuBench(false);
  const auto again = emulate ? EmulatedBench(true) : GpuBench(true);
  for (int seed = 0; seed < cases; ++seed) {
    for (const auto check : {CheckTables, CheckHashTables, CheckDense, CheckSort}) {
      if (check == CheckSort && seed >= kSorts) continue;
      try {
        const std::vector<float> results = check(*once, seed);
        Expect(quick || results == check(*again, seed), "a second run gave other bits");
      } catch (const std::exception& error) {
        Expect(false, "case " + std::to_string(seed) + ": " + error.what());
      }
    }
  }
  Expect(once->launched.size() == std::variant_size_v<Kernel> && once->long_sorts,
         "no case reached some of the kernels");
  CheckStaging(*again);
  if (!emulate && !quick) CheckFarRow(*once);
  std::printf("%zu kernels match the CPU's in %d cases, on %s\n", once->launched.size(), cases, once->name.c_str());
  if (!library.empty()) {
    CheckNccl(*again, library);
    std::printf("NCCL's collectives work on one rank\n");
  }
}

}  // namespace
}  // namespace recsys::device

int main(int count, char** arguments) {
  try {
    recsys::device::Check({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
