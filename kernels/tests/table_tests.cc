// Tables and what they are made of. The optimizers' formulas are checked against NumPy in tests/embedding/.
#include <map>

#include "cpu/table_set.h"
#include "tests/testing.h"

namespace recsys {
namespace {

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

}  // namespace

Tests TableTests() {
  return {LookupAndSgdMatchPlainLoops, JaggedBagsMatchPaddedOnes, ThreadsChangeNoBit, BadIdsAndRoutesAreRefused,
          KeyIndexMatchesAMap, PagesKeepTheirContentsAsTheyGrow};
}

}  // namespace recsys
