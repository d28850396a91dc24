// AutoInt's self-attention. A row's matrices are too small to fill vectors, so each lane takes a row of its own: the
// inputs are transposed into the scratch, where every value is a vector of rows, and no sum crosses lanes.
#pragma once

#include "cpu/dropout_loops.h"
#include "cpu/loops.h"
#include "cpu/tile_loops.h"

namespace recsys {
namespace {

struct RowsMatrix {
  Wide* data;
  int64_t row_step, column_step = 1;

  RECSYS_INLINE Wide& operator()(int row, int column) const { return data[row * row_step + column * column_step]; }
  RowsMatrix From(int column) const { return {data + column * column_step, row_step, column_step}; }
  RowsMatrix Turned() const { return {data, column_step, row_step}; }
};

template <int Rows, int Columns>
RECSYS_INLINE inline void MultiplyPatch(RowsMatrix a, RowsMatrix b, int depth, int row, int column, bool adds,
                                        RowsMatrix out) {
  Wide sum[Rows][Columns];
  for (int r = 0; r < Rows; ++r) {
    for (int c = 0; c < Columns; ++c) sum[r][c] = adds ? out(row + r, column + c) : Wide{};
  }
#pragma GCC unroll 1
  for (int k = 0; k < depth; ++k) {
    for (int r = 0; r < Rows; ++r) {
      for (int c = 0; c < Columns; ++c) sum[r][c] += a(row + r, k) * b(k, column + c);
    }
  }
  for (int r = 0; r < Rows; ++r) {
    for (int c = 0; c < Columns; ++c) out(row + r, column + c) = sum[r][c];
  }
}

// out[rows, columns] = a[rows, depth] · b[depth, columns], or with `adds` that much more.
void MultiplyEach(RowsMatrix a, RowsMatrix b, int rows, int depth, int columns, RowsMatrix out, bool adds = false) {
  const auto strip = [&](auto height, int row) RECSYS_INLINE {
    int c = 0;
    for (; c + 4 <= columns; c += 4) MultiplyPatch<height.count, 4>(a, b, depth, row, c, adds, out);
    for (; c + 2 <= columns; c += 2) MultiplyPatch<height.count, 2>(a, b, depth, row, c, adds, out);
    if (c < columns) MultiplyPatch<height.count, 1>(a, b, depth, row, c, adds, out);
  };
  constexpr int kHeight = kWideLanes == 16 ? 4 : 3;  // by the number of registers
  int row = 0;
  for (; row + kHeight <= rows; row += kHeight) strip(Registers<kWideLanes, kHeight>{}, row);
  for (; row + 2 <= rows; row += 2) strip(Registers<kWideLanes, 2>{}, row);
  if (row < rows) strip(Registers<kWideLanes, 1>{}, row);
}

// The processor's own prefetcher does not follow as many streams as there are lanes.
RECSYS_INLINE inline void FetchAhead(const float* from) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + 256), 0, 2);
}

// As many rows as a vector has lanes, or the last ones. Spare lanes hold zeros.
class AttendingRows {
 public:
  AttendingRows(const SelfAttentionTask& task, int64_t first)
      : task_(task), first_(first), rows_(Min<int64_t>(kWideLanes, task.end - first)), fields_(task.fields),
        width_(task.width), head_(task.width / task.heads), next_(reinterpret_cast<Wide*>(task.scratch)) {
    Read(task.projected, 3 * width_, projected_);
    Read(task.residual, width_, normed_);
    for (int h = 0; h < task.heads; ++h) Weigh(h);
    Drop();
    for (int h = 0; h < task.heads; ++h) {
      MultiplyEach(Of(kept_, h), Values(projected_, h), fields_, fields_, head_, normed_.From(h * head_), true);
    }
    Normalize();
  }

  void Result(float* out) const {
    for (int i = 0; i < fields_; ++i) {
      for (int k = 0; k < width_; ++k) normed_(i, k) = Max(floor_, Shifted(i, k));  // a NaN stays
    }
    Write(normed_, width_, out);
  }

  void Gradient(const float* upstream, float* of_projected, float* of_residual, float* sums) {
    const RowsMatrix of_sum = Take(fields_, width_, kFieldPadding), found = Take(fields_, 3 * width_, kFieldPadding);
    const RowsMatrix of_scores = Take(fields_, fields_);
    Read(upstream, width_, of_sum);
    ThroughNorm(of_sum, sums);
    Write(of_sum, width_, of_residual);
    for (int h = 0; h < task_.heads; ++h) {
      const RowsMatrix own = of_sum.From(h * head_), weights = Of(weights_, h), kept = Of(kept_, h);
      MultiplyEach(kept.Turned(), own, fields_, fields_, head_, Values(found, h));
      MultiplyEach(own, Values(projected_, h).Turned(), fields_, head_, fields_, of_scores);
      for (int i = 0; i < fields_; ++i) {
        Wide total{};
        for (int j = 0; j < fields_; ++j) total += of_scores(i, j) * kept(i, j);
        for (int j = 0; j < fields_; ++j) {
          const Wide shared = weights(i, j) * total;
          of_scores(i, j) = (of_scores(i, j) * kept(i, j) - shared) * score_factor_;
        }
      }
      MultiplyEach(of_scores, Keys(projected_, h), fields_, fields_, head_, Queries(found, h));
      MultiplyEach(of_scores.Turned(), Queries(projected_, h), fields_, fields_, head_, Keys(found, h));
    }
    Write(found, 3 * width_, of_projected);
  }

 private:
  RowsMatrix Take(int rows, int columns, int padding = 0) {
    const RowsMatrix taken{next_, columns + padding};
    next_ += rows * taken.row_step;
    return taken;
  }

  RowsMatrix Queries(RowsMatrix all, int head) const { return all.From(head * head_); }
  RowsMatrix Keys(RowsMatrix all, int head) const { return all.From(width_ + head * head_); }
  RowsMatrix Values(RowsMatrix all, int head) const { return all.From(2 * width_ + head * head_); }
  RowsMatrix Of(RowsMatrix weights, int head) const { return {&weights(head * fields_, 0), fields_}; }
  RECSYS_INLINE Wide Shifted(int i, int k) const { return normed_(i, k) * task_.scale[k] + task_.shift[k]; }

  // Calls `square` for whole squares of lanes and `single` for the other vectors, with their place in the tensor.
  template <class Square, class Single>
  RECSYS_INLINE void Cover(RowsMatrix own, int columns, Square square, Single single) const {
    const int64_t stride = int64_t{fields_} * columns;
    for (int i = 0; i < fields_; ++i) {
      const int64_t start = first_ * stride + int64_t{i} * columns;
      int k = 0;
      for (; rows_ == kWideLanes && k + kWideLanes <= columns; k += kWideLanes) square(start + k, stride, &own(i, k));
      for (; k < columns; ++k) single(start + k, stride, own(i, k));
    }
  }

  void Read(const float* from, int columns, RowsMatrix to) const {
    const auto square = [&](int64_t at, int64_t stride, Wide* out) RECSYS_INLINE {
      Wide rows[kWideLanes];
      RECSYS_UNROLLED for (int r = 0; r < kWideLanes; ++r) {
        rows[r] = Load<kWideLanes>(from + at + r * stride);
        FetchAhead(from + at + r * stride);
      }
      TransposeSquare<kWideLanes / 2>(rows, std::make_integer_sequence<int, kWideLanes>{});
      RECSYS_UNROLLED for (int r = 0; r < kWideLanes; ++r) out[r] = rows[r];
    };
    Cover(to, columns, square, [&](int64_t at, int64_t stride, Wide& out) RECSYS_INLINE {
      for (int r = 0; r < kWideLanes; ++r) out[r] = r < rows_ ? from[at + r * stride] : 0;
    });
  }

  void Write(RowsMatrix from, int columns, float* to) const {
    const auto square = [&](int64_t at, int64_t stride, const Wide* own) RECSYS_INLINE {
      Wide rows[kWideLanes];
      RECSYS_UNROLLED for (int r = 0; r < kWideLanes; ++r) rows[r] = own[r];
      TransposeSquare<kWideLanes / 2>(rows, std::make_integer_sequence<int, kWideLanes>{});
      RECSYS_UNROLLED for (int r = 0; r < kWideLanes; ++r) {
        Store(to + at + r * stride, rows[r]);
        FetchAhead(to + at + r * stride);
      }
    };
    Cover(from, columns, square, [&](int64_t at, int64_t stride, const Wide& own) RECSYS_INLINE {
      for (int r = 0; r < rows_; ++r) to[at + r * stride] = own[r];
    });
  }

  void Weigh(int head) const {
    const RowsMatrix weights = Of(weights_, head);
    MultiplyEach(Queries(projected_, head), Keys(projected_, head).Turned(), fields_, head_, fields_, weights);
    for (int i = 0; i < fields_; ++i) {
      Wide *row = &weights(i, 0), largest = row[0], total{};
      for (int j = 1; j < fields_; ++j) largest = Max(largest, row[j]);
      for (int j = 0; j < fields_; ++j) {
        row[j] = PowerOfTwo<kWideLanes>((row[j] - largest) * (score_factor_ * 1.44269504f));
      }
      for (int j = 0; j < fields_; ++j) total += row[j];
      total = 1 / total;
      for (int j = 0; j < fields_; ++j) row[j] *= total;
    }
  }

  void Drop() {
    if (task_.dropping.rate == 0) return;
    const int count = task_.heads * fields_ * fields_;
    Dropping dropping = task_.dropping;
    dropping.first_row += first_;
    kept_ = Take(task_.heads * fields_, fields_);
    for (int first = 0; first < count; first += 64) {
      uint64_t bits[kWideLanes];
      DrawKeptBits(dropping, count, first, kWideLanes, bits);
      for (int half = 0; half < 64; half += 32) {
        WideWords lanes;
        for (int r = 0; r < kWideLanes; ++r) lanes[r] = bits[r] >> half;
        for (int at = first + half; at < Min(count, first + half + 32); ++at, lanes >>= 1) {
          kept_.data[at] = (lanes & 1) == 0 ? Wide{} : weights_.data[at] * dropping.gain;
        }
      }
    }
  }

  void Normalize() const {
    const float share = 1.0f / width_;
    for (int i = 0; i < fields_; ++i) {
      Wide *row = &normed_(i, 0), mean{}, squares{};
      for (int k = 0; k < width_; ++k) mean += row[k];
      mean /= static_cast<float>(width_);
      for (int k = 0; k < width_; ++k) row[k] -= mean, squares += row[k] * row[k];
      const Wide inverse = inverses_(i, 0) = 1 / Sqrt(squares * share + 1e-5f);
      for (int k = 0; k < width_; ++k) row[k] *= inverse;
    }
  }

  // Takes a gradient back through the ReLU and the norm, in place.
  void ThroughNorm(RowsMatrix g, float* sums) {
    const RowsMatrix own = Take(2, width_);
    for (int k = 0; k < 2 * width_; ++k) own.data[k] = Wide{};
    for (int i = 0; i < fields_; ++i) {
      Wide offset{}, slope{};
      for (int k = 0; k < width_; ++k) {
        const Wide passed = Shifted(i, k) > floor_ ? g(i, k) : Wide{};
        own(0, k) += passed * normed_(i, k), own(1, k) += passed;
        g(i, k) = passed * task_.scale[k];
      }
      for (int k = 0; k < width_; ++k) offset += g(i, k), slope += g(i, k) * normed_(i, k);
      offset /= static_cast<float>(width_), slope /= static_cast<float>(width_);
      for (int k = 0; k < width_; ++k) g(i, k) = (g(i, k) - offset - slope * normed_(i, k)) * inverses_(i, 0);
    }
    for (int r = 0; r < rows_; ++r) {  // row by row, so that the width of a vector does not change the order
      for (int k = 0; k < 2 * width_; ++k) sums[k] += own.data[k][r];
    }
  }

  const SelfAttentionTask task_;
  const int64_t first_;
  const int rows_, fields_, width_, head_;
  Wide* next_;
  const Wide floor_ = Wide{} - (task_.relu ? 0 : __builtin_inff());
  const float score_factor_ = 1 / __builtin_sqrtf(head_);
  const RowsMatrix projected_ = Take(fields_, 3 * width_, kFieldPadding);
  const RowsMatrix normed_ = Take(fields_, width_, kFieldPadding), inverses_ = Take(fields_, 1);
  const RowsMatrix weights_ = Take(task_.heads * fields_, fields_);
  RowsMatrix kept_ = weights_;  // after dropout
};

void AttendToFields(const SelfAttentionTask& task, float* out) {
  for (int64_t row = task.first; row < task.end; row += kWideLanes) AttendingRows(task, row).Result(out);
}

void AttendToFieldsGradient(const SelfAttentionTask& task, const float* upstream, float* of_projected,
                            float* of_residual, float* sums) {
  for (int64_t row = task.first; row < task.end; row += kWideLanes) {
    AttendingRows(task, row).Gradient(upstream, of_projected, of_residual, sums);
  }
}

}  // namespace
}  // namespace recsys
