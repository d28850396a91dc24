"""Fully connected layers."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.norm import NormReluDropout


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
        x = tf.matmul(x, tf.cast(self.kernel, x.dtype))
        x = x if self.bias is None else tf.nn.bias_add(x, tf.cast(self.bias, x.dtype))
        return tf.nn.relu(x) if self.relu else x


class MLP(Block):
    """For each width: a linear layer, batch norm if asked for (and then no bias), a ReLU, and dropout."""

    mixed = True

    def __init__(self, widths: Sequence[int], dropout: float = 0.0, batch_norm: bool = False) -> None:
        self.layers: list[Block] = [Dense(width, bias=not batch_norm, relu=not batch_norm) for width in widths]
        self.dropouts = [Dropout(dropout) for _ in widths]
        self.norms = [NormReluDropout(one) for one in self.dropouts if batch_norm]

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        for layer, after in zip(self.layers, self.norms or self.dropouts, strict=True):
            x = after(layer(x, context=context), context=context)
        return x
