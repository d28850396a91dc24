"""Fully connected layers in a row as one of our ops. kernels/cpu/layers.h has the formulas."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from recsys.models.block import Context
from recsys.models.dropout import Dropout
from recsys.runtime import kernels
from recsys.runtime.machine import bfloat16_by_amx

Activation = Literal["none", "relu", "cross"]


def can_stack(context: Context) -> bool:
    """Returns whether our kernels may do the products of this call."""
    ours = context.dtype == tf.float32 or (context.dtype == tf.bfloat16 and not bfloat16_by_amx())
    return ours and not context.stock_ops and kernels.fused_op("layers") is not None


class Linear(NamedTuple):
    """One layer of a stack. Dropout may follow a ReLU."""

    kernel: tf.Tensor
    bias: tf.Tensor | None
    activation: Activation = "none"
    dropout: Dropout | None = None


class InputNorm(NamedTuple):
    """Makes dropout(relu((x − mean) · factor + shift)) of a stack's input."""

    mean: tf.Tensor
    factor: tf.Tensor
    shift: tf.Tensor
    dropout: Dropout


class StackGradients(NamedTuple):
    """After an `InputNorm`, `x` is the gradient g of its result where that is not zero, and `norm_sums` [2, width] has
    Σg and Σg·(x − mean)."""

    x: tf.Tensor
    norm_sums: tf.Tensor
    weights: list[tf.Tensor]


class Stack:
    """With `moments` it also gives Σy and Σy² over the real rows of its result y, [2, width], for a batch norm."""

    def __init__(self, layers: Sequence[Linear], context: Context, *, mixed: bool = True, moments: bool = False):
        self._layers, self._context = layers, context
        self._bfloat16 = mixed and context.dtype == tf.bfloat16
        self._mask = [context.mask] if moments and context.training else []
        biases = [tf.zeros([0]) if layer.bias is None else layer.bias for layer in layers]
        self.weights = [tf.convert_to_tensor(one) for one in (*(layer.kernel for layer in layers), *biases)]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Takes float32 [..., inputs] to [..., outputs]."""
        if x.shape.rank == 2:
            return self.with_moments(x)[0]
        result = self.with_moments(tf.reshape(x, [-1, x.shape[-1]]))[0]
        shape = tf.concat([tf.shape(x)[:-1], result.shape[1:]], axis=0)
        return tf.ensure_shape(tf.reshape(result, shape), [*x.shape[:-1], result.shape[1]])

    def with_moments(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def differentiable(x: tf.Tensor, *_: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], object]:
            result, moments, backward = self.forward(x)

            def gradient(upstream: tf.Tensor, _: tf.Tensor) -> list[tf.Tensor]:
                found = backward(upstream)
                return [found.x, *found.weights]

            return (result, moments), gradient

        result, moments = tf.custom_gradient(differentiable)(x, *self.weights)
        return result, moments

    def forward(
        self, x: tf.Tensor, norm: InputNorm | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, Callable[[tf.Tensor], StackGradients]]:
        """Returns the result, its moments, and the function that takes its gradient back. Autodiff sees none of it."""
        ops, context, count = kernels.ops(), self._context, len(self._layers)
        inputs = x, context.step, self.weights[:count], self.weights[count:], list(norm[:3]) if norm else []
        attributes = self._attributes(norm.dropout if norm else None)
        result, moments, saved = ops.recsys_layers(*inputs, self._mask, saves=context.training, **attributes)
        result.set_shape([x.shape[0], width := self._layers[-1].kernel.shape[1]])
        moments.set_shape([2 * len(self._mask), width])

        def backward(upstream: tf.Tensor) -> StackGradients:
            kept = saved if context.training else ops.recsys_layers(*inputs, [], saves=True, **attributes).saved
            of_x, norm_sums, of_kernels, of_biases = ops.recsys_layers_gradient(*inputs, kept, upstream, **attributes)
            norm_sums.set_shape([2 * bool(norm), x.shape[1]])
            for gradient, tensor in zip([of_x, *of_kernels, *of_biases], [x, *self.weights], strict=True):
                gradient.set_shape(tensor.shape)
            return StackGradients(of_x, norm_sums, [*of_kernels, *of_biases])

        return result, moments, backward

    def _attributes(self, first: Dropout | None) -> dict[str, Any]:
        dropouts = [first, *(layer.dropout for layer in self._layers)]
        rates = [one.rate if one and self._context.training else 0.0 for one in dropouts]
        return dict(
            activations=[layer.activation for layer in self._layers],
            rates=rates,
            gains=[1 / (1 - rate) for rate in rates],
            keys=[one.key if one else 0 for one in dropouts],
            first_row=self._context.first_row,
            mixed=self._bfloat16,
        )
