// What the checks of the GPU's kernels share. A trial is seeded, and keeps all that the device computed, so that two
// runs of it can be compared bit for bit.
#pragma once

#include <cmath>
#include <random>
#include <string>
#include <vector>

#include "tests/bench.h"

namespace recsys::device {

constexpr int kRules = 9;  // the last is Adam on every row

inline void Expect(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

class Trial {
 public:
  Trial(const Bench& bench, int seed) : bench_(bench), seed_(seed), engine_(seed) {}

  std::vector<float> results;

 protected:
  int64_t Between(int64_t low, int64_t high) { return low + engine_() % (high - low + 1); }

  std::vector<float> Floats(size_t count, float bound = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = bound * (Between(-100000, 100000) / 1e5f);
    return values;
  }

  bool every_row() const { return seed_ % kRules == kRules - 1; }
  Optimizer OwnOptimizer() const {
    return {every_row() ? Rule::kAdam : static_cast<Rule>(seed_ % kRules), 0.9f, 0.95f, 0.05f, 0.1f, 0.05f, 0.2f};
  }

  // Returns how many values differ at all.
  int64_t Compare(const std::string& what, const std::vector<float>& found, const std::vector<float>& expected,
                  double relative = 1e-4, double absolute = 1e-4) {
    Expect(found.size() == expected.size(), what + ": the sizes differ");
    int64_t different = 0;
    for (size_t i = 0; i < found.size(); ++i) {
      different += found[i] != expected[i];
      if (std::abs(found[i] - expected[i]) <= absolute + relative * std::abs(expected[i])) continue;
      Expect(false, what + "[" + std::to_string(i) + "] is " + std::to_string(found[i]) + ", and on the CPU " +
                        std::to_string(expected[i]));
    }
    results.insert(results.end(), found.begin(), found.end());
    return different;
  }

  const Bench& bench_;
  const int seed_;
  std::mt19937_64 engine_;
};

// Each returns its trial's results.
std::vector<float> CheckTables(const Bench& bench, int seed);
std::vector<float> CheckHashTables(const Bench& bench, int seed);
std::vector<float> CheckSort(const Bench& bench, int seed);
std::vector<float> CheckDense(const Bench& bench, int seed);

void CheckFarRow(const Bench& bench);
void CheckStaging(const Bench& bench);
void CheckNccl(const Bench& bench, const std::string& library);

}  // namespace recsys::device
