// Times the GPU kernels on DLRM's shapes, and gives the least that each must move as a share of what a plain copy moves
// in the same time. With --emulate it runs a toy size on the host, which shows only that the program works.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <unordered_set>

#include "cuda/dot.h"
#include "cuda/tables.h"
#include "tests/bench.h"

namespace recsys::device {
namespace {

constexpr int kFeatures = 26, kBatches = 4;  // the batches take turns, so that their data does not stay in the cache

class Benchmark {
 public:
  explicit Benchmark(bool emulate)
      : bench_(emulate ? EmulatedBench(false) : GpuBench(true)),
        samples_(emulate ? 16 : 16384),
        rows_(emulate ? 100 : 250000) {
    const int64_t bytes = rows_ * 4096;
    const auto from = bench_->Upload(std::vector<char>(bytes, 0x5A)), to = bench_->Allocate<char>(bytes);
    copy_rate_ = 2 * bytes / Seconds([&](int) { bench_->Copy(to.get(), from.get(), bytes); });
    std::printf("On %s a copy reads and writes %.0f GB/s. %d tables of %ld rows, batches of %ld.\n",
                bench_->name.c_str(), copy_rate_ / 1e9, kFeatures, rows_, samples_);
    std::printf("%-44s %10s %8s %8s\n", "", "ms", "GB/s", "of copy");
  }

  void TimeTables(int width, int length) {
    std::vector<TableSpec> specs;
    std::vector<Lookup> lookups;
    for (int t = 0; t < kFeatures; ++t) {
      specs.push_back({"t", rows_, width, Initializer::kUniform, 0.05f, engine_(), false, true, {}});
      lookups.push_back({"f", t, t * length, length, Pooling::kSum});
    }
    Tables tables(*bench_, specs, lookups, kFeatures * length, {{Rule::kAdagrad, 0, 0, 1e-8f, 0.1f}});
    const int64_t count = samples_ * kFeatures * length, floats = samples_ * kFeatures * width;
    const int64_t words = tables.RouteWords(samples_);
    std::shared_ptr<int64_t> ids[kBatches], routes[kBatches], sorted[kBatches];
    double touched = 0;  // rows, in the mean
    for (int b = 0; b < kBatches; ++b) {
      std::vector<int64_t> drawn(count);
      std::unordered_set<int64_t> distinct;
      for (int64_t i = 0; i < count; ++i) {  // close to Zipf's law with exponent 1, scattered over the table
        drawn[i] = static_cast<int64_t>(std::pow(rows_, Uniform())) * 2654435761 % rows_;
        distinct.insert(drawn[i] * kFeatures + i / length % kFeatures);
      }
      touched += static_cast<double>(distinct.size()) / kBatches;
      ids[b] = bench_->Upload(drawn);
      routes[b] = bench_->Allocate<int64_t>(words);
      sorted[b] = bench_->Allocate<int64_t>(words);
    }
    const auto vectors = bench_->Allocate<float>(floats), gradients = Floats(floats);
    const auto partials = bench_->Allocate<float>(tables.PartialFloats(samples_));
    const auto numbers = bench_->Upload<float>({0.01f, 1});
    const auto step = bench_->Upload<int64_t>({1});

    const std::string shape = ", width " + std::to_string(width) + ", bags of " + std::to_string(length);
    Report("lookup" + shape, 8.0 * count + 4 * (touched * width + floats), [&](int b) {
      tables.Find(*bench_, ids[b].get(), nullptr, samples_, vectors.get(), routes[b].get());
    });
    const auto update = [&](int b) {
      tables.Reduce(*bench_, routes[b].get(), samples_, gradients.get(), sorted[b].get(), partials.get());
      tables.Update(*bench_, {samples_, gradients.get(), sorted[b].get(), partials.get()},
                    {step.get(), numbers.get(), numbers.get() + 1});
    };
    const double bytes = 4.0 * count + 4 * (4 * touched * width + floats);
    Report("sort, sum and Adagrad" + shape, bytes, update);
    bench_->sorts = false;
    Report("  without the sort", bytes, update);
    bench_->sorts = true;
    tables.CheckIds(*bench_);
  }

  void TimeDot(int width) {
    const int64_t inputs = samples_ * (kFeatures + 1) * width;
    const int64_t outputs = samples_ * (width + kFeatures * (kFeatures + 1) / 2);
    const auto in = Floats(kBatches * inputs), upstream = Floats(kBatches * outputs);
    const auto out = bench_->Allocate<float>(kBatches * outputs);
    const auto gradients = bench_->Allocate<float>(kBatches * inputs);
    const auto task = [&](int b) {
      const float* first = in.get() + b * inputs;
      return DotTask{first, first + samples_ * width, samples_, kFeatures + 1, width, nullptr};
    };
    const std::string shape = ", width " + std::to_string(width);
    Report("dot" + shape, 4.0 * (inputs + outputs), [&](int b) {
      Interact(*bench_, task(b), out.get() + b * outputs);
    });
    Report("dot's gradient" + shape, 4.0 * (2 * inputs + outputs), [&](int b) {
      float* of_first = gradients.get() + b * inputs;
      InteractBackward(*bench_, task(b), upstream.get() + b * outputs, of_first, of_first + samples_ * width);
    });
  }

 private:
  double Uniform() { return (engine_() >> 11) * 0x1p-53; }

  std::shared_ptr<float> Floats(int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = Uniform() - 0.5;
    return bench_->Upload(values);
  }

  // Of one call: the median of several rounds, after one that warms up.
  template <class Body>
  double Seconds(Body body) const {
    constexpr int kRounds = 7, kCalls = 3 * kBatches;
    std::vector<double> times;
    for (int round = 0; round <= kRounds; ++round) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < kCalls; ++call) body(call % kBatches);
      bench_->Wait();
      if (round) times.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::sort(times.begin(), times.end());
    return times[kRounds / 2] / kCalls;
  }

  template <class Body>
  void Report(const std::string& what, double bytes, Body body) const {
    const double seconds = Seconds(body), rate = bytes / seconds;
    std::printf("%-44s %10.4f %8.0f %7.0f%%\n", what.c_str(), 1e3 * seconds, rate / 1e9, 100 * rate / copy_rate_);
  }

  const std::unique_ptr<Bench> bench_;
  const int64_t samples_, rows_;
  std::mt19937_64 engine_;
  double copy_rate_ = 0;
};

}  // namespace
}  // namespace recsys::device

int main(int count, char** arguments) {
  try {
    recsys::device::Benchmark benchmark(count > 1 && arguments[1] == std::string("--emulate"));
    benchmark.TimeTables(16, 1);
    benchmark.TimeTables(128, 1);
    benchmark.TimeTables(64, 8);
    benchmark.TimeDot(16);
    benchmark.TimeDot(128);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
