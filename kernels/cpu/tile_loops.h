// What is done to a tile between two products, in one pass while it is in the cache. loops.h describes a Tile.
#pragma once

#include <utility>

#include "cpu/bits.h"
#include "cpu/loops.h"

namespace recsys {
namespace {

constexpr int kRowVectors = kTileSize / kWideLanes;

RECSYS_INLINE inline Wide VectorAt(const Tile& tile, int row, int v) {
  return Load<kWideLanes>(tile.values[row] + v * kWideLanes);
}

// To the nearest bfloat16, and to the even one of two. Adding to a NaN could make it a zero.
RECSYS_INLINE inline Wide Rounded(Wide v) {
  const WideWords bits = BitsOf(v);
  return FloatsOf((v == v ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000) & 0xFFFF0000);
}

// Copies fewer floats than a tile's row has. A call of memcpy would take longer than that.
RECSYS_INLINE inline void CopyRow(const float* from, int count, float* to) {
  ForTiles<1>(count, [&](auto part, int at) RECSYS_INLINE { Store(to + at, Load<part.lanes>(from + at)); });
}

void MakeTile(const TileTask& shared_task, Tile* out) {
  TileTask task = shared_task;
  alignas(64) float bias[kTileSize] = {};
  if (task.bias) memcpy(bias, task.bias, task.columns * sizeof(float));
  if (task.columns < kTileSize && task.stride != kTileSize) {  // a whole row would reach past the matrix's end
    for (int r = 0; r < task.rows; ++r) CopyRow(task.from + r * task.stride, task.columns, out->values[r]);
    task.from = out->values[0], task.stride = kTileSize;
  }
  const uint64_t inside = ~uint64_t{0} >> (kTileSize - task.columns);
  WideWords largest = {};
  int count = 0;
  for (int r = 0; r < task.rows; ++r) {
    Wide row[kRowVectors];
    const auto each = [&](auto change) RECSYS_INLINE {
      RECSYS_UNROLLED for (int v = 0; v < kRowVectors; ++v) row[v] = change(v);
    };
    each([&](int v) RECSYS_INLINE { return Load<kWideLanes>(task.from + r * task.stride + v * kWideLanes); });
    if (task.bias) each([&](int v) RECSYS_INLINE { return row[v] + Load<kWideLanes>(bias + v * kWideLanes); });
    if (task.relu) each([&](int v) RECSYS_INLINE { return row[v] <= 0 ? Wide{} : row[v]; });  // a NaN stays
    if (task.gain != 1) each([&](int v) RECSYS_INLINE { return row[v] * task.gain; });
    if (task.times) each([&](int v) RECSYS_INLINE { return row[v] * VectorAt(*task.times, r, v); });
    if (task.plus) each([&](int v) RECSYS_INLINE { return row[v] + VectorAt(*task.plus, r, v); });
    if (task.bfloat16) each([&](int v) RECSYS_INLINE { return Rounded(row[v]); });
    if (const uint64_t kept = task.kept ? task.kept[r] & inside : inside; ~kept) {
      each([&](int v) RECSYS_INLINE { return KeepLanes<kWideLanes>(row[v], kept >> v * kWideLanes); });
    }
    uint64_t nonzero = 0;
    RECSYS_UNROLLED for (int v = 0; v < kRowVectors; ++v) {
      const WideWords size = BitsOf(row[v]) & 0x7FFFFFFF;
      Store(out->values[r] + v * kWideLanes, row[v]);
      nonzero |= NonzeroLanes(size) << v * kWideLanes;
      largest = Max(largest, size);
    }
    out->nonzero[r] = nonzero;
    count += __builtin_popcountll(nonzero);
  }
  memset(out->values + task.rows, 0, (kTileSize - task.rows) * sizeof out->values[0]);
  memset(out->nonzero + task.rows, 0, (kTileSize - task.rows) * sizeof out->nonzero[0]);
  out->count = count;
  out->finite = !NonzeroLanes((largest + 0x800000) >> 31);
}

void WriteTile(const Tile& tile, int rows, int columns, float* out, int64_t stride) {
  for (int r = 0; r < rows; ++r, out += stride) {
    if (columns < kTileSize) {
      CopyRow(tile.values[r], columns, out);
    } else {
      RECSYS_UNROLLED for (int v = 0; v < kRowVectors; ++v) Store(out + v * kWideLanes, VectorAt(tile, r, v));
    }
  }
}

// Swaps the blocks of Size x Size values that lie off the diagonal, and then those within each block.
template <int Size, int... Lane>
RECSYS_INLINE inline void TransposeSquare(Wide* rows, std::integer_sequence<int, Lane...> lanes) {
  RECSYS_UNROLLED for (int r = 0; r < kWideLanes; ++r) {
    if (r & Size) continue;
    const Wide a = rows[r], b = rows[r + Size];
    rows[r] = Wide{(Lane & Size ? b : a)[Lane & ~Size]...};
    rows[r + Size] = Wide{(Lane & Size ? b : a)[Lane | Size]...};
  }
  if constexpr (Size > 1) TransposeSquare<Size / 2>(rows, lanes);
}

void TransposeTile(const Tile& tile, Tile* out) {
  for (int across = 0; across < kRowVectors; ++across) {
    for (int down = 0; down < kRowVectors; ++down) {
      Wide rows[kWideLanes];
      RECSYS_UNROLLED for (int r = 0; r < kWideLanes; ++r) rows[r] = VectorAt(tile, down * kWideLanes + r, across);
      TransposeSquare<kWideLanes / 2>(rows, std::make_integer_sequence<int, kWideLanes>{});
      RECSYS_UNROLLED for (int r = 0; r < kWideLanes; ++r) {
        Store(out->values[across * kWideLanes + r] + down * kWideLanes, rows[r]);
      }
    }
    for (int r = across * kWideLanes; r < (across + 1) * kWideLanes; ++r) {
      uint64_t nonzero = 0;
      RECSYS_UNROLLED for (int v = 0; v < kRowVectors; ++v) {
        nonzero |= NonzeroLanes(BitsOf(VectorAt(*out, r, v)) << 1) << v * kWideLanes;
      }
      out->nonzero[r] = nonzero;
    }
  }
  out->count = tile.count, out->finite = tile.finite;
}

// Puts the bfloat16s at the same place of two tiles into one value. Without `high`, its halves are zeros.
void PairTiles(const Tile& low, const Tile* high, Tile* out) {
  int count = 0;
  for (int r = 0; r < kTileSize; ++r) {
    RECSYS_UNROLLED for (int v = 0; v < kRowVectors; ++v) {
      const WideWords upper = high ? BitsOf(VectorAt(*high, r, v)) : WideWords{};
      Store(out->values[r] + v * kWideLanes, upper | BitsOf(VectorAt(low, r, v)) >> 16);
    }
    out->nonzero[r] = low.nonzero[r] | (high ? high->nonzero[r] : 0);
    count += __builtin_popcountll(out->nonzero[r]);
  }
  out->count = count, out->finite = low.finite && (!high || high->finite);
}

void SumRows(const Tile& tile, int columns, float* out) {
  Wide sums[kRowVectors] = {};
  for (int r = 0; r < kTileSize; ++r) {
    RECSYS_UNROLLED for (int v = 0; v < kRowVectors; ++v) sums[v] += VectorAt(tile, r, v);
  }
  memcpy(out, sums, columns * sizeof(float));
}

}  // namespace
}  // namespace recsys
