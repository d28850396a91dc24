"""Dropout whose masks are counted, not drawn."""

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.randomness import derive_seed


class Dropout(Block):
    """Zeroes a share `rate` of the values in training, and scales the others by 1 / (1 − rate).

    The mask is a function of (seed, step, layer, row in the global batch).
    """

    mixed = True

    def __init__(self, rate: float) -> None:
        self.rate = rate

    @property
    def key(self) -> int:
        return derive_seed(self.seed, self.path, "dropout")

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if not context.training or not self.rate:
            return x
        # Philox makes four values per count, so with whole counts per row a rank can start at its own first row.
        width = x.shape[1]
        counts = -(-width // 4)
        bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=[tf.shape(x)[0], 4 * counts],
            key=tf.constant([self.key], tf.uint64),
            counter=tf.cast(tf.stack([tf.constant(context.first_row * counts, tf.int64), context.step]), tf.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
            dtype=tf.uint32,
        )
        # As TensorFlow makes a uniform float of them. XLA would take other bits, and so drop other values.
        uniform = tf.cast(tf.bitwise.bitwise_and(bits[:, :width], 2**23 - 1), tf.float32) / 2**23
        return x * tf.cast(tf.where(uniform >= self.rate, 1 / (1 - self.rate), 0.0), x.dtype)
