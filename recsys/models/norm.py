"""Batch norm over the real rows of all ranks."""

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.runtime import kernels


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
        return centred * (self.scale * self._observe(mean, squares, rows)) + self.shift

    def _observe(self, mean: tf.Tensor, squares: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        """Moves the running means, given Σ(x − mean)². Returns 1 / √(variance + ε)."""
        self.mean.assign_add(self.momentum * (mean - self.mean))
        unbiased = tf.where(rows > 1, squares / (rows - 1), self.variance)
        self.variance.assign_add(self.momentum * (unbiased - self.variance))
        return tf.math.rsqrt(squares / rows + self.epsilon)


class NormReluDropout(BatchNorm):
    """The three in a row. In training, stock ops would pass over the activations some thirty times, and ours four."""

    def __init__(self, dropout: Dropout) -> None:
        super().__init__()
        self.dropout = dropout

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if context.stock_ops or not context.training or not kernels.fused_op("norm_moments"):
            return self.dropout(tf.nn.relu(super().call(x, context=context)), context=context)
        ops, mask, rate = kernels.ops(), context.mask, self.dropout.rate
        gain = 1 / (1 - rate)
        own = [ops.recsys_norm_moments(tf.stop_gradient(x), mask), tf.reduce_sum(mask)]
        sums, rows = context.all_reduce(own)
        exact_mean = sums[0] / tf.cast(rows, tf.float64)
        mean = tf.cast(exact_mean, tf.float32)
        inverse = self._observe(mean, tf.cast(tf.maximum(sums[1] - sums[0] * exact_mean, 0), tf.float32), rows)

        def fused(x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor) -> tuple[tf.Tensor, object]:
            factor, dropping = scale * inverse, (context.step, self.dropout.key, context.first_row, rate, gain)
            result = ops.recsys_norm(x, mean, factor, shift, *dropping)

            def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
                """factor · (g − Σg / n − (x − mean) · inverse² · Σg(x − mean) / n), with g the ReLU's gradient."""
                own = ops.recsys_norm_gradient_sums(x, result, upstream, mean)
                offset, slope = tf.unstack(context.all_reduce([own])[0] / rows)
                slope *= tf.square(inverse)
                of_x = ops.recsys_norm_gradient(x, result, upstream, mean, mask, gain * factor, offset, slope)
                return of_x, gain * inverse * own[1], gain * own[0]

            return result, gradient

        return tf.custom_gradient(fused)(x, tf.convert_to_tensor(self.scale), tf.convert_to_tensor(self.shift))
