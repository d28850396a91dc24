"""Batch norm over the real rows of all ranks, and layer norm."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.stack import InputNorm, NormGradient, Stack
from recsys.runtime import kernels


class LayerNorm(Block):
    """scale · (x − mean) / √(variance + 10⁻⁵) + shift, over the values of each row (arXiv 1607.06450)."""

    def build(self, *widths: int) -> None:
        self.scale, self.shift = tf.Variable(tf.ones(widths)), tf.Variable(tf.zeros(widths))

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        centred = x - tf.reduce_mean(x, axis=1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), axis=1, keepdims=True)
        return centred * tf.math.rsqrt(variance + 1e-5) * self.scale + self.shift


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
        return through_norms(x, [None], [self], context)

    def forward(
        self, x: tf.Tensor, moments: tf.Tensor, weights: Sequence[tf.Tensor], then: Stack | None, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor, Callable[[Any], tuple[NormGradient, list[tf.Tensor]]]]:
        """Takes x through the three and `then` in one pass, given this rank's [Σx, Σx²], the scale and the shift.

        Returns the result, its moments, and a function from its gradient to that of x and of all those weights.
        """
        if context.training:
            sums, rows = context.all_reduce([moments, tf.reduce_sum(context.mask)])
            exact_mean = sums[0] / tf.cast(rows, tf.float64)
            mean = tf.cast(exact_mean, tf.float32)
            inverse = self._observe(mean, tf.cast(tf.maximum(sums[1] - sums[0] * exact_mean, 0), tf.float32), rows)
        else:
            mean, inverse = self.mean.read_value(), tf.math.rsqrt(self.variance + self.epsilon)
        ops, rate = kernels.ops(), self.dropout.rate * context.training
        norm, gain = InputNorm(mean, weights[0] * inverse, weights[1], self.dropout), 1 / (1 - rate)
        if then:
            result, moments, through_stack = then.forward(x, norm, moments=True)
        else:
            result = ops.recsys_norm(x, *norm[:3], context.step, self.dropout.key, context.first_row, rate, gain)

        def backward(upstream: Any) -> tuple[NormGradient, list[tf.Tensor]]:
            """factor · (g − Σg / n − (x − mean) · inverse² · Σg(x − mean) / n), with g the ReLU's gradient."""
            if then:
                g, own, of_stack = through_stack(upstream)
            else:
                g, own, of_stack = upstream, ops.recsys_norm_gradient_sums(x, result, upstream, mean), []
            shared = context.all_reduce([own])[0] / rows if context.training else tf.zeros_like(own)
            terms = gain * norm.factor, shared[0], shared[1] * tf.square(inverse)
            of_x = NormGradient(x, tf.zeros([0]) if then else result, g, mean, context.mask, *terms)
            return of_x, [gain * inverse * own[1], gain * own[0], *of_stack]

        return result, moments, backward


def through_norms(
    x: tf.Tensor, stacks: Sequence[Stack | None], norms: Sequence[NormReluDropout], context: Context
) -> tf.Tensor:
    """Takes x through each stack and the norm after it. Only the first stack may be None.

    A norm waits for the sums of all rows and ranks, so it ends a stack. Its own work is done within the stack after it,
    and that of its gradient within the stack before it.
    """
    ops, first, later = kernels.ops(), stacks[0], [*stacks[1:], None]
    own = [[tf.convert_to_tensor(norm.scale), tf.convert_to_tensor(norm.shift)] for norm in norms]

    def differentiable(x: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, object]:
        if first:
            x, moments, through_first = first.forward(x, moments=True)
        else:
            moments = ops.recsys_norm_moments(x, context.mask) if context.training else None
        backwards = []
        for norm, weights, then in zip(norms, own, later, strict=True):
            x, moments, backward = norm.forward(x, moments, weights, then, context)
            backwards.append(backward)

        def gradient(upstream: Any) -> list[tf.Tensor]:
            of_weights: list[tf.Tensor] = []
            for backward in reversed(backwards):
                upstream, of_weights[:0] = backward(upstream)
            if not first:
                return [ops.recsys_norm_gradient(*upstream), *of_weights]
            found = through_first(upstream)
            return [found.x, *found.weights, *of_weights]

        return x, gradient

    in_order = [*(first.weights if first else [])]
    for weights, then in zip(own, later, strict=True):
        in_order += [*weights, *(then.weights if then else [])]
    return tf.custom_gradient(differentiable)(x, *in_order)
