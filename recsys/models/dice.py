"""Dice, the activation of the Deep Interest Network."""

import tensorflow as tf

from recsys.models.block import Block, Context


class Dice(Block):
    """p·x + (1 − p)·a·x, with p = σ((x − mean) / √(variance + ε)) and a starting at 0 (arXiv 1706.06978).

    The statistics are as `BatchNorm`'s. They cover the rows that the context's mask marks, which may be none.
    """

    def __init__(self, momentum: float = 0.1, epsilon: float = 1e-8) -> None:
        self.momentum, self.epsilon = momentum, epsilon

    def build(self, *widths: int) -> None:
        self.alpha = tf.Variable(tf.zeros(widths))
        self.mean = tf.Variable(tf.zeros(widths), trainable=False)
        self.variance = tf.Variable(tf.ones(widths), trainable=False)

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if context.training:
            mask = context.mask[None, :]
            total, rows = context.all_reduce([tf.matmul(mask, x)[0], tf.reduce_sum(mask)])
            centred = x - (mean := total / tf.maximum(rows, 1))
            inverse = self.observe(mean, context.all_reduce([tf.matmul(mask, tf.square(centred))[0]])[0], rows)
        else:
            centred, inverse = x - self.mean, tf.math.rsqrt(self.variance + self.epsilon)
        return x * (self.alpha + (1 - self.alpha) * tf.sigmoid(centred * inverse))

    def observe(self, mean: tf.Tensor, squares: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Moves the running means, given Σ(x − mean)². Returns 1 / √(variance + ε)."""
        momentum = tf.where(rows > 1, self.momentum, 0.0)
        self.mean.assign_add(momentum * (mean - self.mean))
        self.variance.assign_add(momentum * (squares / tf.maximum(rows - 1, 1) - self.variance))
        return tf.math.rsqrt(squares / tf.maximum(rows, 1) + self.epsilon)
