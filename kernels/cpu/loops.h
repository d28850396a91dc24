// The inner loops, built once per instruction set and chosen at run time. They check nothing and use one thread.
#pragma once

#include <cstdint>
#include <vector>

#include "optimizer.h"

namespace recsys {

constexpr uint32_t kNoRow = 0xFFFFFFFF;  // padding, or a key that a hash table does not hold
constexpr int kMaxWidth = 4096;

// A table in memory. A record holds one row's weights and then its optimizer state, so an update visits one place.
struct Records {
  char* data;
  int64_t stride;    // bytes from one record to the next
  int state_offset;  // bytes from a record's start to its state
  int width;
  bool bfloat16;
};

struct PoolTask {
  Records table;
  const uint32_t* rows;  // [samples, length]
  const float* factors;  // like `rows`, or null for ones
  int64_t samples;
  int length;
  bool pooled;  // one sum per sample, or `length` vectors side by side
  float* out;
  int64_t out_stride;
  const uint32_t* starts = nullptr;  // if given, a sample has `length` bags, and these say where each starts in `rows`
};

// Touched row rows[i] gets the sum of factors[e] * gradients[offsets[e] ...] over e in [starts[i], starts[i + 1]).
struct GradientTask {
  Records table;
  const uint32_t* rows;  // ascending
  const uint32_t* starts;
  int64_t count;
  const uint32_t* offsets;
  const float* factors;  // or null for ones
  const float* gradients;
  // When this range is not empty, every row in it is visited, touched or not, and l2 * weights joins its gradient.
  int64_t first_row, end_row;
  float l2;
};

// Adds each id's gradient to its row of `sums` and marks the row. The fields mirror PoolTask's.
struct TallyTask {
  const uint32_t* rows;
  const float* factors;
  int64_t samples;
  int length, width;
  bool pooled;
  const float* gradients;
  int64_t gradient_stride;
  float* sums;
  uint16_t* touched;
};

// What stochastic rounding draws from.
struct Rounding {
  uint64_t seed;
  const int64_t* keys;  // by row, or null where the key is first_key + row * key_step
  int64_t first_key, key_step;
};

struct DenseTask {
  float* weights;
  const float* gradients;
  float* state[2];
  int count;
};

// Each sample has `count` vectors of `width`: `first`, then count - 1 in `rest`. Its result is `first`, followed by the
// dot product of each pair (i, j) with j < i, ordered by i and then j.
struct DotTask {
  const float* first;
  const float* rest;
  int64_t samples;
  int count, width;
  float* scratch;  // p * (2 * width + p) zeroed floats, where p is `count` rounded up to a multiple of 8
};

// `x`, `result` and `upstream` are [rows, width], `mask` is [rows] and the others [width]. A loop reads what it needs.
// `normalize` takes at most kTileSize rows.
struct NormTask {
  int64_t rows;
  int width;
  const float *x, *mask, *mean, *factor, *result, *upstream;
};

struct Dropping {
  uint64_t key, step;
  int64_t first_row;  // in the global batch
  float rate, gain;   // what is kept is multiplied by `gain`
};

constexpr int kTileSize = 64;

// A square of a matrix, and which of its values are not zero. Past the matrix's edge it holds zeros.
struct alignas(64) Tile {
  float values[kTileSize][kTileSize];
  uint64_t nonzero[kTileSize];  // bit k of nonzero[r] stands for values[r][k]
  int count;                    // of those bits
  bool finite;
};

// Makes a tile of relu(from + bias) · gain · times + plus, with zeros where `kept` has no bit. Each step is optional.
struct TileTask {
  const float* from;
  int64_t stride;
  int rows, columns;
  bool bfloat16 = false;  // rounds the result
  const float* bias = nullptr;
  bool relu = false;
  float gain = 1;
  const Tile *times = nullptr, *plus = nullptr;
  const uint64_t* kept = nullptr;
};

// out[rows, columns] = left[rows, depth] · right[depth, columns], where `right` and `out` are one or two tiles wide.
// It writes only values, and may write any past those rows and columns.
struct ProductTask {
  const Tile *left, *right;
  Tile* out;
  int rows, depth, columns;
  bool adds;             // to `out`
  bool pairs;            // each value of `left` and `right` is two bfloat16s
  const void* ahead[3];  // where to fetch as many bytes as a tile's values have from memory meanwhile, or null
};

// A layer with one output, on `rows` rows of `x` [rows, width].
struct ProjectionTask {
  const float *x, *kernel;
  int rows, width;
};

// Rows [first, end) of DIN's attention; cpu/attention.h has the formulas. A loop reads what it needs.
struct AttentionTask {
  int64_t first, end;
  int length, width, hidden;  // `hidden` is a multiple of 8
  const float* history;       // [rows, length, width]
  const float* mask;          // [rows, length]
  const float* query;         // [rows, width]
  const float* kernels;       // [2, width, hidden]
  const float* x;             // [rows, length, hidden]
  const float* curve;         // [5, hidden]: mean, inverse, a, c and d
  const float* upstream;      // [rows, width]
};

struct AttentionGradients {
  const float *weights, *of_weights;  // [rows, length]
  const float* shared;                // [2, hidden]: offset and slope
  const float* turned;                // the kernels, as [2, hidden, width]
  float *history, *query, *base;
  float* kernels;  // is added to
  float* scratch;  // (length + 2 * width) * hidden floats
};

// Rows [first, end) of one of AutoInt's layers; cpu/self_attention.h has the formulas.
struct SelfAttentionTask {
  int64_t first, end;
  int fields, width, heads;
  const float* projected;      // [rows, fields, 3, width]: queries, keys and values
  const float* residual;       // [rows, fields, width]
  const float *scale, *shift;  // [width]
  Dropping dropping;           // of the weights, [rows, heads, fields, fields]
  float* scratch;              // SelfAttentionScratch(fields, width, heads) floats, aligned to 64 bytes
  bool relu = true;
};

constexpr int kFieldPadding = 3;  // between two fields of the scratch, so that they fall into different cache sets

constexpr int64_t SelfAttentionScratch(int64_t fields, int64_t width, int64_t heads) {
  return 16 * (fields * (8 * width + 4 * kFieldPadding + 1) + (2 * heads + 1) * fields * fields + 2 * width);
}

struct Loops {
  const char* name;
  void (*pool)(const PoolTask&);
  void (*tally)(const TallyTask&);
  double (*squared_norm)(const GradientTask&);
  void (*update)(const GradientTask&, const OptimizerStep&, const Rounding&);
  void (*update_dense)(const DenseTask&, const OptimizerStep&);
  void (*dot)(const DotTask&, float* out);
  void (*dot_gradient)(const DotTask&, const float* upstream, float* first_gradient, float* rest_gradient);
  void (*norm_moments)(const NormTask&, double* sums);
  void (*normalize)(const NormTask&, const float* shift, const Dropping&, float* out);
  void (*norm_gradient_sums)(const NormTask&, float* sums);
  void (*norm_gradient)(const NormTask&, const float* offset, const float* slope, float* out);
  void (*attention_inputs)(const AttentionTask&, const float* base, float* scratch, float* x, double* sums);
  void (*attend)(const AttentionTask&, float bias, float* weights, float* out);
  void (*attention_gradient_sums)(const AttentionTask&, float* of_weights, float* sums);
  void (*attention_gradient)(const AttentionTask&, const AttentionGradients&);
  void (*self_attention)(const SelfAttentionTask&, float* out);
  // It adds the gradients of `scale` and `shift` to `sums`.
  void (*self_attention_gradient)(const SelfAttentionTask&, const float* upstream, float* of_projected,
                                  float* of_residual, float* sums);
  void (*draw_kept)(const Dropping&, int width, int first_column, int rows, uint64_t* kept);
  void (*make_tile)(const TileTask&, Tile* out);
  void (*write_tile)(const Tile&, int rows, int columns, float* out, int64_t stride);
  void (*transpose_tile)(const Tile&, Tile* out);
  void (*pair_tiles)(const Tile& low, const Tile* high, Tile* out);
  void (*sum_rows)(const Tile&, int columns, float* out);
  void (*multiply)(const ProductTask&);
  void (*project)(const ProjectionTask&, float* sums);  // adds to `sums`, as the next does to `of_kernel`
  void (*projection_gradient)(const ProjectionTask&, const float* upstream, float* of_x, float* of_kernel);
  bool multiplies_pairs = false;
};

// Every build that this processor can run, the fastest first.
std::vector<const Loops*> AvailableLoops();

// The fastest, or the one that the environment variable RECSYS_ISA names.
const Loops& ChooseLoops();

}  // namespace recsys
