#include "cpu/tiles.h"

#include <new>

#include "cpu/pages.h"

namespace recsys {
namespace {

// The tile (band, j) of a matrix or of its transpose.
void CutTile(const Matrix& matrix, bool transposed, int band, int j, const Engine& engine, Tile* out) {
  const int row = (transposed ? j : band) * kTileSize, column = (transposed ? band : j) * kTileSize;
  const TileTask task{matrix.data + int64_t{row} * matrix.columns + column, matrix.columns,
                      std::min(kTileSize, matrix.rows - row), std::min(kTileSize, matrix.columns - column),
                      engine.bfloat16};
  if (!transposed) return engine.loops.make_tile(task, out);
  Tile upright;
  engine.loops.make_tile(task, &upright);
  engine.loops.transpose_tile(upright, out);
}

}  // namespace

TileBuffer::TileBuffer(int64_t count)
    : tiles_(static_cast<Tile*>(std::aligned_alloc(alignof(Tile), std::max<int64_t>(count, 1) * sizeof(Tile))),
             std::free) {
  if (!tiles_) throw std::bad_alloc();
  PreferHugePages(data(), count * sizeof(Tile));
}

const void* Upcoming::NextPiece() {
  constexpr int64_t kPiece = sizeof(Tile::values);
  if (ranges_.empty()) return nullptr;
  const auto [first, bytes] = ranges_.front();
  if (bytes > kPiece) {
    ranges_.front() = {first + kPiece, bytes - kPiece};
  } else {
    ranges_.pop_front();
  }
  return first;
}

PackedWeights::PackedWeights(const std::vector<Matrix>& matrices, bool transposed, const Engine& engine)
    : loops_(engine.loops), pairs_(engine.pairs()) {
  const int together = engine.pairs() ? 2 : 1;
  std::vector<std::pair<int, int>> tasks;  // a matrix and a band
  for (const Matrix& matrix : matrices) {
    const int rows = transposed ? matrix.columns : matrix.rows, columns = transposed ? matrix.rows : matrix.columns;
    const int bands = (TilesFor(rows) + together - 1) / together;
    for (int band = 0; band < bands; ++band) tasks.emplace_back(packed_.size(), band);
    packed_.push_back({buffers_.emplace_back(bands * TilesFor(columns)).data(), TilesFor(columns), rows, columns});
  }
  engine.threads.Run(tasks.size(), [&](int64_t task) {
    const auto [index, band] = tasks[task];
    const Tiles& packed = packed_[index];
    for (int j = 0; j < packed.across(); ++j) {
      CutTile(matrices[index], transposed, band * together, j, engine, &packed.At(band, j));
      if (!engine.pairs()) continue;
      Tile high;
      const bool has_high = 2 * band + 1 < packed.bands();
      if (has_high) CutTile(matrices[index], transposed, 2 * band + 1, j, engine, &high);
      engine.loops.pair_tiles(packed.At(band, j), has_high ? &high : nullptr, &packed.At(band, j));
    }
  });
}

void PackedWeights::Multiply(const Tiles& left, int index, const Tiles& out, bool adds, Upcoming& upcoming) const {
  const Tiles& right = packed_[index];
  const int together = pairs_ ? 2 : 1, steps = (left.across() + together - 1) / together;
  const TileBuffer pairs(pairs_ ? left.bands() * steps : 0);
  const Tiles factors = pairs_ ? Tiles{pairs.data(), steps, left.rows, 0} : left;
  for (int64_t band = 0; pairs_ && band < left.bands(); ++band) {
    for (int j = 0; j < left.across(); j += 2) {
      const Tile* high = j + 1 < left.across() ? &left.At(band, j + 1) : nullptr;
      loops_.pair_tiles(left.At(band, j), high, &factors.At(band, j / 2));
    }
  }
  for (int j = 0; j < out.across(); j += 2) {
    const int columns = std::min(2 * kTileSize, out.columns - j * kTileSize);
    for (int k = 0; k < steps; ++k) {
      const int next_k = (k + 1) % steps, next_j = next_k ? j : j + 2;
      for (int64_t band = 0; band < left.bands(); ++band) {
        ProductTask task{&factors.At(band, k), &right.At(k, j), &out.At(band, j), left.RowsOf(band),
                         left.ColumnsOf(k * together), columns, adds || k > 0, pairs_, {}};
        for (int i = 0; i < 2 && band + 1 == left.bands() && next_j + i < out.across(); ++i) {
          task.ahead[i] = &right.At(next_k, next_j + i);
        }
        if (columns > kTileSize && task.depth > kTileSize / 2) task.ahead[2] = upcoming.NextPiece();  // if it is long
        loops_.multiply(task);
      }
    }
  }
}

}  // namespace recsys
