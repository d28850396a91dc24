"""DLRM's interaction."""

import numpy as np
import tensorflow as tf

from recsys.errors import RecsysError
from recsys.models.block import Block, Context
from recsys.runtime import kernels


class DotInteraction(Block):
    """The dot product of each pair (i, j) of vectors with j < i, ordered by i and then j (arXiv 1906.00091).

    Given `first` [rows, width] and `rest` [rows, n·width], `first` is vector 0 and also leads the result. Given one
    input, the result is the dot products alone.
    """

    def __init__(self, width: int) -> None:
        self.width = width

    def build(self, *widths: int) -> None:
        self.count = sum(widths) // self.width
        if widths[:-1] not in ((), (self.width,)) or widths[-1] % self.width or self.count < 2:
            raise RecsysError(f"{self.path} needs two or more vectors of width {self.width}, got inputs of {widths}")

    def call(self, *inputs: tf.Tensor, context: Context) -> tf.Tensor:
        first, rest = inputs if len(inputs) == 2 else tf.split(inputs[0], [self.width, -1], axis=1)
        fused = not context.stock_ops and kernels.fused_op("dot")
        result = fused(first, rest) if fused else stock_dot(first, rest, own_gradient=not context.frozen)
        result.set_shape([first.shape[0], self.width + self.count * (self.count - 1) // 2])
        return result if len(inputs) == 2 else result[:, self.width :]


def stock_dot(first: tf.Tensor, rest: tf.Tensor, own_gradient: bool = True) -> tf.Tensor:
    """An export must have no gradient of our own, or TensorFlow warns of it on loading."""
    width = first.shape[1]
    count = 1 + rest.shape[1] // width
    i, j = np.tril_indices(count, -1)
    pair_of = np.full((count, count), len(i))
    pair_of[i, j] = pair_of[j, i] = np.arange(len(i))

    # Autodiff would scatter the gradient and multiply twice. Mirrored into a symmetric matrix it needs one product.
    def dots(vectors: tf.Tensor) -> tuple[tf.Tensor, object]:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.matmul(tf.gather(tf.pad(upstream, [[0, 0], [0, 1]]), pair_of, axis=1), vectors)

        products = tf.reshape(tf.matmul(vectors, vectors, transpose_b=True), [-1, count * count])
        return tf.gather(products, i * count + j, axis=1), gradient

    stacked = tf.reshape(tf.concat([first, rest], axis=1), [-1, count, width])
    return tf.concat([first, tf.custom_gradient(dots)(stacked) if own_gradient else dots(stacked)[0]], axis=1)
