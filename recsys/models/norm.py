"""Batch norm over the real rows of all ranks."""

from collections.abc import Callable

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.stack import InputNorm, Stack, StackGradients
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
    """The three in a row. In training, stock ops would pass over the activations some thirty times."""

    def __init__(self, dropout: Dropout) -> None:
        super().__init__()
        self.dropout = dropout

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if context.stock_ops or not kernels.fused_op("norm_moments"):
            return self.dropout(tf.nn.relu(super().call(x, context=context)), context=context)
        moments = kernels.ops().recsys_norm_moments(tf.stop_gradient(x), context.mask) if context.training else None
        return self.fused(x, moments, None, context)[0]

    def fused(
        self, x: tf.Tensor, moments: tf.Tensor | None, then: Stack | None, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes x and this rank's [Σx, Σx²] through the three and `then`, in one pass. Returns what that stack does."""
        if context.training:
            sums, rows = context.all_reduce([tf.stop_gradient(moments), tf.reduce_sum(context.mask)])
            exact_mean = sums[0] / tf.cast(rows, tf.float64)
            mean = tf.cast(exact_mean, tf.float32)
            inverse = self._observe(mean, tf.cast(tf.maximum(sums[1] - sums[0] * exact_mean, 0), tf.float32), rows)
        else:
            mean, inverse = self.mean.read_value(), tf.math.rsqrt(self.variance + self.epsilon)
        rate = self.dropout.rate * context.training
        gain = 1 / (1 - rate)

        def alone(x: tf.Tensor, norm: InputNorm) -> tuple[tf.Tensor, tf.Tensor, Callable[[tf.Tensor], StackGradients]]:
            result = ops.recsys_norm(x, *norm[:3], context.step, self.dropout.key, context.first_row, rate, gain)
            return result, none, lambda g: StackGradients(g, ops.recsys_norm_gradient_sums(x, result, g, mean), [])

        def differentiable(x: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor, *_: tf.Tensor) -> tuple[object, object]:
            norm = InputNorm(mean, scale * inverse, shift, self.dropout)
            result, moments, backward = (then.forward if then else alone)(x, norm)

            def gradient(upstream: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor]:
                """factor · (g − Σg / n − (x − mean) · inverse² · Σg(x − mean) / n), with g the ReLU's gradient."""
                g, own, of_weights = backward(upstream)
                shared = context.all_reduce([own])[0] / rows if context.training else tf.zeros_like(own)
                terms = gain * norm.factor, shared[0], shared[1] * tf.square(inverse)
                of_x = ops.recsys_norm_gradient(x, none if then else result, g, mean, context.mask, *terms)
                return [of_x, gain * inverse * own[1], gain * own[0], *of_weights]

            return (result, moments), gradient

        ops, none = kernels.ops(), tf.zeros([0])
        weights = [tf.convert_to_tensor(self.scale), tf.convert_to_tensor(self.shift), *(then.weights if then else [])]
        result, moments = tf.custom_gradient(differentiable)(x, *weights)
        return result, moments
