"""Fully connected layers."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeGuard

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.norm import NormReluDropout, through_norms
from recsys.models.stack import Linear, Stack, can_stack, stacks_in
from recsys.runtime import kernels
from recsys.runtime.tf_internals import may_be_differentiated_twice

_NARROWEST_ALONE = 128  # a narrower layer that is in no stack has too little work to pay for its tiles


class Concatenate(Block):
    """Its inputs side by side."""

    def call(self, *inputs: tf.Tensor, context: Context) -> tf.Tensor:
        return tf.concat(inputs, axis=1)


class Add(Block):
    """The sum of its inputs, which have one width."""

    def call(self, *inputs: tf.Tensor, context: Context) -> tf.Tensor:
        return tf.add_n(inputs)


class Dense(Block):
    """x·W + b, with W Glorot normal and b zero, then optionally a ReLU."""

    def __init__(self, width: int, *, bias: bool = True, relu: bool = False) -> None:
        self.width, self.has_bias, self.relu = width, bias, relu
        self.mixed = width > 1  # a logit in bfloat16 would tie most scores

    def build(self, *widths: int) -> None:
        self.kernel = self.random_weight("kernel", [widths[0], self.width])
        self.bias = tf.Variable(tf.zeros([self.width])) if self.has_bias else None

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if _fits_kernels(self, [x], context):
            rows = x if len(x.shape) == 2 else tf.reshape(x, [-1, x.shape[-1]])
            result = Stack([_linear(self)], context)(rows) if self.width > 1 else project(self, [rows])
            if len(x.shape) == 2:
                return result
            shape = tf.concat([tf.shape(x)[:-1], [self.width]], axis=0)
            return tf.ensure_shape(tf.reshape(result, shape), [*x.shape[:-1], self.width])
        x = tf.matmul(x, tf.cast(self.kernel, x.dtype))
        if self.bias is not None and (finish := _gpu_bias(x, context)):
            return finish(x, self.bias, relu=self.relu)
        x = x if self.bias is None else add_bias(x, self.bias)
        return tf.nn.relu(x) if self.relu else x

    def _rounds_by_itself(self, context: Context) -> bool:
        return type(self).call is Dense.call and stacks_in(context)


def add_bias(x: tf.Tensor, bias: tf.Variable) -> tf.Tensor:
    """On a CPU, TensorFlow would sum a bias's gradient over the rows in bfloat16, which loses most of it."""
    if x.dtype != tf.bfloat16:
        return tf.nn.bias_add(x, tf.cast(bias, x.dtype))

    def differentiable(x: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, object]:
        rows = list(range(len(x.shape) - 1))
        return tf.nn.bias_add(x, tf.cast(bias, x.dtype)), lambda g: (g, tf.reduce_sum(tf.cast(g, tf.float32), rows))

    return tf.custom_gradient(differentiable)(x, tf.convert_to_tensor(bias))


def _gpu_bias(x: tf.Tensor, context: Context) -> Any:
    """Returns our op for a bias and a ReLU on a GPU, if it takes this product. It has no gradient of a gradient."""
    op = not context.stock_ops and x.dtype == tf.float32 and len(x.shape) == 2 and kernels.gpu_op("bias")
    return op if op and not may_be_differentiated_twice([x]) else None


def _fits_kernels(layer: Dense, parts: Sequence[tf.Tensor], context: Context) -> bool:
    if layer.width == 1:  # which they compute in float32 under any precision
        context = dataclasses.replace(context, dtype=tf.float32)
    elif min(layer.kernel.shape) < _NARROWEST_ALONE:
        return False
    rounds_rightly = layer.mixed or context.dtype == tf.float32
    return rounds_rightly and all(can_stack(part, layer.kernel, context) for part in parts)


def _linear(layer: Dense) -> Linear:
    return Linear(layer.kernel, layer.bias, "relu" if layer.relu else "none")


def _is_built_dense(block: Block) -> TypeGuard[Dense]:
    """A subclass may compute anything."""
    return type(block) is Dense and hasattr(block, "kernel")


def projects(block: Block, parts: Sequence[tf.Tensor], context: Context) -> TypeGuard[Dense]:
    """Returns whether `project` gives what the block would for these matrices side by side."""
    matrices = all(len(part.shape) == 2 for part in parts)
    return _is_built_dense(block) and block.width == 1 and matrices and _fits_kernels(block, parts, context)


def project(layer: Dense, parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns a layer's one output for the parts side by side, without joining them."""
    result = kernels.ops().recsys_project(parts, layer.kernel, tf.zeros([1]) if layer.bias is None else layer.bias)
    return tf.nn.relu(result) if layer.relu else result


def stackable(x: tf.Tensor, layers: Sequence[Block], context: Context) -> list[Linear]:
    """Returns the layers as those of a stack, or none if they must go one by one, as in the call that builds them."""
    found = [_linear(layer) for layer in layers if _is_built_dense(layer) and layer.mixed]
    fits = found and len(found) == len(layers) and len(x.shape) == 2 and can_stack(x, found[0].kernel, context)
    return found if fits else []


def in_a_row(x: tf.Tensor, layers: Sequence[Dense], context: Context) -> tf.Tensor:
    """Takes x through the layers, in one op where our kernels can."""
    if linears := stackable(x, layers, context):
        return Stack(linears, context)(x)
    for layer in layers:
        x = layer(x, context=context)
    return x


class MLP(Block):
    """For each width: a linear layer, batch norm if asked for (and then no bias), a ReLU, and dropout."""

    mixed = True

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, batch_norm: bool = False) -> None:
        self.layers: list[Block] = [Dense(width, bias=not batch_norm, relu=not batch_norm) for width in widths]
        self.dropouts = [Dropout(dropout) for _ in widths]
        self.norms = [NormReluDropout(one) for one in self.dropouts if batch_norm]

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        layers = stackable(x, self.layers, context)
        # A user may have replaced any part, so the kernels take only what is as `__init__` makes it.
        if layers and self.norms and all(type(one) is NormReluDropout and one.variables() for one in self.norms):
            return through_norms(x, [Stack([layer], context) for layer in layers], self.norms, context)
        plain = not self.norms and all(type(one) is Dropout for one in self.dropouts)
        if layers and plain and all(layer.activation == "relu" for layer in layers):
            dropping = [layer._replace(dropout=own) for layer, own in zip(layers, self.dropouts, strict=True)]
            return Stack(dropping, context)(x)
        for layer, after in zip(self.layers, self.norms or self.dropouts, strict=True):
            x = after(layer(x, context=context), context=context)
        return x

    def _rounds_by_itself(self, context: Context) -> bool:
        return type(self).call is MLP.call and stacks_in(context)
