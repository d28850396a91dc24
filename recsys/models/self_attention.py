"""AutoInt's self-attention among the features of a row."""

import math
from typing import Literal

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.norm import LayerNorm
from recsys.models.stack import Linear, Stack, can_stack
from recsys.runtime import kernels

MAX_FIELDS = 512
Relu = Literal["result", "projections"]


class SelfAttention(Block):
    """layer norm(dropout(softmax(QKᵀ / √d))·V + R), in heads of width d: [rows, fields·n] to [rows, fields·width].

    With `relu="projections"`, each of Q, K, V and R is a layer with a bias and a ReLU over each field's vector x. With
    `relu="result"` they are linear in x, R is x itself if that has the width, and a ReLU follows the norm.

    The first is as in the authors' code, and the second as in BARS. It takes at most 512 fields.
    """

    def __init__(self, fields: int, width: int, heads: int, dropout: float = 0.0, relu: Relu = "result") -> None:
        if fields > MAX_FIELDS:
            raise RecsysError(f"self-attention takes up to {MAX_FIELDS} features and numbers, got {fields:,}")
        if width % heads:
            raise RecsysError(f"{heads} heads cannot share the attention's width of {width} evenly")
        self._fields, self._width, self._heads, self._ends_in_relu = fields, width, heads, relu == "result"
        self.dropout, self.norm = Dropout(dropout), LayerNorm()

    def build(self, *widths: int) -> None:
        own, width = widths[0] // self._fields, self._width
        sizes = {"qkv": 3 * width} | ({} if own == width and self._ends_in_relu else {"residual": width})
        std = math.sqrt(2 / (own + width))
        self.kernels = {name: self.random_weight(name, [own, size], std) for name, size in sizes.items()}
        self.biases = {name: tf.Variable(tf.zeros([size])) for name, size in sizes.items() if not self._ends_in_relu}

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        x = tf.reshape(x, [-1, x.shape[1] // self._fields])
        projected, residual = self._project("qkv", x, context), self._project("residual", x, context)
        # The stock ops of the first call build the norm.
        is_fused = self.norm.variables() and not context.stock_ops and kernels.fused_op("self_attention")
        result = (self._fused if is_fused else self._stock)(projected, residual, context)
        return tf.reshape(result, [-1, self._fields * self._width])

    def _project(self, name: str, x: tf.Tensor, context: Context) -> tf.Tensor:
        if name not in self.kernels:
            return x
        kernel, bias = self.kernels[name], self.biases.get(name)
        if can_stack(x, kernel, context):
            return Stack([Linear(kernel, bias, "none" if bias is None else "relu")], context)(x)
        return x @ kernel if bias is None else tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))

    def _stock(self, projected: tf.Tensor, residual: tf.Tensor, context: Context) -> tf.Tensor:
        fields, heads, head = self._fields, self._heads, self._width // self._heads
        queries, keys, values = tf.unstack(
            tf.transpose(tf.reshape(projected, [-1, fields, 3, heads, head]), [2, 0, 3, 1, 4])
        )
        weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) / math.sqrt(head))
        weights = self.dropout(tf.reshape(weights, [-1, heads * fields**2]), context=context)
        mixed = tf.transpose(tf.matmul(tf.reshape(weights, [-1, heads, fields, fields]), values), [0, 2, 1, 3])
        normed = self.norm(tf.reshape(mixed, [-1, self._width]) + residual, context=context)
        return tf.nn.relu(normed) if self._ends_in_relu else normed

    def _fused(self, projected: tf.Tensor, residual: tf.Tensor, context: Context) -> tf.Tensor:
        """kernels/cpu/self_attention.h has the formulas."""
        rate = self.dropout.rate * context.training
        inputs = projected, residual, self.norm.scale, self.norm.shift, context.step
        dropping = self.dropout.key, context.first_row, rate, 1 / (1 - rate)
        return kernels.ops().recsys_self_attention(*inputs, self._fields, self._heads, *dropping, self._ends_in_relu)
