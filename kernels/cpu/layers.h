// Fully connected layers in a row, forward and backward. A task takes some rows through all of them while they are in
// the cache. Inputs, results and gradients are row-major float32, and all that lies between them is in tiles.
//
// Batch norm needs sums over all ranks, so it stands between two stacks: the first gives the moments of its result, and
// the second normalizes its input.
#pragma once

#include <vector>

#include "cpu/tiles.h"

namespace recsys {

// With u = input · kernel + bias, a layer gives u; dropout(relu(u)); or x ⊙ u + the last cross layer's output, where x
// is the stack's input, and stands in for that output at first.
enum class Activation { kNone, kRelu, kCross };

struct Layer {
  Matrix kernel;      // [inputs, outputs]
  const float* bias;  // or null
  Activation activation;
  Dropping dropping = {0, 0, 0, 0, 1};
};

// dropout(relu((x − mean) · factor + shift))
struct InputNorm {
  const float *mean = nullptr, *factor = nullptr, *shift = nullptr;
  Dropping dropping = {0, 0, 0, 0, 1};
};

// A batch norm of the stack's result, whose Norm::Backward the stack does block by block, on its `upstream`.
struct ResultNorm {
  NormTask whole{};
  const float *offset = nullptr, *slope = nullptr;
};

struct StackGradients {
  float* input;  // with a norm, of what its ReLU and dropout have let pass, and without their gain
  std::vector<float*> kernels, biases;
  float* norm_sums;  // as Norm::GradientSums gives them
};

class Stack {
 public:
  // `x` is [rows, the first kernel's inputs].
  Stack(const float* x, int64_t rows, const InputNorm& norm, std::vector<Layer> layers, const Engine& engine);

  int width() const { return layers_.back().kernel.columns; }
  int64_t saved_tiles() const { return TilesFor(rows_) * saved_stride_; }

  // `saved` takes what Backward needs, or is null. With a `mask`, `moments` takes Norm::Moments of the result.
  void Forward(float* result, Tile* saved, const float* mask, double* moments) const {
    Forward(Pack(), result, saved, mask, moments);
  }
  // The same with weights that were packed earlier. For a few rows, packing them costs more than the products.
  void Forward(const PackedWeights& weights, float* result, Tile* saved, const float* mask, double* moments) const;
  PackedWeights Pack() const { return {Kernels(), false, engine_}; }
  void Backward(const float* upstream, const Tile* saved, const StackGradients& out, ResultNorm norm = {}) const;

 private:
  // Some rows, and where their first band's saved tiles are.
  struct Block {
    int64_t first_row, rows;
    Tile* saved;
  };
  struct Gradients;

  // Calls body(a block, the one that its thread takes next). After a thread's last block, the next has no rows.
  void ForBlocks(Tile* saved, const std::function<void(const Block&, const Block&)>& body) const;

  Tiles InputOf(size_t layer, const Block& block) const;  // past the last layer, the result
  Tiles LinearPartOf(size_t layer, const Block& block) const;
  std::vector<Matrix> Kernels() const;

  void ReadInput(const Block& block) const;
  void Activate(size_t layer, const Block& block, const Tiles& residual, const Tiles& out) const;
  Upcoming UpcomingBackward(const Block& block, const Block& next, const Gradients& gradients) const;
  void BackwardRows(const Block& block, const PackedWeights& weights, const Gradients& gradients, Upcoming) const;
  void PassBack(size_t layer, const Block& block, const float* of_result, const Tiles& upstream, const Gradients&) const;

  const float* x_;
  int64_t rows_;
  InputNorm norm_;
  std::vector<Layer> layers_;
  const Engine& engine_;
  bool crosses_ = false;
  // Where each layer's input and a cross layer's u start in a band of the saved tiles.
  std::vector<int64_t> input_at_, linear_part_at_;
  int64_t saved_stride_ = 0;
};

}  // namespace recsys
