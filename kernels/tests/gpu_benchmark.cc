// Times the GPU kernels on DLRM's shapes, and gives the least that each must move as a share of what a plain copy moves
// in the same time. With --emulate it runs a toy size on the host, which shows only that the program works.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

#include "cuda/dense.h"
#include "cuda/dot.h"
#include "cuda/tables.h"
#include "tests/bench.h"

namespace recsys::device {
namespace {

constexpr int kBatches = 4;  // they take turns, so that their data does not stay in the cache
constexpr int kRounds = 7, kCalls = 10 * kBatches;

struct Workload {
  int tables;
  int64_t rows;
  int width;
  int64_t samples;
  int length;  // of a bag
};

class Benchmark {
 public:
  explicit Benchmark(bool emulate)
      : bench_(emulate ? EmulatedBench(false) : GpuBench(true)), divisor_(emulate ? 1024 : 1) {
    const int64_t floats = (1 << 28) / divisor_;
    const auto from = Floats(floats), to = bench_->Allocate<float>(floats);
    copy_rate_ = 8 * floats / Seconds([&](int) { bench_->Copy(to.get(), from.get(), 4 * floats); });
    std::printf("On %s a copy reads and writes %.0f GB/s.\n%-32s %10s %8s %8s\n", bench_->name.c_str(),
                copy_rate_ / 1e9, "", "ms", "GB/s", "of copy");
  }

  void TimeTables(Workload work, std::optional<HashPolicy> hash = {}) {
    work.rows /= divisor_, work.samples /= divisor_;
    std::printf("%d %s of %ld rows, width %d, batches of %ld, bags of %d", work.tables, hash ? "hash tables" : "tables",
                work.rows, work.width, work.samples, work.length);
    if (hash) hash->capacity = std::max<int64_t>(hash->capacity / divisor_, hash->partitions);
    hash ? std::printf(", room for %ld keys\n", hash->capacity) : std::printf("\n");
    std::vector<TableSpec> specs;
    std::vector<Lookup> lookups;
    for (int t = 0; t < work.tables; ++t) {
      specs.push_back({"t", work.rows, work.width, Initializer::kUniform, 0.05f, engine_(), false, true, hash});
      lookups.push_back({"f", t, t * work.length, work.length, Pooling::kSum});
    }
    Tables tables(*bench_, specs, lookups, work.tables * work.length, {{Rule::kAdagrad, 0, 0, 1e-8f, 0.1f}});
    const int64_t samples = work.samples, count = samples * work.tables * work.length;
    const int64_t floats = samples * work.tables * work.width, words = tables.RouteWords(samples);
    std::shared_ptr<int64_t> ids[kBatches], routes[kBatches], sorted[kBatches];
    double touched = 0;  // rows, in the mean
    for (int b = 0; b < kBatches; ++b) {
      std::vector<int64_t> drawn(count);
      std::vector<bool> seen(work.rows * work.tables);
      for (int64_t i = 0; i < count; ++i) {  // close to Zipf's law with exponent 1, scattered over the table
        drawn[i] = static_cast<int64_t>(std::pow(work.rows, Uniform())) * 2654435761 % work.rows;
        seen[drawn[i] * work.tables + i / work.length % work.tables] = true;
      }
      touched += static_cast<double>(std::count(seen.begin(), seen.end(), true)) / kBatches;
      ids[b] = bench_->Upload(drawn);
      routes[b] = bench_->Allocate<int64_t>(words);
      sorted[b] = bench_->Allocate<int64_t>(words);
    }
    const auto vectors = bench_->Allocate<float>(kBatches * floats), gradients = Floats(kBatches * floats);
    const auto partials = bench_->Allocate<float>(tables.PartialFloats(samples));
    const auto numbers = bench_->Upload<float>({0.01f, 1});
    std::vector<int64_t> step_numbers((kRounds + 1) * kCalls);
    std::iota(step_numbers.begin(), step_numbers.end(), 1);
    const auto steps = bench_->Upload(step_numbers);

    const int64_t* step = steps.get();
    Report("lookup", 8.0 * count + 4 * (touched * work.width + floats), [&](int b) {
      tables.Find(*bench_, ids[b].get(), nullptr, samples, step++, vectors.get() + b * floats, routes[b].get());
    });
    if (hash) return;
    const auto update = [&](int b) {
      const float* own = gradients.get() + b * floats;
      tables.Reduce(*bench_, routes[b].get(), samples, own, sorted[b].get(), partials.get());
      tables.Update(*bench_, {samples, own, sorted[b].get(), partials.get()},
                    {steps.get(), numbers.get(), numbers.get() + 1});
    };
    const double bytes = 4.0 * count + 4 * (4 * touched * work.width + floats);
    Report("sort, sum and Adagrad", bytes, update);
    bench_->sorts = false;
    Report("the same without the sort", bytes, update);
    bench_->sorts = true;
    tables.CheckIds(*bench_);
  }

  void TimeDot(int count, int width, int64_t samples) {
    std::printf("%d vectors of width %d, batches of %ld\n", count, width, samples /= divisor_);
    const int64_t inputs = samples * count * width, outputs = samples * (width + count * (count - 1) / 2);
    const auto in = Floats(kBatches * inputs), upstream = Floats(kBatches * outputs);
    const auto out = bench_->Allocate<float>(kBatches * outputs);
    const auto gradients = bench_->Allocate<float>(kBatches * inputs);
    const auto task = [&](int b) {
      const float* first = in.get() + b * inputs;
      return DotTask{first, first + samples * width, samples, count, width, nullptr};
    };
    Report("dot", 4.0 * (inputs + outputs), [&](int b) { Interact(*bench_, task(b), out.get() + b * outputs); });
    Report("dot's gradient", 4.0 * (2 * inputs + outputs), [&](int b) {
      float* of_first = gradients.get() + b * inputs;
      InteractBackward(*bench_, task(b), upstream.get() + b * outputs, of_first, of_first + samples * width);
    });
  }

  void TimeLayer(uint32_t width, uint32_t rows) {
    std::printf("a layer of width %u, batches of %u\n", width, rows /= divisor_);
    const int64_t size = int64_t{rows} * width;
    const auto x = Floats(kBatches * size), y = Floats(kBatches * size), out = Floats(kBatches * size);
    const auto bias = Floats(width), numbers = bench_->Upload<float>({0.01f, 1});
    const auto step = bench_->Upload<int64_t>({1});
    Report("bias and ReLU", 8.0 * size, [&](int b) {
      ApplyBias(*bench_, x.get() + b * size, bias.get(), rows, width, true, out.get() + b * size);
    });
    BiasBackward backward;
    Report("their gradient", 12.0 * size, [&](int b) {
      backward(*bench_, x.get() + b * size, y.get() + b * size, rows, width, out.get() + b * size, bias.get());
    });
    Report("copy of 8 strips", 8.0 * size, [&](int b) {
      std::vector<Patch> patches;
      for (uint32_t at = 0; at < width; at += width / 8) {
        patches.push_back({x.get() + b * size + at, out.get() + b * size + at * rows, rows, width / 8, width, width / 8,
                           1, Type::kFloat32, Type::kFloat32, false});
      }
      Copy(*bench_, patches);
    });
    Report("SGD on as many weights", 12.0 * size, [&](int b) {
      UpdateDense(*bench_, {{out.get() + b * size, x.get() + b * size, {}, size}}, {Rule::kSgd},
                  {step.get(), numbers.get(), numbers.get() + 1});
    });
  }

 private:
  double Uniform() { return (engine_() >> 11) * 0x1p-53; }

  // Random values, which repeat after a million.
  std::shared_ptr<float> Floats(int64_t count) {
    std::vector<float> values(std::min<int64_t>(count, 1000003));
    for (float& value : values) value = Uniform() - 0.5;
    const auto floats = bench_->Allocate<float>(count);
    bench_->Copy(floats.get(), values.data(), 4 * values.size());
    for (int64_t done = values.size(); done < count; done *= 2) {
      bench_->Copy(floats.get() + done, floats.get(), 4 * std::min(done, count - done));
    }
    bench_->Wait();
    return floats;
  }

  // Of one call: the median of several rounds, after one that warms up.
  template <class Body>
  double Seconds(Body body) const {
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
    std::printf("  %-30s %10.4f %8.0f %7.0f%%\n", what.c_str(), 1e3 * seconds, rate / 1e9, 100 * rate / copy_rate_);
  }

  const std::unique_ptr<Bench> bench_;
  const int divisor_;  // of the sizes
  std::mt19937_64 engine_;
  double copy_rate_ = 0;
};

}  // namespace
}  // namespace recsys::device

int main(int count, char** arguments) {
  try {
    recsys::device::Benchmark benchmark(count > 1 && arguments[1] == std::string("--emulate"));
    benchmark.TimeTables({26, 250000, 16, 16384, 1});
    benchmark.TimeTables({26, 250000, 128, 16384, 1});
    benchmark.TimeTables({26, 250000, 64, 16384, 8});
    benchmark.TimeTables({2, 4000000, 128, 55296, 1});  // a rank's share in dlrm_8gpu, but for the rows
    benchmark.TimeTables({26, 250000, 128, 16384, 1}, recsys::HashPolicy{250000, 1, recsys::Eviction::kLru, 64});
    benchmark.TimeTables({26, 250000, 128, 16384, 1}, recsys::HashPolicy{16384, 1, recsys::Eviction::kLru, 64});
    benchmark.TimeDot(27, 16, 16384);
    benchmark.TimeDot(27, 128, 16384);
    benchmark.TimeLayer(1024, 16384);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
