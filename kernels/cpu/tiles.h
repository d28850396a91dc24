// Matrices cut into tiles of 64 x 64, and their product with a layer's weights.
//
// A tile fits the first-level cache beside the ones that it meets, and can be either side of a product. So a layer's
// output needs no packing, neither for the next layer nor for the gradient of its weights.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <memory>
#include <vector>

#include "cpu/loops.h"
#include "cpu/threads.h"

namespace recsys {

constexpr int64_t TilesFor(int64_t values) { return (values + kTileSize - 1) / kTileSize; }

// Memory for tiles, which is not cleared.
class TileBuffer {
 public:
  explicit TileBuffer(int64_t count);
  Tile* data() const { return tiles_.get(); }

 private:
  std::unique_ptr<Tile, decltype(&std::free)> tiles_;
};

// A matrix in someone else's memory. A band is one row of tiles, which follow each other.
struct Tiles {
  Tile* first;
  int64_t stride;  // tiles from a band to the next
  int64_t rows;
  int columns;

  int64_t bands() const { return TilesFor(rows); }
  int across() const { return TilesFor(columns); }
  int RowsOf(int64_t band) const { return std::min<int64_t>(kTileSize, rows - band * kTileSize); }
  int ColumnsOf(int j) const { return std::min(kTileSize, columns - j * kTileSize); }
  Tile& At(int64_t band, int j) const { return first[band * stride + j]; }

  // Calls body(band, j, a task that makes that tile from its own values).
  template <class Body>
  void ForEach(Body body) const {
    for (int64_t band = 0; band < bands(); ++band) {
      for (int j = 0; j < across(); ++j) {
        body(band, j, TileTask{At(band, j).values[0], kTileSize, RowsOf(band), ColumnsOf(j)});
      }
    }
  }
};

// What computes, and in which precision.
struct Engine {
  const Loops& loops;
  const Threads& threads;
  bool bfloat16;

  bool pairs() const { return bfloat16 && loops.multiplies_pairs; }

  // How many bands a task takes. Rows do not meet in those tasks, so this alone may depend on the threads.
  int64_t BandsPerTask(int64_t bands) const { return std::clamp<int64_t>(bands / (16 * threads.count), 1, 4); }
};

// A row-major matrix [rows, columns].
struct Matrix {
  const float* data;
  int rows, columns;
};

// Memory that a task will read or write soon. Its products fetch that piece by piece, while they wait for nothing else.
class Upcoming {
 public:
  template <class T>
  void Add(const T* first, int64_t count) {
    if (first) ranges_.emplace_back(reinterpret_cast<const char*>(first), count * sizeof(T));
  }

  const void* NextPiece();  // or null

 private:
  std::deque<std::pair<const char*, int64_t>> ranges_;
};

// Matrices, or their transposes, as the right sides of products. With pairs, a band holds two of the matrix's.
class PackedWeights {
 public:
  PackedWeights(const std::vector<Matrix>& matrices, bool transposed, const Engine& engine);

  // out = left · matrix `index`, or with `adds` out += that. Only the values of `out` are written.
  void Multiply(const Tiles& left, int index, const Tiles& out, bool adds, Upcoming& upcoming) const;

 private:
  const Loops& loops_;
  const bool pairs_;
  std::vector<TileBuffer> buffers_;
  std::vector<Tiles> packed_;
};

}  // namespace recsys
