"""The attention with which DIN reads a history, [rows, length, width]."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.dice import Dice
from recsys.models.layers import Dense
from recsys.runtime import kernels


class Sigmoid(Block):
    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        return tf.sigmoid(x)


class TargetAttention(Block):
    """Σ a(q, k)·k over the events k, where a is an MLP of [q, k, q − k, q ⊙ k] for the candidate q. No softmax follows.

    The first layer is linear in k, so each row folds q into the weights once, and the four parts are never joined.

    It reads a sequence, its mask and the candidate. With one hidden layer it is one fused kernel on a CPU.
    """

    def __init__(self, hidden: Sequence[int], activation: type[Block] = Dice) -> None:
        self._first_width = hidden[0]
        self.activations = [activation() for _ in hidden]
        self.layers = [Dense(width) for width in (*hidden[1:], 1)]

    def build(self, *widths: int) -> None:
        self.kernel = self.random_weight("kernel", [4 * widths[0], self._first_width])
        self.bias = tf.Variable(tf.zeros([self._first_width]))

    def call(self, history: tf.Tensor, mask: tf.Tensor, query: tf.Tensor, *, context: Context) -> tf.Tensor:
        of_query, of_key, of_difference, of_product = tf.split(self.kernel, 4)
        base, mask = tf.matmul(query, of_query + of_difference) + self.bias, mask * context.mask[:, None]
        is_usual = len(self.layers) == 1 and type(self.activations[0]) in (Dice, Sigmoid)
        # The stock ops of the first call build the layers.
        if is_usual and self.layers[0].variables() and not context.stock_ops and kernels.fused_op("attention"):
            return self._fused(history, mask, query, tf.stack([of_key - of_difference, of_product]), base, context)
        x = tf.matmul(history, of_key - of_difference + query[:, :, None] * of_product) + base[:, None]
        x, by_event = tf.reshape(x, [-1, self._first_width]), dataclasses.replace(context, mask=tf.reshape(mask, [-1]))
        for activation, layer in zip(self.activations, self.layers, strict=True):
            x = layer(activation(x, context=by_event), context=by_event)
        weights = tf.reshape(x, [-1, 1, history.shape[1]]) * mask[:, None]
        return tf.matmul(weights, history)[:, 0]

    def _fused(
        self, history: tf.Tensor, mask: tf.Tensor, query: tf.Tensor, pair: tf.Tensor, base: tf.Tensor, context: Context
    ) -> tf.Tensor:
        """kernels/cpu/attention.h has the formulas. Stock ops pass over the events some fifty times, and ours four."""
        ops, width, (last,), (activation,) = kernels.ops(), self._first_width, self.layers, self.activations
        dice, out = activation if isinstance(activation, Dice) else None, last.kernel[:, 0]
        terms = [out * dice.alpha, out * (1 - dice.alpha), 0 * out] if dice else [0 * out, 0 * out, out]

        def padded(values: tf.Tensor) -> tf.Tensor:
            return tf.pad(values, [*[[0, 0]] * (values.shape.rank - 1), [0, -width % 8]])

        inputs = history, query, padded(pair), padded(base)
        x, sums = ops.recsys_attention_inputs(tf.stop_gradient(history), mask, *map(tf.stop_gradient, inputs[1:]))
        statistics, events = [tf.zeros([width]), tf.ones([width])], None
        if dice and context.training:
            sums, events = context.all_reduce([tf.ensure_shape(sums[:, :width], [2, width]), tf.reduce_sum(mask)])
            mean = sums[0] / tf.cast(tf.maximum(events, 1), tf.float64)
            squares, mean = tf.cast(tf.maximum(sums[1] - sums[0] * mean, 0), tf.float32), tf.cast(mean, tf.float32)
            statistics = [mean, dice.observe(mean, squares, events)]
        elif dice:
            statistics = [dice.mean, tf.math.rsqrt(dice.variance + dice.epsilon)]

        def fused(*tensors: tf.Tensor) -> tuple[tf.Tensor, object]:
            history, query, pair, _, curve, bias = tensors
            weights, result = ops.recsys_attention(history, mask, x, curve, bias)

            def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
                given = history, mask, x, curve, upstream
                of_weights, of_curve = ops.recsys_attention_gradient_sums(*given)
                of_curve, shared = tf.ensure_shape(of_curve, curve.shape), tf.zeros_like(curve[:2])
                if events is not None:
                    of_mean, of_inverse = tf.unstack(context.all_reduce([of_curve[:2]])[0] / tf.maximum(events, 1))
                    shared = tf.stack([of_mean, -of_inverse * curve[1] * tf.square(curve[1])])
                found = ops.recsys_attention_gradient(*given, query, pair, weights, of_weights, shared)
                found = [*found, of_curve, tf.reduce_sum(of_weights)[None]]
                return [tf.ensure_shape(own, tensor.shape) for own, tensor in zip(found, tensors, strict=True)]

            return tf.ensure_shape(result, query.shape), gradient

        curve = padded(tf.stack([*map(tf.stop_gradient, statistics), *terms]))
        return tf.custom_gradient(fused)(*inputs, curve, tf.convert_to_tensor(last.bias))
