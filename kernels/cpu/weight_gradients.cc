// A task makes some tiles of one gradient from a chunk of the rows. The chunks follow from the shapes alone, and their
// sums are added in order. How the tiles are shared out, and which side's zeros are skipped, changes no bit.
#include "cpu/weight_gradients.h"

#include <cstring>

namespace recsys {
namespace {

constexpr int64_t kWantedTiles = 128;  // of a gradient, over all its chunks
constexpr int64_t kFewestBands = 16;   // in a chunk

// A gradient as leftᵀ · right, or the transpose of that.
struct Product {
  Product(const WeightGradient& gradient) : left(gradient.inputs), right(gradient.of_outputs), out(gradient.out) {
    const int64_t wanted = std::max<int64_t>(1, kWantedTiles / (int64_t{left.across()} * right.across()));
    chunk_bands = std::max(kFewestBands, (left.bands() + 2 * wanted - 1) / (2 * wanted) * 2);  // pairs stay together
    chunks = std::max<int64_t>(1, (left.bands() + chunk_bands - 1) / chunk_bands);
    if (chunks > 1) parts.reset(new float[chunks * size()]);
    if ((swapped = Work(right, left) < Work(left, right))) std::swap(left, right);
  }

  int64_t size() const { return int64_t{left.columns} * right.columns; }

  // Estimated from the first band. Few columns take as long as 16, or as 64 where zeros are skipped.
  static int64_t Work(const Tiles& left, const Tiles& right) {
    int64_t terms = 0;
    for (int j = 0; left.rows > 0 && j < left.across(); ++j) terms += left.At(0, j).count;
    const int64_t all = std::min<int64_t>(left.rows, kTileSize) * left.columns;
    return std::min(4 * terms * std::max(right.columns, 64), 3 * all * std::max(right.columns, 16));
  }

  Tiles left, right;
  float* out;
  bool swapped;
  int64_t chunks, chunk_bands;
  std::unique_ptr<float[]> parts;
};

// The tiles [first_left, end_left) x [first_right, end_right) of a product's chunk.
struct Task {
  const Product* product;
  int64_t chunk;
  int first_left, end_left, first_right, end_right;
};

void WriteSums(const Task& task, const Tiles& sums, const Loops& loops) {
  const Product& product = *task.product;
  float* out = product.parts ? product.parts.get() + task.chunk * product.size() : product.out;
  sums.ForEach([&](int64_t band, int j, const TileTask& tile) {
    const int64_t row = (task.first_left + band) * kTileSize, column = int64_t{task.first_right + j} * kTileSize;
    const int64_t stride = product.swapped ? product.left.columns : product.right.columns;
    const Tile& own = sums.At(band, j);
    if (!product.swapped) return loops.write_tile(own, tile.rows, tile.columns, out + row * stride + column, stride);
    Tile turned;
    loops.transpose_tile(own, &turned);
    loops.write_tile(turned, tile.columns, tile.rows, out + column * stride + row, stride);
  });
}

void Run(const Task& task, const Engine& engine) {
  const Tiles &left = task.product->left, &right = task.product->right;
  const int down = task.end_left - task.first_left, across = task.end_right - task.first_right;
  const TileBuffer buffer(down * across + down + 2);
  const Tiles sums{buffer.data(), across, std::min(down * kTileSize, left.columns - task.first_left * kTileSize),
                   std::min(across * kTileSize, right.columns - task.first_right * kTileSize)};
  Tile *const turned = buffer.data() + down * across, *const paired = turned + down;
  std::memset(sums.first, 0, down * across * sizeof(Tile));

  const int64_t first = task.chunk * task.product->chunk_bands, step = engine.pairs() ? 2 : 1;
  const int64_t end = std::min(first + task.product->chunk_bands, left.bands());
  for (int64_t band = first; band < end; band += step) {
    // With pairs, the tiles of this band and the next become one.
    const auto operand = [&](const Tiles& matrix, int j, Tile* pair) -> const Tile* {
      if (!engine.pairs()) return &matrix.At(band, j);
      engine.loops.pair_tiles(matrix.At(band, j), band + 1 < end ? &matrix.At(band + 1, j) : nullptr, pair);
      return pair;
    };
    for (int i = 0; i < down; ++i) engine.loops.transpose_tile(*operand(left, task.first_left + i, paired), turned + i);
    // The next band's tiles come from memory while this one's are multiplied, a few with each product.
    const bool two_each = step * (down + across) > down * ((across + 1) / 2);
    int asked = 0;
    const auto ask = [&]() -> const Tile* {
      const int64_t next = band + step + asked % step, at = asked++ / step;
      if (next >= end || at >= down + across) return nullptr;
      return at < down ? &left.At(next, task.first_left + at) : &right.At(next, task.first_right + at - down);
    };
    for (int j = 0; j < across; j += 2) {
      const Tile* terms = operand(right, task.first_right + j, paired);
      if (j + 1 < across) operand(right, task.first_right + j + 1, paired + 1);
      for (int i = 0; i < down; ++i) {
        engine.loops.multiply({turned + i, terms, &sums.At(i, j), sums.RowsOf(i), left.RowsOf(band),
                               std::min(2 * kTileSize, sums.columns - j * kTileSize), true, engine.pairs(),
                               {ask(), two_each ? ask() : nullptr}});
      }
    }
  }
  WriteSums(task, sums, engine.loops);
}

std::vector<Task> Share(const std::vector<Product>& products, int down, int across) {
  std::vector<Task> tasks;
  for (const Product& product : products) {
    const int lefts = product.left.across(), rights = product.right.across();
    for (int64_t chunk = 0; chunk < product.chunks; ++chunk) {
      for (int j = 0; j < rights; j += across) {
        for (int i = 0; i < lefts; i += down) {
          tasks.push_back({&product, chunk, i, std::min(i + down, lefts), j, std::min(j + across, rights)});
        }
      }
    }
  }
  return tasks;
}

}  // namespace

void SumOverRows(const std::vector<WeightGradient>& gradients, const Engine& engine) {
  std::vector<Product> products(gradients.begin(), gradients.end());
  std::sort(products.begin(), products.end(), [](const Product& a, const Product& b) { return a.size() > b.size(); });
  // The larger a task, the less it reads for its work. They shrink until each thread has several.
  std::vector<Task> tasks;
  for (const auto& [down, across] : {std::pair{4, 4}, {2, 8}, {2, 4}, {1, 4}, {1, 2}}) {
    if ((tasks = Share(products, down, across)).size() >= 6u * engine.threads.count) break;
  }
  engine.threads.Run(tasks.size(), [&](int64_t i) { Run(tasks[i], engine); });
  for (const Product& product : products) {
    if (!product.parts) continue;
    SumParts(product.parts.get(), product.chunks, product.size(), engine.threads);
    std::copy_n(product.parts.get(), product.size(), product.out);
  }
}

}  // namespace recsys
