// What the core's tests share. A test draws its case from `engine`, and throws if it fails.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "checks.h"
#include "cpu/loops.h"
#include "cpu/threads.h"

#define EXPECT(condition) \
  if (!(condition)) throw std::runtime_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #condition)

namespace recsys {

using Tests = std::vector<void (*)(const Loops&)>;
Tests TableTests();
Tests DenseTests();
Tests LayerTests();

inline std::mt19937_64 engine;

inline int64_t Between(int64_t low, int64_t high) { return std::uniform_int_distribution<int64_t>(low, high)(engine); }

inline std::vector<float> RandomFloats(size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(engine);
  return values;
}

inline bool Near(double a, double b) { return std::abs(a - b) <= 1e-3 * (1 + std::abs(b)); }

template <class Body>
bool Refuses(Body body) {
  try {
    body();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}

class Pool {
 public:
  explicit Pool(int count) : threads{count, [this](auto work) { started_.emplace_back(work); }} {}
  ~Pool() {
    for (std::thread& thread : started_) thread.join();
  }
  const Threads threads;

 private:
  std::vector<std::thread> started_;
};

}  // namespace recsys
