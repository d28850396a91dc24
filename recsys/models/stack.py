"""Fully connected layers in a row as one of our ops. kernels/cpu/layers.h has the formulas."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from recsys.models.block import Context
from recsys.models.dropout import Dropout
from recsys.runtime import kernels
from recsys.runtime.machine import bfloat16_by_amx
from recsys.runtime.tf_internals import may_be_differentiated_twice

Activation = Literal["none", "relu", "cross"]


def stacks_in(context: Context) -> bool:
    """Returns whether our kernels do the products on this device and in this precision."""
    ours = context.dtype == tf.float32 or (context.dtype == tf.bfloat16 and not bfloat16_by_amx())
    return ours and not context.stock_ops and kernels.fused_op("layers") is not None


def can_stack(x: tf.Tensor, kernel: tf.Variable, context: Context) -> bool:
    """Returns whether they also take this input and first kernel. They have no gradient of a gradient."""
    if not (stacks_in(context) and x.dtype == tf.float32 and len(x.shape) > 1 and x.shape[-1]):
        return False
    return not may_be_differentiated_twice([tf.convert_to_tensor(x), tf.convert_to_tensor(kernel)])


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


class NormGradient(NamedTuple):
    """The gradient of a batch norm's input, not yet computed: factor · (g − mask · (offset + slope · (x − mean))).

    g is `upstream` where `result` is above 0. If `result` is empty, it is all of it.
    """

    x: tf.Tensor
    result: tf.Tensor
    upstream: tf.Tensor
    mean: tf.Tensor
    mask: tf.Tensor
    factor: tf.Tensor
    offset: tf.Tensor
    slope: tf.Tensor


class StackGradients(NamedTuple):
    """After an `InputNorm`, `x` is the gradient g of its result where that is not zero, and `norm_sums` [2, width] has
    Σg and Σg·(x − mean)."""

    x: tf.Tensor
    norm_sums: tf.Tensor
    weights: list[tf.Tensor]


class Stack:
    def __init__(self, layers: Sequence[Linear], context: Context) -> None:
        self._layers, self._context = layers, context
        self._has_variables = all(isinstance(layer.kernel, tf.Variable) for layer in layers)  # and none is computed
        biases = [tf.zeros([0]) if layer.bias is None else layer.bias for layer in layers]
        self.weights = [tf.convert_to_tensor(one) for one in (*(layer.kernel for layer in layers), *biases)]

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Takes float32 [rows, inputs] to [rows, outputs]."""

        def differentiable(x: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, object]:
            result, _moments, backward = self.forward(x)

            def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
                found = backward(upstream)
                return [found.x, *found.weights]

            return result, gradient

        return tf.custom_gradient(differentiable)(x, *self.weights)

    def forward(
        self, x: tf.Tensor, norm: InputNorm | None = None, *, moments: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, Callable[[tf.Tensor | NormGradient], StackGradients]]:
        """Returns the result y, its moments, and the function that takes its gradient back. Autodiff sees none of it.

        The moments are Σy and Σy² over the real rows, [2, width], if they are asked for in training.
        """
        ops, context, count = kernels.ops(), self._context, len(self._layers)
        inputs = x, context.step, self.weights[:count], self.weights[count:], list(norm[:3]) if norm else []
        attributes = self._attributes(norm.dropout if norm else None)
        mask = [context.mask] if moments and context.training else []
        result, sums, saved = ops.recsys_layers(
            *inputs, mask, saves=context.training, frozen=context.frozen and self._has_variables, **attributes
        )
        result.set_shape([x.shape[0], width := self._layers[-1].kernel.shape[1]])
        sums.set_shape([2 * len(mask), width])

        def backward(upstream: tf.Tensor | NormGradient) -> StackGradients:
            kept = saved if context.training else ops.recsys_layers(*inputs, [], saves=True, **attributes).saved
            given = (upstream[2], [*upstream[:2], *upstream[3:]]) if isinstance(upstream, tuple) else (upstream, [])
            of_x, norm_sums, of_kernels, of_biases = ops.recsys_layers_gradient(*inputs, kept, *given, **attributes)
            norm_sums.set_shape([2 * bool(norm), x.shape[1]])
            for gradient, tensor in zip([of_x, *of_kernels, *of_biases], [x, *self.weights], strict=True):
                gradient.set_shape(tensor.shape)
            return StackGradients(of_x, norm_sums, [*of_kernels, *of_biases])

        return result, sums, backward

    def _attributes(self, first: Dropout | None) -> dict[str, Any]:
        dropouts = [first, *(layer.dropout for layer in self._layers)]
        rates = [one.rate if one and self._context.training else 0.0 for one in dropouts]
        return {
            "activations": [layer.activation for layer in self._layers],
            "rates": rates,
            "gains": [1 / (1 - rate) for rate in rates],
            "keys": [one.key if one else 0 for one in dropouts],
            "first_row": self._context.first_row,
            "mixed": self._context.dtype == tf.bfloat16,
        }
