"""Fully connected layers."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.norm import NormReluDropout, through_norms
from recsys.models.stack import Linear, Stack, can_stack
from recsys.runtime import kernels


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
        if len(x.shape) > 2 and x.shape[-1] and x.dtype == tf.float32 and can_stack(context):
            result = self.call(tf.reshape(x, [-1, x.shape[-1]]), context=context)
            shape = tf.concat([tf.shape(x)[:-1], [self.width]], axis=0)
            return tf.ensure_shape(tf.reshape(result, shape), [*x.shape[:-1], self.width])
        if self.projects([x], context):
            return self.project([x])
        if self.mixed and x.dtype == tf.float32 and x.shape[-1] and can_stack(context):
            return Stack([self.linear()], context)(x)
        x = tf.matmul(x, tf.cast(self.kernel, x.dtype))
        x = x if self.bias is None else tf.nn.bias_add(x, tf.cast(self.bias, x.dtype))
        return tf.nn.relu(x) if self.relu else x

    def projects(self, parts: Sequence[tf.Tensor], context: Context) -> bool:
        """Returns whether `project` can take these."""
        plain = all(part.dtype == tf.float32 and len(part.shape) == 2 for part in parts)
        return self.width == 1 and plain and not context.stock_ops and bool(kernels.fused_op("project"))

    def project(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """Returns its one output for the parts side by side, without joining them."""
        result = kernels.ops().recsys_project(parts, self.kernel, tf.zeros([1]) if self.bias is None else self.bias)
        return tf.nn.relu(result) if self.relu else result

    def linear(self) -> Linear:
        """Returns it as a layer of a stack."""
        return Linear(self.kernel, self.bias, "relu" if self.relu else "none")

    def _rounds_by_itself(self, context: Context) -> bool:
        return can_stack(context)


def stackable(x: tf.Tensor, layers: Sequence[Block], context: Context) -> list[Linear]:
    """Returns the layers as those of a stack, or none if they must go one by one, as in the call that builds them."""
    built = [layer for layer in layers if type(layer) is Dense and layer.variables() and layer.mixed]
    fits = len(built) == len(layers) and x.dtype == tf.float32 and len(x.shape) == 2 and x.shape[1]
    return [layer.linear() for layer in built] if fits and can_stack(context) else []


class MLP(Block):
    """For each width: a linear layer, batch norm if asked for (and then no bias), a ReLU, and dropout."""

    mixed = True

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, batch_norm: bool = False) -> None:
        self.layers: list[Block] = [Dense(width, bias=not batch_norm, relu=not batch_norm) for width in widths]
        self.dropouts = [Dropout(dropout) for _ in widths]
        self.norms = [NormReluDropout(one) for one in self.dropouts if batch_norm]

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if not (layers := stackable(x, self.layers, context)):
            for layer, after in zip(self.layers, self.norms or self.dropouts, strict=True):
                x = after(layer(x, context=context), context=context)
            return x
        if not self.norms:
            return Stack([one._replace(dropout=own) for one, own in zip(layers, self.dropouts, strict=True)], context)(
                x
            )
        return through_norms(x, [Stack([layer], context) for layer in layers], self.norms, context)

    def _rounds_by_itself(self, context: Context) -> bool:
        return can_stack(context)
