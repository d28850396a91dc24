// The GPU's tables against the CPU's, on awkward layouts.
#include <algorithm>
#include <array>
#include <map>

#include "cuda/tables.h"
#include "tests/gpu_trial.h"

namespace recsys::device {
namespace {

const Threads kOneThread;

class TablesTrial : public Trial {
 public:
  using Trial::Trial;

  void CheckStatic() {
    const bool crowded = seed_ % 5 == 4, broad = seed_ % 5 == 3;
    const int64_t most = broad ? 24 : 200;
    Invent(crowded, broad);
    TableSet cpu(specs_, lookups_, columns_, optimizer_, ChooseLoops(), kOneThread);
    Tables gpu(bench_, specs_, lookups_, columns_, optimizer_);
    CompareRows("first", cpu, gpu);
    int64_t step = 0;
    for (int64_t samples : {crowded ? 5000 : Between(2, most), int64_t{0}, int64_t{1}, Between(2, most)}) {
      std::vector<int64_t> ids(samples * columns_);
      for (int64_t& id : ids) id = Between(0, keys_) / (samples > 1000 ? Between(1, keys_ / 2) : 1) - 1;
      CheckStep(cpu, gpu, ids, ++step);
      CompareRows("updated", cpu, gpu);
      Overwrite(cpu, gpu, /*with_state=*/step != 3);
    }
    CheckBadId(gpu, {-2, keys_ + 2, int64_t{1} << 40});
  }

  // Capacities go from less than one batch's keys to more than all, and halfway the tables are saved and restored.
  void CheckHashed() {
    Invent(false, false);
    keys_ = seed_ % 3 ? Between(20, 300) : Between(300, 3000);
    for (TableSpec& spec : specs_) {
      const int partitions = Between(1, 5);
      const int64_t capacity = Between(0, 3) ? partitions + keys_ / Between(1, 30) : 0;
      spec.hash = {capacity, Between(1, 3), static_cast<Eviction>(Between(0, 1)), partitions};
    }
    TableSet cpu(specs_, lookups_, columns_, optimizer_, ChooseLoops(), kOneThread);
    Tables gpu(bench_, specs_, lookups_, columns_, optimizer_);
    const int64_t spread = seed_ % 2 ? 1 : INT64_MAX / keys_;
    for (int64_t step = 1; step <= 10; ++step) {
      std::vector<int64_t> ids(Between(0, step % 3 ? 20 : 200) * columns_);
      for (int64_t& id : ids) id = Between(0, 9) ? Between(0, keys_) / Between(1, 3) * spread : -1;
      CheckStep(cpu, gpu, ids, step);
      for (size_t t = 0; t < specs_.size(); ++t) CompareKeys(cpu.table(t), gpu, t, /*restore=*/step == 5);
    }
    CheckBadId(gpu, {-2});
    for (size_t t = 0; t < specs_.size(); ++t) CheckGrowth(cpu.table(t), gpu, t);
    CheckFull(gpu);
  }

 private:
  struct Contents {
    std::vector<int64_t> keys;
    std::vector<float> weights, state;
  };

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
    optimizer_ = {OwnOptimizer(), every_row(), every_row() ? 0.3f : 0};
  }

  void CheckStep(TableSet& cpu, Tables& gpu, const std::vector<int64_t>& ids, int64_t step) {
    const int64_t samples = ids.size() / columns_;
    std::vector<float> weights(Between(0, 1) ? ids.size() : 0);
    for (float& weight : weights) weight = Between(0, 4) / 2.0f;
    const int64_t floats = samples * cpu.layout().width;
    const std::vector<float> gradients = Floats(floats, samples > 1000 ? 0.02f : 0.3f);
    const float rate = 0.1f, scale = 0.5f;

    std::vector<float> scored(floats), expected(floats);
    IdBatch<int64_t> batch{ids.data(), weights.empty() ? nullptr : weights.data(), samples, false, step};
    cpu.Find(batch, scored.data(), kOneThread);
    batch.training = true;
    const auto cpu_route = cpu.Find(batch, expected.data(), kOneThread);
    const float expected_norm = cpu.SquaredNorm(*cpu_route, gradients.data(), kOneThread);
    cpu.Update(*cpu_route, gradients.data(), step, rate, scale, kOneThread);

    const auto on_ids = bench_.Upload(ids), on_step = bench_.Upload<int64_t>({step});
    const auto on_weights = bench_.Upload(weights), on_gradients = bench_.Upload(gradients);
    const auto on_numbers = bench_.Upload<float>({rate, scale});
    const int64_t words = gpu.RouteWords(samples);
    const auto vectors = bench_.Allocate<float>(floats), partials = bench_.Allocate<float>(gpu.PartialFloats(samples));
    const auto route = bench_.Allocate<int64_t>(words), sorted = bench_.Allocate<int64_t>(words);
    const auto norm = bench_.Allocate<double>(1);
    gpu.Find(bench_, on_ids.get(), on_weights.get(), samples, nullptr, vectors.get(), route.get());
    Compare("scoring's vectors", bench_.Download(vectors, floats), scored);
    const int64_t stalls = bench_.stalls;
    gpu.Find(bench_, on_ids.get(), on_weights.get(), samples, on_step.get(), vectors.get(), route.get());
    const auto totals = bench_.Allocate<float>(gpu.TotalFloats());
    gpu.Reduce(bench_, route.get(), samples, on_gradients.get(), sorted.get(), partials.get());
    Gradients reduced{samples, on_gradients.get(), sorted.get(), partials.get()};
    if (Between(0, 2) == 0) {
      gpu.Total(bench_, reduced, totals.get());
      reduced = {0, nullptr, nullptr, nullptr, totals.get()};
    }
    gpu.SquaredNorm(bench_, reduced, norm.get());
    gpu.Update(bench_, reduced, {on_step.get(), on_numbers.get(), on_numbers.get() + 1});
    const auto grows = [](const TableSpec& spec) { return spec.hash && !spec.hash->capacity; };
    Expect(bench_.stalls == stalls || std::any_of(specs_.begin(), specs_.end(), grows), "a step waited for the device");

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
      CompareWeights(when, bench_.Download(weights, size), expected.weights, specs_[t].bfloat16);
    }
  }

  // A sum's last bit can tip a rounding to bfloat16, but only rarely. Other noise would tip a third of them.
  void CompareWeights(const std::string& when, const std::vector<float>& found, const std::vector<float>& expected,
                      bool bfloat16) {
    const size_t different = Compare(when + " weights", found, expected, bfloat16 ? 1.0 / 120 : 1e-4);
    Expect(!bfloat16 || different <= 2 + found.size() / 100, when + " weights are rounded otherwise than on the CPU");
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

  // By key: its sightings, its last step, and its row or -1.
  using Histories = std::map<int64_t, std::array<int64_t, 3>>;

  static Histories HistoriesOf(Table& table) {
    Histories all;
    for (int64_t row = 0; row < table.size(); ++row) {
      const History history = table.directory()->HistoryOf(row);
      all[history.key] = {history.sightings, history.last_step, row};
    }
    for (int p = 0; p < table.spec().hash->partitions; ++p) {
      for (const History& one : table.directory()->Waiting(p)) all[one.key] = {one.sightings, one.last_step, -1};
    }
    return all;
  }

  Histories HistoriesOf(Tables& gpu, int table) {
    Histories all;
    for (const bool waiting : {false, true}) {
      const int64_t count = gpu.EntryCount(table, waiting);
      const auto out = bench_.Allocate<int64_t>(3 * count);
      gpu.ReadHistory(bench_, table, waiting, 0, count, out.get());
      const std::vector<int64_t> found = bench_.Download(out, 3 * count);
      for (int64_t i = 0; i < count; ++i) {
        if (found[3 * i] == kNoKey) continue;
        Expect(all.insert({found[3 * i], {found[3 * i + 1], found[3 * i + 2], waiting ? -1 : i}}).second,
               "a key has two entries");
        if (!waiting) results.push_back(found[3 * i] % 1000);  // rows too must not depend on the threads' order
      }
    }
    return all;
  }

  // Afterwards the GPU has the CPU's rows, so that their differences do not add up.
  void CompareKeys(Table& cpu, Tables& gpu, int t, bool restore) {
    const Histories expected = HistoriesOf(cpu), found = HistoriesOf(gpu, t);
    const HashedKeys::Counts counts = gpu.Counts(bench_, t);
    Expect(counts.size == cpu.size() && counts.admissions == cpu.directory()->admissions() &&
               counts.evictions == cpu.directory()->evictions() && found.size() == expected.size(),
           "a hash table's counts differ");
    const Contents rows = ReadAll(cpu);
    const int64_t count = gpu.EntryCount(t, false), width = specs_[t].width, state_width = gpu.state_width(t);
    const auto on_weights = bench_.Allocate<float>(count * width),
               on_state = bench_.Allocate<float>(count * state_width);
    gpu.Read(bench_, t, 0, count, on_weights.get(), on_state.get());
    const auto all_weights = bench_.Download(on_weights, count * width),
               all_state = bench_.Download(on_state, count * state_width);
    std::vector<float> weights(rows.weights.size()), state(rows.state.size());
    std::vector<History> histories;
    for (const auto& [key, own] : expected) {
      const auto other = found.find(key);
      Expect(other != found.end() && other->second[0] == own[0] && other->second[1] == own[1] &&
                 (other->second[2] < 0) == (own[2] < 0),
             "key " + std::to_string(key) + " has another history");
      histories.push_back({key, own[0], own[1]});
      if (own[2] < 0) continue;
      std::copy_n(all_weights.begin() + other->second[2] * width, width, weights.begin() + own[2] * width);
      std::copy_n(all_state.begin() + other->second[2] * state_width, state_width,
                  state.begin() + own[2] * state_width);
    }
    CompareWeights("hashed", weights, rows.weights, specs_[t].bfloat16);
    Compare("hashed state", state, rows.state);

    if (restore) cpu.Clear(), gpu.Clear(bench_, t);
    cpu.Write(rows.keys.data(), rows.keys.size(), rows.weights.data(), rows.state.data());
    gpu.Write(bench_, t, bench_.Upload(rows.keys).get(), rows.keys.size(), bench_.Upload(rows.weights).get(),
              bench_.Upload(rows.state).get());
    if (!restore) return;
    cpu.Restore(histories.data(), histories.size());
    gpu.Restore(bench_, t, reinterpret_cast<int64_t*>(bench_.Upload(histories).get()), histories.size());
  }

  template <class Call>
  static std::string ErrorOf(Call call) {
    try {
      call();
    } catch (const std::invalid_argument& error) {
      return error.what();
    }
    return "";
  }

  // More rows and waiting keys are given at once than training has made room for.
  void CheckGrowth(Table& cpu, Tables& gpu, int t) {
    if (specs_[t].hash->capacity || specs_[t].width > 4) return;
    const int64_t count = std::min<int64_t>(gpu.EntryCount(t, false) + 1, 5000);
    std::vector<int64_t> keys;
    std::vector<History> waiting;
    for (int64_t i = 0; i < count; ++i) keys.push_back(5000 + 2 * i), waiting.push_back({5001 + 2 * i, i % 3, i % 7});
    const std::vector<float> weights = Floats(count * specs_[t].width);
    cpu.Write(keys.data(), count, weights.data(), nullptr);
    gpu.Write(bench_, t, bench_.Upload(keys).get(), count, bench_.Upload(weights).get(), nullptr);
    cpu.Restore(waiting.data(), count);
    gpu.Restore(bench_, t, reinterpret_cast<int64_t*>(bench_.Upload(waiting).get()), count);
    CompareKeys(cpu, gpu, t, /*restore=*/false);
  }

  void CheckFull(Tables& gpu) {
    const TableSpec& spec = specs_[0];
    if (!spec.hash->capacity || spec.parts > 1) return;
    std::vector<int64_t> keys(spec.hash->capacity + 1);
    for (size_t i = 0; i < keys.size(); ++i) keys[i] = i;
    const auto weights = bench_.Upload(Floats(keys.size() * spec.width));
    const std::string message =
        ErrorOf([&] { gpu.Write(bench_, 0, bench_.Upload(keys).get(), keys.size(), weights.get(), nullptr); });
    Expect(message.find("has no room for key") != std::string::npos, "too many keys gave the error '" + message + "'");
  }

  void CheckBadId(Tables& gpu, const std::vector<int64_t>& bad) {
    const int64_t id = bad[Between(0, bad.size() - 1)];
    const auto vectors = bench_.Allocate<float>(gpu.layout().width);
    const auto route = bench_.Allocate<int64_t>(gpu.RouteWords(1));
    const auto ids = bench_.Upload(std::vector<int64_t>(columns_, id));
    gpu.Find(bench_, ids.get(), nullptr, 1, nullptr, vectors.get(), route.get());
    Compare("a bad id's vectors", bench_.Download(vectors, gpu.layout().width), std::vector<float>(gpu.layout().width));
    const std::string message = ErrorOf([&] { gpu.Read(bench_, 0, 0, 0, nullptr, nullptr); });
    const std::string expected = "feature " + lookups_[0].feature + ": id " + std::to_string(id) + " is outside";
    Expect(message.rfind(expected, 0) == 0, "a bad id gave the error '" + message + "'");
  }

  std::vector<TableSpec> specs_;
  std::vector<Lookup> lookups_;
  int64_t keys_ = 0, columns_ = 0;
  TableOptimizer optimizer_;
};

class SortTrial : public Trial {
 public:
  using Trial::Trial;

  // Up to the most ids that one launch sorts, and past them. Rows are uniform, few, skewed, descending, or low just
  // where they are sampled, which overfills a block.
  void Check() {
    const int64_t samples = seed_ % 3 ? Between(1, 16384) : 16384, rows = seed_ % 2 ? 1 << 20 : Between(2, 3000);
    const int lengths[] = {seed_ % 10 == 9 ? 5 : 4, 1};
    const std::vector<TableSpec> specs(3, {"t", rows, 1, Initializer::kConstant, 0, 0, true, true, {}});
    const Lookup first{"f", 0, 0, lengths[0], Pooling::kSum}, last{"g", 2, lengths[0], 1, Pooling::kSum};
    Tables tables(bench_, specs, {last, first}, lengths[0] + 1, {{Rule::kSgd}});
    const int64_t count = samples * (lengths[0] + 1), words = tables.RouteWords(samples);

    std::vector<int64_t> route(words);  // as a lookup would leave it
    auto* sources = reinterpret_cast<Source*>(route.data());
    auto* keys = reinterpret_cast<uint32_t*>(route.data() + count);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t kinds[] = {Between(0, rows), Between(0, 2), rows / Between(1, rows), rows - i % rows,
                               Between(1, rows)};
      keys[i] = kinds[seed_ % 5] + (i < samples * lengths[0] ? 0 : 2 * (rows + 1));
      sources[i] = {Source::kNone, static_cast<float>(i)};
    }
    const uint32_t ids = samples * lengths[0], size = (ids / SortTables::kShare + 1) * SortTables::kSamplesPerBlock;
    for (uint32_t i = 0; seed_ % 5 == 4 && i < size; ++i) keys[SortTables::Sampled(i, size, ids)] = 0;
    std::vector<float> expected(count), found(count);
    for (int64_t i = 0; i < count; ++i) expected[i] = i;
    std::stable_sort(expected.begin(), expected.end(), [&](size_t a, size_t b) { return keys[a] < keys[b]; });

    const auto sorted = bench_.Filled<int64_t>(words, 0);
    const auto partials = bench_.Allocate<float>(tables.PartialFloats(samples));
    tables.Reduce(bench_, bench_.Upload(route).get(), samples, nullptr, sorted.get(), partials.get());
    const std::vector<int64_t> result = bench_.Download(sorted, words);
    for (int64_t i = 0; i < count; ++i) {
      found[i] = reinterpret_cast<const Source*>(result.data())[i].factor;
      if (reinterpret_cast<const uint32_t*>(result.data() + count)[i] != keys[size_t(expected[i])]) found[i] = -1;
    }
    Compare("the sorted positions", found, expected, 0, 0);
  }
};

}  // namespace

std::vector<float> CheckTables(const Bench& bench, int seed) {
  TablesTrial trial(bench, seed);
  trial.CheckStatic();
  return trial.results;
}

std::vector<float> CheckHashTables(const Bench& bench, int seed) {
  TablesTrial trial(bench, seed);
  trial.CheckHashed();
  return trial.results;
}

std::vector<float> CheckSort(const Bench& bench, int seed) {
  SortTrial trial(bench, seed);
  trial.Check();
  return trial.results;
}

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
  tables.Find(bench, ids.get(), nullptr, 1, step.get(), vectors.get(), route.get());
  tables.Reduce(bench, route.get(), 1, gradients.get(), sorted.get(), partials.get());
  tables.Update(bench, {1, gradients.get(), sorted.get(), partials.get()}, {step.get(), one.get(), one.get()});
  tables.Find(bench, ids.get(), nullptr, 1, step.get(), vectors.get(), route.get());
  Expect(bench.Download(vectors, 2 * kWidth) == expected, "the last row of a large table was not updated alone");
}

}  // namespace recsys::device
