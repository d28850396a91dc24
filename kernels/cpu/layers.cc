#include "cpu/layers.h"

#include <atomic>

#include "checks.h"

namespace recsys {

Stack::Stack(const float* x, int64_t rows, const InputNorm& norm, std::vector<Layer> layers, const Engine& engine)
    : x_(x), rows_(rows), norm_(norm), layers_(std::move(layers)), engine_(engine) {
  Require(!layers_.empty(), "a stack needs a layer");
  const auto take = [&](int columns) { return (saved_stride_ += TilesFor(columns)) - TilesFor(columns); };
  const int first_width = layers_[0].kernel.rows;
  int inputs = first_width;
  for (const Layer& layer : layers_) {
    const bool cross = layer.activation == Activation::kCross;
    Require(inputs > 0 && layer.kernel.columns > 0, "a layer needs inputs and outputs");
    Require(layer.kernel.rows == inputs, "a layer takes ", layer.kernel.rows, " inputs, but gets ", inputs);
    Require(!cross || layer.kernel.columns == first_width, "a cross layer must keep the width ", first_width);
    Require(layer.dropping.rate == 0 || layer.activation == Activation::kRelu, "dropout must follow a ReLU");
    input_at_.push_back(take(inputs));
    linear_part_at_.push_back(take(cross ? first_width : 0));
    inputs = layer.kernel.columns, crosses_ |= cross;
  }
  const Activation last = layers_.back().activation;
  Require(!crosses_ || (last == Activation::kCross && !norm.mean), "cross layers take no norm, and end their stack");
  input_at_.push_back(take(last == Activation::kRelu ? inputs : 0));  // only a ReLU's gradient needs the result
}

void Stack::ForBlocks(Tile* saved, const std::function<void(const Block&, const Block&)>& body) const {
  const int64_t bands = engine_.BandsPerTask(TilesFor(rows_)), each = bands * kTileSize;
  const int64_t count = (rows_ + each - 1) / each;
  const int64_t runners = std::min<int64_t>(count, std::max(engine_.threads.count, 2));
  std::atomic<int64_t> untaken{runners};
  engine_.threads.Run(runners, [&](int64_t first) {
    const TileBuffer own(saved ? 0 : bands * saved_stride_);
    const auto block = [&](int64_t i) {
      if (i >= count) return Block{0, 0, nullptr};
      return Block{i * each, std::min(each, rows_ - i * each), saved ? saved + i * bands * saved_stride_ : own.data()};
    };
    for (Block now = block(first), next; now.rows; now = next) body(now, next = block(untaken++));
  });
}

Tiles Stack::InputOf(size_t layer, const Block& block) const {
  const int columns = layer < layers_.size() ? layers_[layer].kernel.rows : width();
  return {block.saved + input_at_[layer], saved_stride_, block.rows, columns};
}

Tiles Stack::LinearPartOf(size_t layer, const Block& block) const {
  return {block.saved + linear_part_at_[layer], saved_stride_, block.rows, layers_[layer].kernel.columns};
}

std::vector<Matrix> Stack::Kernels() const {
  std::vector<Matrix> kernels;
  for (const Layer& layer : layers_) kernels.push_back(layer.kernel);
  return kernels;
}

void Stack::ReadInput(const Block& block) const {
  const Tiles input = InputOf(0, block);
  const int columns = input.columns;
  const TileBuffer normalized(norm_.mean ? input.across() : 0);
  const float* from = nullptr;
  input.ForEach([&](int64_t band, int j, TileTask task) {
    const int64_t row = block.first_row + band * kTileSize;
    if (j == 0) from = x_ + row * columns;
    if (j == 0 && norm_.mean) {
      Dropping dropping = norm_.dropping;
      dropping.first_row += row;
      float* out = reinterpret_cast<float*>(normalized.data());
      engine_.loops.normalize({task.rows, columns, from, nullptr, norm_.mean, norm_.factor, nullptr, nullptr},
                              norm_.shift, dropping, out);
      from = out;
    }
    task.from = from + j * kTileSize, task.stride = columns, task.bfloat16 = engine_.bfloat16;
    engine_.loops.make_tile(task, &input.At(band, j));
  });
}

// The product is in `out`, or for a cross layer in its linear part.
void Stack::Activate(size_t index, const Block& block, const Tiles& residual, const Tiles& out) const {
  const Layer& layer = layers_[index];
  out.ForEach([&](int64_t band, int j, TileTask task) {
    uint64_t kept[kTileSize];
    task.bias = layer.bias ? layer.bias + j * kTileSize : nullptr;
    task.relu = layer.activation == Activation::kRelu;
    if (layer.activation == Activation::kCross) {
      Tile& linear_part = LinearPartOf(index, block).At(band, j);
      task.from = linear_part.values[0];
      engine_.loops.make_tile(task, &linear_part);
      task.bias = nullptr, task.times = &InputOf(0, block).At(band, j), task.plus = &residual.At(band, j);
    }
    if (Dropping dropping = layer.dropping; dropping.rate > 0) {
      dropping.first_row += block.first_row + band * kTileSize;
      engine_.loops.draw_kept(dropping, out.columns, j * kTileSize, task.rows, kept);
      task.kept = kept, task.gain = dropping.gain;
    }
    task.bfloat16 = engine_.bfloat16;
    engine_.loops.make_tile(task, &out.At(band, j));
  });
}

void Stack::Forward(const PackedWeights& weights, float* result, Tile* saved, const float* mask,
                    double* moments) const {
  const int64_t size = 2 * int64_t{width()};
  std::vector<double> parts(mask ? std::max<int64_t>(TilesFor(rows_), 1) * size : 0);
  ForBlocks(saved, [&](const Block& block, const Block& next) {
    Upcoming upcoming;
    upcoming.Add(result + block.first_row * width(), block.rows * width());
    upcoming.Add(x_ + next.first_row * layers_[0].kernel.rows, next.rows * layers_[0].kernel.rows);
    if (saved) upcoming.Add(next.saved, TilesFor(next.rows) * saved_stride_);
    const bool saves_result = layers_.back().activation == Activation::kRelu;
    const TileBuffer unsaved(saves_result ? 0 : TilesFor(block.rows) * TilesFor(width()));
    ReadInput(block);
    Tiles out = InputOf(0, block), residual = out;
    for (size_t index = 0; index < layers_.size(); ++index) {
      const bool cross = layers_[index].activation == Activation::kCross;
      out = InputOf(index + 1, block);
      if (index + 1 == layers_.size() && !saves_result) out.first = unsaved.data(), out.stride = out.across();
      weights.Multiply(InputOf(index, block), index, cross ? LinearPartOf(index, block) : out, false, upcoming);
      Activate(index, block, residual, out);
      if (cross) residual = out;
    }
    out.ForEach([&](int64_t band, int j, const TileTask& tile) {
      const int64_t row = block.first_row + band * kTileSize;
      float* own = result + row * width();
      engine_.loops.write_tile(out.At(band, j), tile.rows, tile.columns, own + j * kTileSize, width());
      if (!mask || j + 1 < out.across()) return;
      engine_.loops.norm_moments({tile.rows, width(), own, mask + row, nullptr, nullptr, nullptr, nullptr},
                                 parts.data() + row / kTileSize * size);
    });
  });
  if (!mask) return;
  SumParts(parts.data(), TilesFor(rows_), size, engine_.threads);
  std::copy_n(parts.begin(), size, moments);
}

}  // namespace recsys
