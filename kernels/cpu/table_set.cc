#include "cpu/table_set.h"

#include <algorithm>
#include <numeric>

#include "checks.h"
#include "random.h"

namespace recsys {
namespace {

// Tasks of about this many ids are long enough to prefetch in and short enough to balance.
constexpr int64_t kTaskIds = 2048;

// Turns weights into the factors of a bag's ids: 0 for padding, and under `mean` divided by their sum.
template <class Key>
void BagFactors(const Lookup& lookup, int length, const Key* ids, const float* weights, float* factors) {
  float total = 0;
  for (int j = 0; j < length; ++j) total += factors[j] = ids[j] < 0 ? 0.0f : weights ? weights[j] : 1.0f;
  if (lookup.pooling != Pooling::kMean) return;
  for (int j = 0; j < length; ++j) factors[j] = total == 0 ? 0 : factors[j] / total;
}

}  // namespace

std::shared_ptr<const Layout> LayOut(const std::vector<TableSpec>& specs, std::vector<Lookup> lookups,
                                     int64_t columns) {
  Require(!lookups.empty(), "there must be at least one lookup");
  auto layout = std::make_shared<Layout>();
  layout->columns = columns;
  layout->trained_lookups.resize(specs.size());
  for (const TableSpec& spec : specs) layout->table_widths.push_back(spec.width);
  for (const Lookup& lookup : lookups) {
    const std::string where = "feature " + lookup.feature + ": ";
    Require(static_cast<size_t>(lookup.table) < specs.size(), where, "there is no table ", lookup.table);
    Require(lookup.length >= 1 && lookup.length <= kMaxBagLength, where, "a bag holds 1 to ", kMaxBagLength,
            " ids, got ", lookup.length);
    Require(lookup.column >= 0 && lookup.column <= columns - lookup.length, where, "its columns are outside the ids");
    Require(!lookup.jagged || (lookup.length % 2 == 0 && lookup.pooling != Pooling::kNone), where,
            "a jagged lookup is pooled, and has two columns for each bag");
    const TableSpec& spec = specs[lookup.table];
    if (spec.trainable) layout->trained_lookups[lookup.table].push_back(layout->offsets.size());
    layout->offsets.push_back(layout->width);
    layout->width += int64_t{spec.width} * lookup.Vectors();
  }
  layout->lookups = std::move(lookups);
  return layout;
}

void RefuseId(const Lookup& lookup, const TableSpec& table, int64_t id) {
  Refuse("feature ", lookup.feature, ": id ", id, " is outside table ", table.name, ", which takes 0 to ",
         table.hash ? INT64_MAX : table.rows - 1);
}

TableSet::TableSet(const std::vector<TableSpec>& specs, std::vector<Lookup> lookups, int64_t columns,
                   const TableOptimizer& optimizer, const Loops& loops, const Threads& threads)
    : layout_(LayOut(specs, std::move(lookups), columns)), optimizer_(optimizer), loops_(loops) {
  tables_.reserve(specs.size());
  for (const TableSpec& spec : specs) tables_.emplace_back(spec, optimizer, threads);
}

Table& TableSet::table(int64_t index) {
  Require(static_cast<size_t>(index) < tables_.size(), "there is no table ", index);
  return tables_[index];
}

template <class Key>
std::unique_ptr<Route> TableSet::Find(const IdBatch<Key>& batch, float* vectors, const Threads& threads) {
  Require(!batch.training || (batch.step >= 1 && batch.step <= UINT32_MAX), "steps run from 1 to ", UINT32_MAX,
          ", got ", batch.step);
  auto route = std::make_unique<Route>(layout_, batch.samples, batch.weights != nullptr, BagStarts(batch));
  std::vector<Slice> slices;
  for (size_t l = 0; l < layout_->lookups.size(); ++l) {
    const int64_t ids = std::max<int64_t>(route->rows[l].size(), std::max<int64_t>(batch.samples, 1));
    const int64_t size = std::max<int64_t>(1, kTaskIds * batch.samples / ids);
    for (int64_t first = 0; first < batch.samples; first += size) {
      slices.push_back({static_cast<int>(l), first, std::min(size, batch.samples - first), {}});
    }
  }
  // A slice is pooled at once unless some of its keys wait for admission, which never evicts a row of this batch.
  threads.Run(slices.size(), [&](int64_t i) {
    const bool jagged = layout_->lookups[slices[i].lookup].jagged;
    jagged ? ResolveJagged(batch, slices[i], *route) : Resolve(batch, slices[i], *route);
    if (slices[i].misses.empty()) Pool(slices[i], *route, vectors);
  });
  slices.erase(std::remove_if(slices.begin(), slices.end(), [](const Slice& slice) { return slice.misses.empty(); }),
               slices.end());
  if (!slices.empty()) {
    Admit(slices, batch.step, threads);
    threads.Run(slices.size(), [&](int64_t i) { Pool(slices[i], *route, vectors); });
  }
  for (size_t t = 0; t < tables_.size(); ++t) route->ChooseMethod(t, tables_[t].size());
  return route;
}

template std::unique_ptr<Route> TableSet::Find(const IdBatch<int32_t>&, float*, const Threads&);
template std::unique_ptr<Route> TableSet::Find(const IdBatch<int64_t>&, float*, const Threads&);

template <class Key>
std::vector<std::vector<uint32_t>> TableSet::BagStarts(const IdBatch<Key>& batch) const {
  std::vector<std::vector<uint32_t>> starts(layout_->lookups.size());
  int64_t all = 0;
  for (size_t l = 0; l < starts.size(); ++l) {
    const Lookup& lookup = layout_->lookups[l];
    if (!lookup.jagged) continue;
    Require(!batch.weights, "feature ", lookup.feature, ": a jagged lookup takes no weights");
    starts[l].resize(batch.samples * lookup.Vectors() + 1);
    uint32_t* start = starts[l].data();
    for (int64_t sample = 0; sample < batch.samples; ++sample) {
      const Key* span = batch.ids + sample * layout_->columns + lookup.column;
      for (int j = 0; j < lookup.length; j += 2, ++start) {
        if (span[j] < 0 || span[j] > span[j + 1] || span[j + 1] > batch.value_count) {
          Refuse("feature ", lookup.feature, ": a bag from ", span[j], " to ", span[j + 1], " lies outside the ",
                 batch.value_count, " values");
        }
        all += span[j + 1] - span[j];
        start[1] = start[0] + (span[j + 1] - span[j]);
      }
    }
  }
  Require(all <= INT32_MAX, "a batch's bags hold at most ", INT32_MAX, " ids, got ", all);
  return starts;
}

template <class Key>
void TableSet::ResolveJagged(const IdBatch<Key>& batch, Slice& slice, Route& route) {
  const Lookup& lookup = layout_->lookups[slice.lookup];
  Table& table = tables_[lookup.table];
  const uint32_t* start = route.starts[slice.lookup].data() + slice.first * lookup.Vectors();
  const int64_t first = *start, count = start[slice.samples * lookup.Vectors()] - first;
  const std::unique_ptr<int64_t[]> keys(new int64_t[count]);
  std::vector<float>& factors = route.factors[slice.lookup];
  for (int64_t sample = slice.first; sample < slice.first + slice.samples; ++sample) {
    const Key* span = batch.ids + sample * layout_->columns + lookup.column;
    for (int j = 0; j < lookup.length; j += 2, ++start) {
      int64_t* bag = std::copy(batch.values + span[j], batch.values + span[j + 1], keys.get() + (*start - first));
      const int length = span[j + 1] - span[j];
      if (!factors.empty()) BagFactors(lookup, length, bag - length, nullptr, factors.data() + *start);
    }
  }
  const int64_t last = table.directory() ? INT64_MAX : table.spec().rows - 1;
  for (int64_t i = 0; i < count; ++i) {
    if (keys[i] < -1 || keys[i] > last) RefuseId(lookup, table.spec(), keys[i]);
  }
  const bool changes = batch.training && table.spec().trainable;
  table.Find(keys.get(), count, route.rows[slice.lookup].data() + first, batch.step, changes ? &slice.misses : nullptr);
}

template <class Key>
void TableSet::Resolve(const IdBatch<Key>& batch, Slice& slice, Route& route) {
  const Lookup& lookup = layout_->lookups[slice.lookup];
  Table& table = tables_[lookup.table];
  const int64_t length = lookup.length, count = slice.samples * length, columns = layout_->columns;
  const int64_t start = slice.first * columns + lookup.column;
  const std::unique_ptr<int64_t[]> keys(new int64_t[count]);
  const int64_t last = table.directory() ? INT64_MAX : table.spec().rows - 1;
  for (int64_t sample = 0; sample < slice.samples; ++sample) {
    for (int64_t j = 0; j < length; ++j) {
      const int64_t key = keys[sample * length + j] = batch.ids[start + sample * columns + j];
      if (key < -1 || key > last) RefuseId(lookup, table.spec(), key);
    }
  }
  // A mean counts the keys of every part, so that the parts' vectors add up to it.
  std::vector<float>& factors = route.factors[slice.lookup];
  for (int64_t sample = 0; !factors.empty() && sample < slice.samples; ++sample) {
    const float* weights = batch.weights ? batch.weights + start + sample * columns : nullptr;
    BagFactors(lookup, length, &keys[sample * length], weights, &factors[(slice.first + sample) * length]);
  }
  const bool changes = batch.training && table.spec().trainable;
  table.Find(keys.get(), count, route.rows[slice.lookup].data() + slice.first * length, batch.step,
             changes ? &slice.misses : nullptr);
}

void TableSet::Admit(std::vector<Slice>& slices, uint32_t step, const Threads& threads) {
  std::vector<std::vector<Miss>> misses(tables_.size());
  for (const Slice& slice : slices) {
    std::vector<Miss>& list = misses[layout_->lookups[slice.lookup].table];
    list.insert(list.end(), slice.misses.begin(), slice.misses.end());
  }
  threads.Run(tables_.size(), [&](int64_t t) {
    if (!misses[t].empty()) tables_[t].Admit(misses[t], step);
  });
}

void TableSet::Pool(const Slice& slice, const Route& route, float* vectors) const {
  const Lookup& lookup = layout_->lookups[slice.lookup];
  const std::vector<float>& factors = route.factors[slice.lookup];
  const int64_t first_id = lookup.jagged ? 0 : slice.first * lookup.length;
  const int length = lookup.jagged ? lookup.Vectors() : lookup.length;
  loops_.pool({tables_[lookup.table].records(), route.rows[slice.lookup].data() + first_id,
               factors.empty() ? nullptr : factors.data() + first_id, slice.samples, length,
               lookup.pooling != Pooling::kNone,
               vectors + slice.first * layout_->width + layout_->offsets[slice.lookup], layout_->width,
               lookup.jagged ? route.starts[slice.lookup].data() + slice.first * length : nullptr});
}

// Cuts each table's work between rows, so that the tasks of a table with many ids spread over the threads.
std::vector<std::pair<int, GradientTask>> TableSet::GradientTasks(Route& route, const float* gradients,
                                                                  std::vector<Sums>& sums, const Threads& threads) {
  Require(route.layout == layout_, "the route comes from a lookup in other tables");
  const std::vector<Groups>& sorted = route.Sort(threads);
  sums.resize(tables_.size());
  threads.Run(tables_.size(), [&](int64_t t) {
    if (route.IsTallied(t)) sums[t] = route.Tally(t, gradients, loops_);
  });
  std::vector<std::pair<int, GradientTask>> tasks;
  for (size_t t = 0; t < tables_.size(); ++t) {
    const Groups& groups = route.IsTallied(t) ? sums[t].groups : sorted[t];
    const float* source = route.IsTallied(t) ? sums[t].values.data() : gradients;
    const Table& table = tables_[t];
    Require(groups.rows.empty() || groups.rows.back() < table.size(), "table ", table.spec().name,
            " was emptied after this lookup");
    const auto add = [&](int64_t begin, int64_t end, int64_t first_row, int64_t end_row) {
      tasks.push_back({static_cast<int>(t),
                       {table.records(), groups.rows.data() + begin, groups.starts.data() + begin, end - begin,
                        groups.offsets.data(), groups.factors.empty() ? nullptr : groups.factors.data(), source,
                        first_row, end_row, optimizer_.table_l2}});
    };
    const auto position = [](const std::vector<uint32_t>& values, int64_t value) {
      return std::lower_bound(values.begin(), values.end(), value) - values.begin();
    };
    if (optimizer_.every_row && table.spec().trainable) {
      for (int64_t row = 0; row < table.size(); row += kTaskIds) {
        const int64_t end_row = std::min(row + kTaskIds, table.size());
        add(position(groups.rows, row), position(groups.rows, end_row), row, end_row);
      }
      continue;
    }
    for (int64_t begin = 0, end, count = groups.rows.size(); begin < count; begin = end) {
      end = std::min<int64_t>(count, position(groups.starts, groups.starts[begin] + kTaskIds));
      add(begin, end, 0, 0);
    }
  }
  return tasks;
}

double TableSet::SquaredNorm(Route& route, const float* gradients, const Threads& threads) {
  std::vector<Sums> tallies;
  const auto tasks = GradientTasks(route, gradients, tallies, threads);
  std::vector<double> sums(tasks.size());
  threads.Run(tasks.size(), [&](int64_t i) { sums[i] = loops_.squared_norm(tasks[i].second); });
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

void TableSet::Update(Route& route, const float* gradients, int64_t step, float rate, float scale,
                      const Threads& threads) {
  const OptimizerStep constants = AtStep(optimizer_, step, rate, scale);
  std::vector<Sums> tallies;
  const auto tasks = GradientTasks(route, gradients, tallies, threads);
  threads.Run(tasks.size(), [&](int64_t i) {
    Table& table = tables_[tasks[i].first];
    const int64_t* keys = table.directory() ? table.directory()->keys().data() : nullptr;
    const TableSpec& spec = table.spec();
    loops_.update(tasks[i].second, constants, {Draw(~spec.seed, step), keys, spec.part, spec.parts});
  });
}

}  // namespace recsys
