// Every GPU kernel against the CPU's, on seeded awkward cases and without TensorFlow.
// With --emulate it runs on the host. Either way each case runs twice, and must give the same bits.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "cpu/dense.h"
#include "cuda/dot.h"
#include "cuda/tables.h"
#include "tests/bench.h"

namespace recsys::device {
namespace {

constexpr int kRules = 9;  // the last is Adam on every row
const Threads kOneThread;

void Expect(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error(what);
}

class Trial {
 public:
  Trial(const Bench& bench, int seed) : bench_(bench), seed_(seed), engine_(seed) {}

  // Returns everything that the device computed.
  std::vector<float> Run() {
    CheckTables();
    CheckDot();
    return results_;
  }

 private:
  struct Contents {
    std::vector<int64_t> keys;
    std::vector<float> weights, state;
  };

  int64_t Between(int64_t low, int64_t high) { return low + engine_() % (high - low + 1); }

  std::vector<float> Floats(size_t count, float bound = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = bound * (Between(-100000, 100000) / 1e5f);
    return values;
  }

  // Returns how many values differ at all.
  int64_t Compare(const std::string& what, const std::vector<float>& found, const std::vector<float>& expected,
                  double relative = 1e-4) {
    Expect(found.size() == expected.size(), what + ": the sizes differ");
    int64_t different = 0;
    for (size_t i = 0; i < found.size(); ++i) {
      different += found[i] != expected[i];
      if (std::abs(found[i] - expected[i]) <= 1e-4 + relative * std::abs(expected[i])) continue;
      Expect(false, what + "[" + std::to_string(i) + "] is " + std::to_string(found[i]) + ", and on the CPU " +
                        std::to_string(expected[i]));
    }
    results_.insert(results_.end(), found.begin(), found.end());
    return different;
  }

  // A crowded case has narrow rows, with runs from one id to many of the largest windows. A broad one has few samples,
  // but either many long bags or rows of more packs than a warp has lanes.
  void Invent(bool crowded, bool broad) {
    const bool wide = seed_ / kRules % 2, long_bags = broad && Between(0, 1);
    keys_ = crowded ? 300 : Between(1, broad || Between(0, 1) ? 12 : 700);
    columns_ = long_bags ? Between(40, 80) : Between(crowded ? 6 : 1, 9);
    for (int t = Between(1, crowded ? 2 : 5); t > 0; --t) {
      int width = crowded || Between(0, 3) ? Between(1, 3) : Between(4, 40);
      if (broad) width = long_bags ? Between(1, 9) : Between(31, 70);
      if (!specs_.empty() && Between(0, 1)) width = specs_.back().width / (wide ? 4 : 1);
      TableSpec spec{"t" + std::to_string(t), keys_ + Between(0, 2), width * (wide ? 4 : 1),
                     static_cast<Initializer>(Between(0, 2)), 0.5f, engine_(), Between(0, 2) == 0,
                     crowded || Between(0, 5), {}};
      spec.parts = !crowded && Between(0, 2) == 0 ? Between(2, 4) : 1;
      spec.part = Between(0, spec.parts - 1);
      specs_.push_back(spec);
    }
    for (int l = Between(1, crowded ? 2 : long_bags ? 12 : 6); l > 0; --l) {
      const int column = crowded ? 0 : Between(0, columns_ - 1);
      const int length = crowded ? columns_ : Between(1, columns_ - column);
      lookups_.push_back({"f" + std::to_string(l), static_cast<int>(Between(0, specs_.size() - 1)), column, length,
                          static_cast<Pooling>(Between(0, 2))});
    }
    const bool every_row = seed_ % kRules == kRules - 1;
    const Rule rule = every_row ? Rule::kAdam : static_cast<Rule>(seed_ % kRules);
    optimizer_ = {{rule, 0.9f, 0.95f, 0.05f, 0.1f, 0.05f, 0.2f}, every_row, every_row ? 0.3f : 0};
  }

  void CheckTables() {
    const bool crowded = seed_ % 5 == 4, broad = seed_ % 5 == 3;
    const int64_t most = broad ? 24 : 200;
    Invent(crowded, broad);
    TableSet cpu(specs_, lookups_, columns_, optimizer_, ChooseLoops(), kOneThread);
    Tables gpu(bench_, specs_, lookups_, columns_, optimizer_);
    CompareRows("first", cpu, gpu);
    int64_t step = 0;
    for (int64_t samples : {crowded ? 5000 : Between(2, most), int64_t{0}, int64_t{1}, Between(2, most)}) {
      CheckStep(cpu, gpu, samples, ++step);
      CompareRows("updated", cpu, gpu);
      Overwrite(cpu, gpu, /*with_state=*/step != 3);
    }
    CheckBadId(gpu);
  }

  void CheckStep(TableSet& cpu, Tables& gpu, int64_t samples, int64_t step) {
    std::vector<int64_t> ids(samples * columns_);
    for (int64_t& id : ids) id = Between(0, keys_) / (samples > 1000 ? Between(1, keys_ / 2) : 1) - 1;
    std::vector<float> weights(Between(0, 1) ? ids.size() : 0);
    for (float& weight : weights) weight = Between(0, 4) / 2.0f;
    const int64_t floats = samples * cpu.layout().width;
    const std::vector<float> gradients = Floats(floats, samples > 1000 ? 0.02f : 0.3f);
    const float rate = 0.1f, scale = 0.5f;

    std::vector<float> expected(floats);
    const IdBatch<int64_t> batch{ids.data(), weights.empty() ? nullptr : weights.data(), samples, true, step};
    const auto cpu_route = cpu.Find(batch, expected.data(), kOneThread);
    const float expected_norm = cpu.SquaredNorm(*cpu_route, gradients.data(), kOneThread);
    cpu.Update(*cpu_route, gradients.data(), step, rate, scale, kOneThread);

    const auto on_ids = bench_.Upload(ids), on_step = bench_.Upload<int64_t>({step});
    const auto on_weights = bench_.Upload(weights), on_gradients = bench_.Upload(gradients);
    const auto on_numbers = bench_.Upload<float>({rate, scale});
    const int64_t stalls = bench_.stalls, words = gpu.RouteWords(samples);
    const auto vectors = bench_.Allocate<float>(floats), partials = bench_.Allocate<float>(gpu.PartialFloats(samples));
    const auto route = bench_.Allocate<int64_t>(words), sorted = bench_.Allocate<int64_t>(words);
    const auto totals = bench_.Allocate<float>(gpu.TotalFloats());
    const auto norm = bench_.Allocate<double>(1);
    gpu.Find(bench_, on_ids.get(), on_weights.get(), samples, vectors.get(), route.get());
    gpu.Reduce(bench_, route.get(), samples, on_gradients.get(), sorted.get(), partials.get());
    Gradients reduced{samples, on_gradients.get(), sorted.get(), partials.get()};
    if (Between(0, 2) == 0) {
      gpu.Total(bench_, reduced, totals.get());
      reduced = {0, nullptr, nullptr, nullptr, totals.get()};
    }
    gpu.SquaredNorm(bench_, reduced, norm.get());
    gpu.Update(bench_, reduced, {on_step.get(), on_numbers.get(), on_numbers.get() + 1});
    Expect(bench_.stalls == stalls, "a step waited for the device");

    Compare("vectors", bench_.Download(vectors, floats), expected);
    Compare("squared norm", {static_cast<float>(bench_.Download(norm, 1)[0])}, {expected_norm});
  }

  static Contents ReadAll(const Table& table) {
    Contents all{std::vector<int64_t>(table.size()), std::vector<float>(table.size() * table.spec().width),
                 std::vector<float>(table.size() * table.state_width())};
    table.Read(0, table.size(), all.keys.data(), all.weights.data(), all.state.data());
    return all;
  }

  void CompareRows(const std::string& when, TableSet& cpu, Tables& gpu) {
    for (size_t t = 0; t < specs_.size(); ++t) {
      const Contents expected = ReadAll(cpu.table(t));
      const int64_t count = expected.keys.size(), cut = Between(0, count), size = expected.weights.size();
      const auto weights = bench_.Allocate<float>(size), state = bench_.Allocate<float>(expected.state.size());
      gpu.Read(bench_, t, 0, cut, weights.get(), state.get());
      gpu.Read(bench_, t, cut, count - cut, weights.get() + cut * specs_[t].width,
               state.get() + cut * gpu.state_width(t));
      Compare(when + " state", bench_.Download(state, expected.state.size()), expected.state);
      // A sum's last bit can tip a rounding to bfloat16, but only rarely. Other noise would tip a third of them.
      const bool bfloat16 = specs_[t].bfloat16;
      const int64_t different =
          Compare(when + " weights", bench_.Download(weights, size), expected.weights, bfloat16 ? 1.0 / 120 : 1e-4);
      Expect(!bfloat16 || different <= 2 + size / 100, when + " weights are rounded otherwise than on the CPU");
    }
  }

  // Both sides get the same new rows, so that their differences do not add up over the steps.
  void Overwrite(TableSet& cpu, Tables& gpu, bool with_state) {
    for (size_t t = 0; t < specs_.size(); ++t) {
      std::vector<int64_t> keys(specs_[t].rows);
      for (size_t i = 0; i < keys.size(); ++i) keys[i] = keys.size() - 1 - i;
      const std::vector<float> weights = Floats(keys.size() * specs_[t].width);
      std::vector<float> state = Floats(with_state ? keys.size() * gpu.state_width(t) : 0);
      for (float& value : state) value = 0.1f + std::abs(value);
      cpu.table(t).Write(keys.data(), keys.size(), weights.data(), state.empty() ? nullptr : state.data());
      gpu.Write(bench_, t, bench_.Upload(keys).get(), keys.size(), bench_.Upload(weights).get(),
                bench_.Upload(state).get());
    }
  }

  void CheckBadId(Tables& gpu) {
    const int64_t bad[] = {-2, keys_ + 2, int64_t{1} << 40};
    const int64_t id = bad[Between(0, 2)];
    const auto vectors = bench_.Allocate<float>(gpu.layout().width);
    const auto route = bench_.Allocate<int64_t>(gpu.RouteWords(1));
    gpu.Find(bench_, bench_.Upload(std::vector<int64_t>(columns_, id)).get(), nullptr, 1, vectors.get(), route.get());
    Compare("a bad id's vectors", bench_.Download(vectors, gpu.layout().width), std::vector<float>(gpu.layout().width));
    std::string message;
    try {
      gpu.Read(bench_, 0, 0, 0, nullptr, nullptr);
    } catch (const std::invalid_argument& error) {
      message = error.what();
    }
    const std::string expected = "feature " + lookups_[0].feature + ": id " + std::to_string(id) + " is outside";
    Expect(message.rfind(expected, 0) == 0, "a bad id gave the error '" + message + "'");
  }

  void CheckDot() {
    const bool many = seed_ % 7 == 0;  // of up to four blocks of vectors
    const int64_t samples = Between(0, many ? 2 : 6), others = many ? Between(60, 100) : Between(1, 40);
    const int64_t width = Between(1, 33) * (seed_ % 2 ? 4 : 1);
    const std::vector<float> first = Floats(samples * width), rest = Floats(samples * others * width);
    const DotInteraction cpu(first.data(), rest.data(), samples, width, others * width);
    const std::vector<float> upstream = Floats(samples * cpu.result_width());
    std::vector<float> result(upstream.size()), first_gradient(first.size()), rest_gradient(rest.size());
    cpu.Forward(result.data(), ChooseLoops(), kOneThread);
    cpu.Backward(upstream.data(), first_gradient.data(), rest_gradient.data(), ChooseLoops(), kOneThread);

    const auto on_first = bench_.Upload(first), on_rest = bench_.Upload(rest), on_upstream = bench_.Upload(upstream);
    const auto out = bench_.Allocate<float>(result.size());
    const auto of_first = bench_.Allocate<float>(first.size()), of_rest = bench_.Allocate<float>(rest.size());
    const DotTask task = DotInteraction(on_first.get(), on_rest.get(), samples, width, others * width).whole;
    Interact(bench_, task, out.get());
    InteractBackward(bench_, task, on_upstream.get(), of_first.get(), of_rest.get());
    const std::vector<float> dots = bench_.Download(out, result.size());
    Compare("dots", dots, result);
    for (int64_t sample = 0; sample < samples; ++sample) {
      CheckRounding(dots[sample * cpu.result_width() + width], &first[sample * width], &rest[sample * others * width],
                    width);
    }
    Compare("the first vector's gradient", bench_.Download(of_first, first.size()), first_gradient);
    Compare("the other vectors' gradient", bench_.Download(of_rest, rest.size()), rest_gradient);
  }

  // A product in plain TF32 would be off by a hundred times as much.
  static void CheckRounding(float found, const float* a, const float* b, int64_t width) {
    double exact = 0, size = 0;
    for (int64_t i = 0; i < width; ++i) exact += double{a[i]} * b[i], size += std::abs(a[i] * b[i]);
    Expect(std::abs(found - exact) <= 0x1p-20 * size, "a dot is less exact than float32");
  }

  const Bench& bench_;
  const int seed_;
  std::mt19937_64 engine_;
  std::vector<TableSpec> specs_;
  std::vector<Lookup> lookups_;
  int64_t keys_ = 0, columns_ = 0;
  TableOptimizer optimizer_;
  std::vector<float> results_;
};

// One step of SGD on the last row of a table of ones, which lies past what 32 bits can count. It takes 8 GiB.
void CheckFarRow(const Bench& bench) {
  constexpr int kWidth = 128;
  constexpr int64_t kRow = int64_t{1} << 25;
  Tables tables(bench, {{"t", kRow + 1, kWidth, Initializer::kConstant, 1, 0, /*bfloat16=*/true, true, {}}},
                {{"f", 0, 0, 2, Pooling::kNone}}, 2, {{Rule::kSgd}});
  const auto ids = bench.Upload<int64_t>({kRow, 0}), step = bench.Upload<int64_t>({1});
  const int64_t words = tables.RouteWords(1);
  const auto route = bench.Allocate<int64_t>(words), sorted = bench.Allocate<int64_t>(words);
  const auto vectors = bench.Allocate<float>(2 * kWidth), partials = bench.Allocate<float>(tables.PartialFloats(1));
  std::vector<float> gradient(2 * kWidth, 0), expected(2 * kWidth, 1);
  std::fill_n(gradient.begin(), kWidth, 0.25f);
  std::fill_n(expected.begin(), kWidth, 0.75f);
  const auto gradients = bench.Upload(gradient), one = bench.Upload<float>({1});
  tables.Find(bench, ids.get(), nullptr, 1, vectors.get(), route.get());
  tables.Reduce(bench, route.get(), 1, gradients.get(), sorted.get(), partials.get());
  tables.Update(bench, {1, gradients.get(), sorted.get(), partials.get()}, {step.get(), one.get(), one.get()});
  tables.Find(bench, ids.get(), nullptr, 1, vectors.get(), route.get());
  Expect(bench.Download(vectors, 2 * kWidth) == expected, "the last row of a large table was not updated alone");
}

void Check(bool emulate) {
  constexpr int kCases = 10 * kRules;  // every rule meets narrow and wide packs, crowded and not
  const auto once = emulate ? EmulatedBench(false) : GpuBench(false);
  const auto again = emulate ? EmulatedBench(true) : GpuBench(false);
  for (int seed = 0; seed < kCases; ++seed) {
    try {
      Expect(Trial(*once, seed).Run() == Trial(*again, seed).Run(), "a second run gave other bits");
    } catch (const std::exception& error) {
      Expect(false, "case " + std::to_string(seed) + ": " + error.what());
    }
  }
  if (!emulate) CheckFarRow(*once);
  Expect(once->launched.size() == std::variant_size_v<Kernel>, "no case reached some of the kernels");
  std::printf("%zu kernels match the CPU's in %d cases, on %s\n", once->launched.size(), kCases, once->name.c_str());
}

}  // namespace
}  // namespace recsys::device

int main(int count, char** arguments) {
  try {
    recsys::device::Check(count > 1 && arguments[1] == std::string("--emulate"));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
