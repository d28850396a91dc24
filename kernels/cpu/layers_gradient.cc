// A stack's backward pass. First each block of rows goes back through all layers, and leaves the gradient of each
// layer's u. Then the kernels' gradients are summed over all rows.
#include "cpu/layers.h"
#include "cpu/norm.h"
#include "cpu/weight_gradients.h"

namespace recsys {

// What the blocks read and write. A band has its own sums: of each u, in `linear_at`'s places, and then the norm's.
struct Stack::Gradients {
  const float* upstream;
  ResultNorm norm;
  float* of_input;
  Tile* of_linear_parts;
  std::vector<int64_t> linear_at;  // where each layer's tiles start in a band, and last how many there are
  float* sums;
  int64_t sums_stride;

  Tiles OfLinearPart(size_t layer, const Block& block, int columns) const {
    const int64_t stride = linear_at.back();
    return {of_linear_parts + block.first_row / kTileSize * stride + linear_at[layer], stride, block.rows, columns};
  }
  float* Sums(int64_t row, size_t layer) const {
    return sums + row / kTileSize * sums_stride + linear_at[layer] * kTileSize;
  }
};

// From the gradient of a layer's output to that of its u. Without tiles, the former is `of_result`, the block's rows.
void Stack::PassBack(size_t index, const Block& block, const float* of_result, const Tiles& upstream,
                     const Gradients& gradients) const {
  const Layer& layer = layers_[index];
  const Tiles out = gradients.OfLinearPart(index, block, layer.kernel.columns);
  out.ForEach([&](int64_t band, int j, TileTask task) {
    const int64_t row = block.first_row + band * kTileSize;
    if (upstream.first) {
      task.from = upstream.At(band, j).values[0];
    } else {
      task.from = of_result + (band * width() + j) * kTileSize, task.stride = width();
    }
    if (layer.activation == Activation::kRelu) {  // an output that is not zero has passed both the ReLU and dropout
      task.kept = InputOf(index + 1, block).At(band, j).nonzero, task.gain = layer.dropping.gain;
    }
    if (layer.activation == Activation::kCross) task.times = &InputOf(0, block).At(band, j);
    task.bfloat16 = engine_.bfloat16;
    engine_.loops.make_tile(task, &out.At(band, j));
    if (layer.bias) engine_.loops.sum_rows(out.At(band, j), task.columns, gradients.Sums(row, index) + j * kTileSize);
  });
}

Upcoming Stack::UpcomingBackward(const Block& block, const Block& next, const Gradients& gradients) const {
  const int64_t inputs = layers_[0].kernel.rows, bands = TilesFor(next.rows);
  Upcoming upcoming;
  if (norm_.mean) upcoming.Add(x_ + block.first_row * inputs, block.rows * inputs);
  upcoming.Add(gradients.of_input + block.first_row * inputs, block.rows * inputs);
  for (const float* matrix : {gradients.upstream, gradients.norm.whole.x, gradients.norm.whole.result}) {
    if (matrix) upcoming.Add(matrix + next.first_row * width(), next.rows * width());
  }
  upcoming.Add(gradients.OfLinearPart(0, next, 0).first, bands * gradients.linear_at.back());
  if (crosses_) upcoming.Add(next.saved, bands * saved_stride_);
  return upcoming;
}

void Stack::BackwardRows(const Block& block, const PackedWeights& weights, const Gradients& gradients,
                         Upcoming upcoming) const {
  const ResultNorm& after = gradients.norm;
  const TileBuffer through_norm(after.whole.x ? TilesFor(block.rows) * TilesFor(width()) : 0);
  const float* of_result = gradients.upstream + block.first_row * width();
  if (after.whole.x) {
    float* out = reinterpret_cast<float*>(through_norm.data());
    engine_.loops.norm_gradient(SomeRows(after.whole, block.first_row, block.rows), after.offset, after.slope, out);
    of_result = out;
  }
  const Tiles input = InputOf(0, block);
  const int64_t count = input.bands() * input.across(), columns = input.columns;
  const TileBuffer buffer(count * (1 + crosses_));
  // The input's gradient. Under cross layers it is that of each one's output in turn, and `as_factor` gathers what the
  // input gets as the factor x.
  const Tiles running{buffer.data(), input.across(), block.rows, input.columns};
  const Tiles as_factor{buffer.data() + count, input.across(), block.rows, input.columns};
  Tiles upstream{};
  if (crosses_) {
    running.ForEach([&](int64_t band, int j, TileTask task) {
      task.from = of_result + (band * columns + j) * kTileSize, task.stride = columns;
      engine_.loops.make_tile(task, &running.At(band, j));
    });
    upstream = running;
  }
  for (size_t index = layers_.size(); index-- > 0;) {
    const Layer& layer = layers_[index];
    PassBack(index, block, of_result, upstream, gradients);
    if (layer.activation == Activation::kCross) {
      running.ForEach([&](int64_t band, int j, TileTask task) {
        task.times = &LinearPartOf(index, block).At(band, j);
        task.plus = index + 1 < layers_.size() ? &as_factor.At(band, j) : nullptr;
        engine_.loops.make_tile(task, &as_factor.At(band, j));
      });
    }
    const bool runs = index == 0 || layers_[index - 1].activation == Activation::kCross;
    upstream = runs ? running : gradients.OfLinearPart(index - 1, block, layer.kernel.rows);
    const Tiles of_linear_part = gradients.OfLinearPart(index, block, layer.kernel.columns);
    weights.Multiply(of_linear_part, index, upstream, runs && crosses_, upcoming);
  }
  running.ForEach([&](int64_t band, int j, TileTask task) {
    const int64_t row = block.first_row + band * kTileSize;
    float* own = gradients.of_input + row * columns;
    if (crosses_) task.plus = &as_factor.At(band, j);
    if (norm_.mean) task.kept = input.At(band, j).nonzero;
    if (task.plus || task.kept) engine_.loops.make_tile(task, &running.At(band, j));
    engine_.loops.write_tile(running.At(band, j), task.rows, task.columns, own + j * kTileSize, columns);
    if (!norm_.mean || j + 1 < running.across()) return;
    const NormTask norm{task.rows, input.columns, x_ + row * columns, nullptr, norm_.mean, nullptr, nullptr, own};
    engine_.loops.norm_gradient_sums(norm, gradients.Sums(row, layers_.size()));
  });
}

void Stack::Backward(const float* upstream, const Tile* saved, const StackGradients& out, ResultNorm norm) const {
  norm.whole.width = width(), norm.whole.upstream = upstream;
  std::vector<int64_t> linear_at{0};
  for (const Layer& layer : layers_) linear_at.push_back(linear_at.back() + TilesFor(layer.kernel.columns));
  const int64_t bands = TilesFor(rows_), norm_size = norm_.mean ? 2 * int64_t{layers_[0].kernel.rows} : 0;
  const int64_t sums_stride = linear_at.back() * kTileSize + norm_size;
  const TileBuffer of_linear_parts(bands * linear_at.back());
  std::vector<float> sums(std::max<int64_t>(bands, 1) * sums_stride);
  const Gradients gradients{upstream, norm, out.input, of_linear_parts.data(), linear_at, sums.data(), sums_stride};
  const Block all{0, rows_, const_cast<Tile*>(saved)};  // which is only read

  const PackedWeights weights(Kernels(), true, engine_);
  ForBlocks(all.saved, [&](const Block& block, const Block& next) {
    BackwardRows(block, weights, gradients, UpcomingBackward(block, next, gradients));
  });

  std::vector<WeightGradient> kernels;
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Tiles of_outputs = gradients.OfLinearPart(index, all, layers_[index].kernel.columns);
    kernels.push_back({InputOf(index, all), of_outputs, out.kernels[index]});
  }
  SumOverRows(kernels, engine_);

  SumParts(sums.data(), bands, sums_stride, engine_.threads);
  for (size_t index = 0; index < layers_.size(); ++index) {
    if (layers_[index].bias) std::copy_n(gradients.Sums(0, index), layers_[index].kernel.columns, out.biases[index]);
  }
  std::copy_n(gradients.Sums(0, layers_.size()), norm_size, out.norm_sums);
}

}  // namespace recsys
