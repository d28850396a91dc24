// The product of tiles, with or without the zeros of the left one.
//
// Both ways add a value's terms one by one in the order of the depth, and a zero times a finite number adds nothing. So
// the choice between them changes no result, and neither does the width of the vectors.
#pragma once

#include "cpu/bits.h"
#include "cpu/loops.h"

namespace recsys {
namespace {

constexpr int kDenseRows = 6, kDenseVectors = kWideLanes == 16 ? 4 : 2;  // with their operands, all the registers
constexpr int kSparseVectors = 8;  // two multiply-adds start in a cycle, and each takes four

template <bool kPairs>
RECSYS_INLINE inline void MultiplyAdd(Wide left, Wide right, Wide& sum) {
  if constexpr (kPairs) {
    // As assembly, so that one build serves processors with and without AVX512-BF16.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "vm"(right));
  } else {
    sum += left * right;
  }
}

RECSYS_INLINE inline Wide Broadcast(const float* value) {
  uint32_t bits;  // a pair may look like any float, and must not go through arithmetic
  memcpy(&bits, value, sizeof bits);
  return FloatsOf(WideWords{} + bits);
}

// How many floats vector `v` of a row lies after the first one, in tiles that follow each other.
constexpr int VectorOffset(int v) {
  return v * kWideLanes / kTileSize * (sizeof(Tile) / sizeof(float)) + v * kWideLanes % kTileSize;
}

template <class T>
RECSYS_INLINE inline auto* ValueAt(T* tiles, int row, int column) {
  return &tiles[column / kTileSize].values[row][column % kTileSize];
}

// Asks for a row's worth of each place that is needed next, into the second-level cache.
RECSYS_INLINE inline void FetchAhead(const ProductTask& task, int row) {
  constexpr int kRowBytes = kTileSize * sizeof(float);
  RECSYS_UNROLLED for (const void* place : task.ahead) {
    if (!place) continue;
    const char* first = static_cast<const char*>(place) + row * kRowBytes;
    RECSYS_UNROLLED for (int at = 0; at < kRowBytes; at += 64) __builtin_prefetch(first + at, 0, 2);
  }
}

template <bool kPairs, int Rows, int Vectors>
RECSYS_INLINE inline void MultiplyDenseRows(const ProductTask& task, int row, int column) {
  const float *left = ValueAt(task.left, row, 0), *right = ValueAt(task.right, 0, column);
  float* out = ValueAt(task.out, row, column);
  Wide sums[Rows][Vectors];
  RECSYS_UNROLLED for (int r = 0; r < Rows; ++r) {
    if (column == 0) FetchAhead(task, row + r);
    RECSYS_UNROLLED for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = task.adds ? Load<kWideLanes>(out + r * kTileSize + v * kWideLanes) : Wide{};
    }
  }
  const float* const end = left + task.depth;
#pragma GCC unroll 1
  for (; left < end; ++left, right += kTileSize) {
    Wide terms[Vectors];
    RECSYS_UNROLLED for (int v = 0; v < Vectors; ++v) terms[v] = Load<kWideLanes>(right + v * kWideLanes);
    RECSYS_UNROLLED for (int r = 0; r < Rows; ++r) {
      const Wide factor = Broadcast(left + r * kTileSize);
      RECSYS_UNROLLED for (int v = 0; v < Vectors; ++v) MultiplyAdd<kPairs>(factor, terms[v], sums[r][v]);
    }
  }
  RECSYS_UNROLLED for (int r = 0; r < Rows; ++r) {
    RECSYS_UNROLLED for (int v = 0; v < Vectors; ++v) Store(out + r * kTileSize + v * kWideLanes, sums[r][v]);
  }
}

template <bool kPairs, int Vectors = kDenseVectors>
void MultiplyDense(const ProductTask task, int column, int vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return MultiplyDense<kPairs, Vectors - 1>(task, column, vectors);
  }
  constexpr int kLastRows = kTileSize % kDenseRows;
  int row = 0;
  for (; row + kLastRows < task.rows; row += kDenseRows) {
    MultiplyDenseRows<kPairs, kDenseRows, Vectors>(task, row, column);
  }
  if (row < task.rows) MultiplyDenseRows<kPairs, kLastRows, Vectors>(task, row, column);
}

// One row at a time, over the set bits of its mask. Finding those is integer work, which runs ahead of the sums.
template <bool kPairs, int Vectors = kSparseVectors>
void MultiplySparse(const ProductTask task, int column, int vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return MultiplySparse<kPairs, Vectors - 1>(task, column, vectors);
  }
  const float* const right = ValueAt(task.right, 0, column);
  float* out = ValueAt(task.out, 0, column);
  for (int row = 0; row < task.rows; ++row, out += kTileSize) {
    if (column == 0) FetchAhead(task, row);
    uint64_t nonzero = task.left->nonzero[row];
    if (task.adds && !nonzero) continue;
    Wide sums[Vectors];
    RECSYS_UNROLLED for (int v = 0; v < Vectors; ++v) {
      sums[v] = task.adds ? Load<kWideLanes>(out + VectorOffset(v)) : Wide{};
    }
#pragma GCC unroll 1
    for (; nonzero; nonzero &= nonzero - 1) {
      const uint64_t k = __builtin_ctzll(nonzero);
      const Wide factor = Broadcast(task.left->values[row] + k);
      const float* terms = right + k * kTileSize;
      asm("" : "+r"(terms));  // one register for all addresses, which keeps each multiply-add one operation
      RECSYS_UNROLLED for (int v = 0; v < Vectors; ++v) {
        MultiplyAdd<kPairs>(factor, Load<kWideLanes>(terms + VectorOffset(v)), sums[v]);
      }
    }
    RECSYS_UNROLLED for (int v = 0; v < Vectors; ++v) Store(out + VectorOffset(v), sums[v]);
  }
}

// A term of the sparse loop costs about a third more than one of the dense loop, and as much for few vectors as for
// kSparseVectors / 2, since each sum waits for the one before. Zero times NaN or infinity is NaN, so is not skipped.
inline bool SkippingPays(const ProductTask& task, int vectors) {
  const bool finite = task.right[0].finite && task.right[(task.columns - 1) / kTileSize].finite;
  return finite && 4 * task.left->count * Max(vectors, kSparseVectors / 2) < 3 * task.rows * task.depth * vectors;
}

template <bool kPairs>
void MultiplyColumns(const ProductTask& task) {
  const int vectors = (task.columns + kWideLanes - 1) / kWideLanes;
  if (SkippingPays(task, vectors)) {
    for (int v = 0; v < vectors; v += kSparseVectors) MultiplySparse<kPairs>(task, v * kWideLanes, vectors - v);
  } else {
    for (int v = 0; v < vectors; v += kDenseVectors) MultiplyDense<kPairs>(task, v * kWideLanes, vectors - v);
  }
}

void MultiplyTiles(const ProductTask& task) {
#ifdef __AVX512F__
  if (task.pairs) return MultiplyColumns<true>(task);
#endif
  MultiplyColumns<false>(task);
}

}  // namespace
}  // namespace recsys
