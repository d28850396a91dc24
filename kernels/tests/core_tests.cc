// The core without TensorFlow, for the sanitizers: awkward shapes on every instruction set, against plain loops.
// The optimizers' formulas are checked against NumPy in tests/embedding/.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "checks.h"
#include "cpu/attention.h"
#include "cpu/dense.h"
#include "cpu/norm.h"
#include "cpu/table_set.h"

#define EXPECT(condition) \
  if (!(condition)) throw std::runtime_error("line " + std::to_string(__LINE__) + ": " #condition)

namespace recsys {
namespace {

std::mt19937_64 engine;

int64_t Between(int64_t low, int64_t high) { return std::uniform_int_distribution<int64_t>(low, high)(engine); }

std::vector<float> RandomFloats(size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(engine);
  return values;
}

bool Near(double a, double b) { return std::abs(a - b) <= 1e-3 * (1 + std::abs(b)); }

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

using Contents = std::map<int64_t, std::vector<float>>;

Contents ReadAll(const Table& table) {
  Contents contents;
  for (int64_t row = 0; row < table.size(); ++row) {
    int64_t key;
    std::vector<float> values(table.spec().width + table.state_width());
    table.Read(row, 1, &key, values.data(), values.data() + table.spec().width);
    contents[key] = values;
  }
  return contents;
}

struct Case {
  std::vector<TableSpec> specs;
  std::vector<Lookup> lookups;
  int columns = Between(1, 9);
  int64_t keys = Between(1, Between(0, 1) ? 12 : 3000);  // few enough to be tallied, or so many as to be sorted

  explicit Case(bool plain) {
    for (int t = Between(1, 3); t > 0; --t) {
      const int width = Between(0, 3) ? Between(1, 20) : Between(60, 140);
      TableSpec spec{"t", keys, width, static_cast<Initializer>(Between(0, 2)), 0.5f, engine(), false, true, {}};
      spec.bfloat16 = !plain && Between(0, 1);
      spec.trainable = plain || Between(0, 5);
      if (!plain && Between(0, 1)) {
        spec.hash = {Between(0, 1) * Between(4, 60), Between(1, 3), static_cast<Eviction>(Between(0, 1)), 4};
      }
      spec.parts = plain ? 1 : Between(1, 5);
      spec.part = Between(0, spec.parts - 1);
      specs.push_back(spec);
    }
    for (int l = Between(1, 4); l > 0; --l) {
      const int column = Between(0, columns - 1), length = Between(1, columns - column);
      lookups.push_back({"f", static_cast<int>(Between(0, specs.size() - 1)), column, length,
                         static_cast<Pooling>(Between(0, 2))});
    }
  }

  std::vector<int64_t> Ids(int64_t samples) const {
    std::vector<int64_t> ids(samples * columns);
    for (int64_t& id : ids) id = Between(-1, Between(0, keys - 1));
    return ids;
  }
};

int64_t SomeSamples() { return Between(0, 4) ? Between(0, 40) : Between(600, 1500); }

// Calls visit(table, key, factor, offset of its vector) for each id.
template <class Visit>
void ForEachId(const Layout& layout, const std::vector<int64_t>& ids, const float* weights, Visit visit) {
  for (size_t sample = 0; sample < ids.size() / layout.columns; ++sample) {
    for (size_t l = 0; l < layout.lookups.size(); ++l) {
      const Lookup& lookup = layout.lookups[l];
      const int64_t first = sample * layout.columns + lookup.column;
      const auto weight = [&](int j) { return ids[first + j] < 0 ? 0.0 : weights ? weights[first + j] : 1.0; };
      double total = 0;
      for (int j = 0; j < lookup.length; ++j) total += weight(j);
      for (int j = 0; j < lookup.length; ++j) {
        const int64_t place = lookup.pooling == Pooling::kNone ? j * layout.table_widths[lookup.table] : 0;
        if (ids[first + j] < 0) continue;
        visit(lookup.table, ids[first + j], weight(j) / (lookup.pooling == Pooling::kMean ? total : 1),
              sample * layout.width + layout.offsets[l] + place);
      }
    }
  }
}

void LookupAndSgdMatchPlainLoops(const Loops& loops) {
  const Case c(true);
  const Pool pool(3);
  TableSet set(c.specs, c.lookups, c.columns, {}, loops, pool.threads);
  std::vector<Contents> before;
  for (size_t t = 0; t < c.specs.size(); ++t) before.push_back(ReadAll(set.table(t)));
  const int64_t samples = SomeSamples();
  const auto ids = c.Ids(samples);
  auto weights = RandomFloats(ids.size());
  for (float& weight : weights) weight += 1.5f;
  const float* given = Between(0, 1) ? weights.data() : nullptr;
  const auto gradients = RandomFloats(samples * set.layout().width);

  std::vector<float> vectors(gradients.size());
  const auto route = set.Find<int64_t>({ids.data(), given, samples, true, 1}, vectors.data(), pool.threads);
  const double norm = set.SquaredNorm(*route, gradients.data(), pool.threads);
  set.Update(*route, gradients.data(), 1, 2.0f, 0.5f, pool.threads);

  std::vector<double> expected(vectors.size());
  std::vector<Contents> after = before;
  ForEachId(set.layout(), ids, given, [&](int t, int64_t key, double factor, int64_t offset) {
    for (int k = 0; k < c.specs[t].width; ++k) {
      expected[offset + k] += factor * before[t][key][k];
      after[t][key][k] -= factor * gradients[offset + k];
    }
  });
  EXPECT(std::equal(vectors.begin(), vectors.end(), expected.begin(), Near));
  double expected_norm = 0;
  for (size_t t = 0; t < c.specs.size(); ++t) {
    for (const auto& [key, row] : ReadAll(set.table(t))) {
      EXPECT(std::equal(row.begin(), row.end(), after[t][key].begin(), Near));
      for (size_t k = 0; k < row.size(); ++k) expected_norm += std::pow(after[t][key][k] - before[t][key][k], 2);
    }
  }
  EXPECT(Near(norm, expected_norm));
}

// The same bags, once padded and once as offsets into values that lie in another order.
void JaggedBagsMatchPaddedOnes(const Loops& loops) {
  const Case c(false);
  const int bags = Between(1, 3), length = Between(1, 9);
  const auto pooling = static_cast<Pooling>(Between(0, 1));
  std::vector<Lookup> lookups;
  for (int bag = 0; bag < bags; ++bag) lookups.push_back({"f", 0, bag * length, length, pooling});
  const Pool pool(3);
  TableSet padded(c.specs, lookups, bags * length, {}, loops, pool.threads);
  TableSet jagged(c.specs, {{"f", 0, 0, 2 * bags, pooling, true}}, 2 * bags, {}, loops, pool.threads);
  const int64_t samples = SomeSamples();
  std::vector<int64_t> ids(samples * bags * length, -1), spans(samples * bags * 2), values;
  for (int64_t bag = samples * bags - 1; bag >= 0; --bag) {
    spans[2 * bag] = values.size();
    for (int j = 0, count = Between(0, length); j < count; ++j) {
      values.push_back(ids[bag * length + j] = Between(0, c.keys - 1));
    }
    spans[2 * bag + 1] = values.size();
  }
  const auto gradients = RandomFloats(samples * padded.layout().width);
  IdBatch<int64_t> batch{spans.data(), nullptr, samples, true, 1, values.data(), static_cast<int64_t>(values.size())};
  const auto train = [&](TableSet& set, const IdBatch<int64_t>& own) {
    std::vector<float> vectors(gradients.size());
    set.Update(*set.Find(own, vectors.data(), pool.threads), gradients.data(), 1, 1.0f, 1.0f, pool.threads);
    return vectors;
  };
  const auto expected = train(padded, {ids.data(), nullptr, samples, true, 1}), found = train(jagged, batch);
  EXPECT(std::equal(found.begin(), found.end(), expected.begin(), Near));
  Contents rows = ReadAll(padded.table(0));
  for (const auto& [key, row] : c.specs[0].bfloat16 ? Contents{} : ReadAll(jagged.table(0))) {
    EXPECT(rows.count(key) && std::equal(row.begin(), row.end(), rows[key].begin(), Near));
  }
  batch.value_count -= 1;
  EXPECT(values.empty() || Refuses([&] { train(jagged, batch); }));
}

void ThreadsChangeNoBit(const Loops& loops) {
  const Case c(false);
  const auto rule = static_cast<Rule>(Between(0, 7));
  const bool every_row = rule == Rule::kAdam && Between(0, 1);
  const TableOptimizer optimizer{{rule, 0.9f, 0.99f, 1e-3f, 0.1f, 0.01f, 0.01f}, every_row, every_row ? 0.1f : 0};
  const Pool one(1), many(4);
  TableSet a(c.specs, c.lookups, c.columns, optimizer, loops, one.threads);
  TableSet b(c.specs, c.lookups, c.columns, optimizer, loops, many.threads);
  for (int step = 1; step <= 4; ++step) {
    const int64_t samples = SomeSamples();
    const auto ids = c.Ids(samples);
    const auto gradients = RandomFloats(samples * a.layout().width);
    const auto train = [&](TableSet& set, const Threads& threads) {
      std::vector<float> vectors(gradients.size());
      const auto route = set.Find<int64_t>({ids.data(), nullptr, samples, true, step}, vectors.data(), threads);
      const double norm = set.SquaredNorm(*route, gradients.data(), threads);
      set.Update(*route, gradients.data(), step, 0.1f, 1, threads);
      return std::pair(vectors, norm);
    };
    EXPECT(train(a, one.threads) == train(b, many.threads));
  }
  for (size_t t = 0; t < c.specs.size(); ++t) EXPECT(ReadAll(a.table(t)) == ReadAll(b.table(t)));
}

void BadIdsAndRoutesAreRefused(const Loops& loops) {
  Case c(true);
  const Pool pool(2);
  TableSet set(c.specs, c.lookups, c.columns, {}, loops, pool.threads);
  std::vector<float> vectors(set.layout().width);
  for (int64_t bad : {int64_t{-2}, c.keys, INT64_MAX, INT64_MIN, int64_t{1} << 32}) {
    const std::vector<int64_t> ids(c.columns, bad);
    EXPECT(Refuses([&] { set.Find<int64_t>({ids.data(), nullptr, 1, true, 1}, vectors.data(), pool.threads); }));
    EXPECT(Refuses([&] { set.table(0).Write(&bad, 1, vectors.data(), nullptr); }));
  }
  for (TableSpec& spec : c.specs) spec.hash.emplace();
  TableSet hashed(c.specs, c.lookups, c.columns, {}, loops, pool.threads);
  const std::vector<int32_t> ids(c.columns, 7);
  const auto route = hashed.Find<int32_t>({ids.data(), nullptr, 1, true, 1}, vectors.data(), pool.threads);
  EXPECT(Refuses([&] { set.Update(*route, vectors.data(), 1, 1, 1, pool.threads); }));
  hashed.table(c.lookups[0].table).Clear();
  EXPECT(Refuses([&] { hashed.Update(*route, vectors.data(), 1, 1, 1, pool.threads); }));
}

void KeyIndexMatchesAMap(const Loops&) {
  KeyIndex index;
  std::map<int64_t, uint32_t> expected;
  const int64_t keys = Between(1, 300), spacing = INT64_MAX / keys;
  for (uint32_t turn = 0; turn < 3000; ++turn) {
    const int64_t key = Between(0, keys) * spacing;
    KeyIndex::Entry* entry = index.Find(key);
    EXPECT(expected.count(key) ? entry && entry->row == expected[key] : !entry);
    if (entry) {
      index.Erase(entry);
      expected.erase(key);
    } else {
      index.Insert(key, expected[key] = turn, 0);
    }
  }
}

void PagesKeepTheirContentsAsTheyGrow(const Loops&) {
  Pages pages;
  char mark = 0;
  for (size_t bytes = Between(1, 9000); bytes < (8 << 20); bytes *= 5) {
    const size_t before = pages.size();
    pages.Reserve(bytes);
    EXPECT(pages.size() >= bytes && (before == 0 || pages.data()[before - 1] == mark));
    pages.data()[pages.size() - 1] = ++mark;
  }
}

void DotMatchesPlainLoops(const Loops& loops) {
  const int64_t samples = Between(0, 70), count = Between(2, 30), width = Between(1, 40);
  const int64_t rest_width = (count - 1) * width;
  const auto first = RandomFloats(samples * width), rest = RandomFloats(samples * rest_width);
  const DotInteraction dot(first.data(), rest.data(), samples, width, rest_width);
  const auto upstream = RandomFloats(samples * dot.result_width());
  std::vector<float> result(upstream.size()), first_gradient(first.size()), rest_gradient(rest.size());
  const Pool pool(2);
  dot.Forward(result.data(), loops, pool.threads);
  dot.Backward(upstream.data(), first_gradient.data(), rest_gradient.data(), loops, pool.threads);
  for (int64_t s = 0, at = 0; s < samples; ++s) {
    std::vector<double> x(&first[s * width], &first[s * width] + width), gradient(count * width);
    x.insert(x.end(), &rest[s * rest_width], &rest[s * rest_width] + rest_width);
    for (int k = 0; k < width; ++k, ++at) {
      EXPECT(result[at] == x[k]);
      gradient[k] = upstream[at];
    }
    for (int i = 1; i < count; ++i) {
      for (int j = 0; j < i; ++j, ++at) {
        EXPECT(Near(result[at], std::inner_product(&x[i * width], &x[i * width] + width, &x[j * width], 0.0)));
        for (int k = 0; k < width; ++k) {
          gradient[i * width + k] += upstream[at] * x[j * width + k];
          gradient[j * width + k] += upstream[at] * x[i * width + k];
        }
      }
    }
    EXPECT(std::equal(&gradient[0], &gradient[width], &first_gradient[s * width], Near));
    EXPECT(std::equal(gradient.begin() + width, gradient.end(), &rest_gradient[s * rest_width], Near));
  }
}

void NormMatchesPlainLoops(const Loops& loops) {
  const int64_t rows = Between(0, 70);
  const int width = Between(0, 3) ? Between(1, 40) : Between(505, 520);
  const auto x = RandomFloats(rows * width), upstream = RandomFloats(x.size());
  const auto mean = RandomFloats(width), factor = RandomFloats(width), shift = RandomFloats(width);
  std::vector<float> mask(rows), result(x.size()), gradient(x.size()), sums(2 * width);
  for (float& one : mask) one = Between(0, 1);
  std::vector<double> moments(2 * width), expected(4 * width);
  const Pool pool(2);
  const Norm norm{{rows, width, x.data(), mask.data(), mean.data(), factor.data(), result.data(), upstream.data()},
                  loops, pool.threads};
  norm.Moments(moments.data());
  norm.Forward(shift.data(), {engine(), 1, 0, 0.5, 2}, result.data());
  norm.GradientSums(sums.data());
  norm.Backward(shift.data(), mean.data(), gradient.data());
  for (size_t at = 0; at < x.size(); ++at) {
    const int k = at % width;
    const double real = mask[at / width], centred = x[at] - mean[k], passed = result[at] > 0 ? upstream[at] : 0;
    EXPECT(result[at] == 0 || Near(result[at], 2 * (centred * factor[k] + shift[k])));
    EXPECT(Near(gradient[at], factor[k] * (passed - real * (shift[k] + mean[k] * centred))));
    const double terms[] = {real * x[at], real * x[at] * x[at], passed, passed * centred};
    for (int i = 0; i < 4; ++i) expected[i * width + k] += terms[i];
  }
  EXPECT(std::equal(moments.begin(), moments.end(), expected.begin(), Near));
  EXPECT(std::equal(sums.begin(), sums.end(), expected.begin() + 2 * width, Near));
}

// The gradients are checked against autodiff in tests/models/. Here they only have to stay within their arrays.
void AttentionMatchesPlainLoops(const Loops& loops) {
  const int64_t rows = Between(0, 40);
  const int length = Between(1, 15), width = Between(1, 21), hidden = 8 * Between(1, 3);
  const auto history = RandomFloats(rows * length * width), query = RandomFloats(rows * width);
  const auto kernels = RandomFloats(2 * width * hidden), base = RandomFloats(rows * hidden);
  const auto curve = RandomFloats(5 * hidden), upstream = RandomFloats(query.size());
  std::vector<float> mask(rows * length), weights(mask), of_weights(mask), x(mask.size() * hidden, NAN), result(query);
  for (float& one : mask) one = Between(0, 1);
  std::vector<float> of_history(history), of_query(query), of_base(base), of_kernels(kernels), of_curve(curve);
  std::vector<double> sums(2 * hidden), expected(query.size());
  const Pool pool(2);
  const Attention attention{{0, rows, length, width, hidden, history.data(), mask.data(), query.data(), kernels.data(),
                             x.data(), curve.data(), upstream.data()},
                            loops,
                            pool.threads};
  attention.Inputs(base.data(), x.data(), sums.data());
  attention.Forward(0.5, weights.data(), result.data());
  attention.GradientSums(of_weights.data(), of_curve.data());
  attention.Backward({weights.data(), of_weights.data(), curve.data(), nullptr, of_history.data(), of_query.data(),
                      of_base.data(), of_kernels.data(), nullptr});
  for (int64_t at = 0; at < rows * length; ++at) {
    const int64_t row = at / length;
    double weight = 0.5;
    for (int h = 0; h < hidden; ++h) {
      double value = base[row * hidden + h];
      for (int k = 0; k < width; ++k) {
        const double folded = kernels[k * hidden + h] + query[row * width + k] * kernels[(width + k) * hidden + h];
        value += history[at * width + k] * folded;
      }
      const double p = 1 / (1 + std::exp((curve[h] - value) * curve[hidden + h]));
      weight += p * (curve[3 * hidden + h] * value + curve[4 * hidden + h]) + curve[2 * hidden + h] * value;
    }
    for (int k = 0; k < width; ++k) expected[row * width + k] += mask[at] * weight * history[at * width + k];
  }
  EXPECT(std::equal(result.begin(), result.end(), expected.begin(), Near));
  for (const auto* gradient : {&of_history, &of_query, &of_base, &of_kernels, &of_curve}) {
    EXPECT(std::all_of(gradient->begin(), gradient->end(), [](float one) { return std::isfinite(one); }));
  }
}

void DenseAdagradMatchesAPlainLoop(const Loops& loops) {
  const int64_t count = Between(0, 1) ? Between(1, 40) : Between(32760, 32780);
  const auto before = RandomFloats(count), gradients = RandomFloats(count);
  std::vector<float> weights = before, state(count, 1);
  const Pool pool(2);
  UpdateDenseWeights({{weights.data(), gradients.data(), {state.data(), nullptr}, count}},
                     AtStep({Rule::kAdagrad}, 1, 1, 1), loops, pool.threads);
  for (int64_t i = 0; i < count; ++i) EXPECT(Near(weights[i], before[i] - gradients[i] / std::hypot(1, gradients[i])));
}

}  // namespace
}  // namespace recsys

int main() {
  using namespace recsys;
  int failed = 0;
  for (const Loops* loops : AvailableLoops()) {
    for (auto test : {LookupAndSgdMatchPlainLoops, ThreadsChangeNoBit, BadIdsAndRoutesAreRefused, KeyIndexMatchesAMap,
                      PagesKeepTheirContentsAsTheyGrow, DotMatchesPlainLoops, NormMatchesPlainLoops,
                      JaggedBagsMatchPaddedOnes, AttentionMatchesPlainLoops, DenseAdagradMatchesAPlainLoop}) {
      for (int seed = 0; seed < 40; ++seed) {
        engine.seed(seed);
        try {
          test(*loops);
        } catch (const std::exception& error) {
          std::printf("%s, seed %d: %s\n", loops->name, seed, error.what());
          ++failed;
        }
      }
    }
    std::printf("ran %s\n", loops->name);
  }
  return failed != 0;
}
