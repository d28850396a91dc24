"""Fully connected layers, and what goes between them."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.randomness import derive_seed


class Concatenate(Block):
    """Its inputs side by side."""

    def call(self, *inputs: tf.Tensor, context: Context) -> tf.Tensor:
        return tf.concat(inputs, axis=1)


class Dense(Block):
    """x·W + b, with W Glorot normal and b zero, then optionally a ReLU."""

    def __init__(self, units: int, bias: bool = True, relu: bool = False) -> None:
        self.units, self.has_bias, self.relu = units, bias, relu

    def build(self, *widths: int) -> None:
        self.kernel = self.random_weight("kernel", [widths[0], self.units])
        self.bias = tf.Variable(tf.zeros([self.units])) if self.has_bias else None

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        x = tf.matmul(x, self.kernel)
        x = x if self.bias is None else tf.nn.bias_add(x, self.bias)
        return tf.nn.relu(x) if self.relu else x


class Dropout(Block):
    """Zeroes a share `rate` of the values in training, and scales the others by 1 / (1 − rate).

    The mask is a function of (seed, step, layer, row in the global batch).
    """

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if not context.training or not self.rate:
            return x
        # Philox makes four values per count, so with whole counts per row a rank can start at its own first row.
        width = x.shape[1]
        counts = -(-width // 4)
        uniform = tf.raw_ops.StatelessRandomUniformV2(
            shape=[tf.shape(x)[0], 4 * counts],
            key=tf.constant([derive_seed(self.seed, self.path, "dropout")], tf.uint64),
            counter=tf.cast(tf.stack([tf.constant(context.first_row * counts, tf.int64), context.step]), tf.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
        )
        return x * tf.where(uniform[:, :width] >= self.rate, 1 / (1 - self.rate), 0.0)


class BatchNorm(Block):
    """scale · (x − mean) / √(variance + ε) + shift, over the real rows of all ranks (arXiv 1502.03167).

    Evaluation uses running means of the two, in which each new batch has the weight `momentum`.
    """

    def __init__(self, momentum: float = 0.1, epsilon: float = 1e-5) -> None:
        self.momentum, self.epsilon = momentum, epsilon

    def build(self, *widths: int) -> None:
        self.scale, self.shift = tf.Variable(tf.ones(widths)), tf.Variable(tf.zeros(widths))
        self.mean = tf.Variable(tf.zeros(widths), trainable=False)
        self.variance = tf.Variable(tf.ones(widths), trainable=False)

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if not context.training:
            return (x - self.mean) * (self.scale * tf.math.rsqrt(self.variance + self.epsilon)) + self.shift
        mask = context.mask[None, :]
        total, rows = context.all_reduce([tf.matmul(mask, x)[0], tf.reduce_sum(mask)])
        mean = total / rows
        centred = x - mean
        (squares,) = context.all_reduce([tf.matmul(mask, tf.square(centred))[0]])
        self.mean.assign_add(self.momentum * (mean - self.mean))
        unbiased = tf.where(rows > 1, squares / (rows - 1), self.variance)
        self.variance.assign_add(self.momentum * (unbiased - self.variance))
        return centred * (self.scale * tf.math.rsqrt(squares / rows + self.epsilon)) + self.shift


class MLP(Block):
    """For each width: a linear layer, batch norm if asked for (and then no bias), a ReLU, and dropout."""

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, batch_norm: bool = False) -> None:
        self.layers = [Dense(width, bias=not batch_norm, relu=not batch_norm) for width in widths]
        self.norms = [BatchNorm() for _ in widths if batch_norm]
        self.dropouts = [Dropout(dropout) for _ in widths]

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        for i, layer in enumerate(self.layers):
            x = layer(x, context=context)
            if self.norms:
                x = tf.nn.relu(self.norms[i](x, context=context))
            x = self.dropouts[i](x, context=context)
        return x
