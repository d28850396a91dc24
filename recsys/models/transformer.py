"""The transformer with which BST reads a history, [rows, length, width]."""

import math

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.layers import Dense
from recsys.models.norm import LayerNorm


class LeakyRelu(Block):
    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        return tf.nn.leaky_relu(x, 0.01)


class _TransformerLayer(Block):
    """S = norm(x + dropout(attention(x))), and then norm(S + dropout(feed-forward(S))), of [rows, places, width]."""

    def __init__(self, heads: int, dropout: float) -> None:
        self._heads = heads
        self.norms, self.dropouts = [LayerNorm(), LayerNorm()], [Dropout(dropout), Dropout(dropout)]

    def build(self, *widths: int) -> None:
        self._head_width = -(-widths[0] // self._heads)
        self.projections = [Dense(self._heads * self._head_width, bias=False) for _ in range(3)]
        self.mix, self.expand, self.contract = Dense(widths[0], bias=False), Dense(4 * widths[0]), Dense(widths[0])

    def call(self, x: tf.Tensor, mask: tf.Tensor, *, context: Context) -> tf.Tensor:
        places, width = x.shape[1:]
        flat = tf.reshape(x, [-1, width])

        def added(number: int, old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
            kept = self.dropouts[number](tf.reshape(new, [-1, places * width]), context=context)
            return self.norms[number](old + tf.reshape(kept, [-1, width]), context=context)

        shape = [-1, places, self._heads, self._head_width]
        queries, keys, values = (
            tf.transpose(tf.reshape(layer(flat, context=context), shape), [0, 2, 1, 3]) for layer in self.projections
        )
        scores = tf.matmul(queries / math.sqrt(self._head_width), keys, transpose_b=True)
        heads = tf.matmul(tf.nn.softmax(scores - 1e9 * (1 - mask[:, None, None])), values)
        heads = tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), [-1, self._heads * self._head_width])
        flat = added(0, flat, self.mix(heads, context=context))
        inner = tf.nn.leaky_relu(self.expand(flat, context=context), 0.01)
        return tf.reshape(added(1, flat, self.contract(inner, context=context)), [-1, places, width])


class SequenceTransformer(Block):
    """Transformer layers over the events and then the candidate, each plus a learned vector for its place.

    It gives all places side by side, with zeros for those that hold no event.

    It reads a sequence, its mask and the candidate. BST's paper encodes an event's age, where this encodes its place.
    """

    def __init__(self, layers: int, heads: int, dropout: float = 0.0) -> None:
        self.layers = [_TransformerLayer(heads, dropout) for _ in range(layers)]

    def build(self, *widths: int) -> None:
        if widths[0] != widths[2]:
            raise RecsysError(f"{self.path}: the events have the width {widths[0]}, and the candidate {widths[2]}")
        self.places = self.random_weight("places", [widths[1] + 1, widths[0]], std=0.01)

    def call(self, history: tf.Tensor, mask: tf.Tensor, query: tf.Tensor, *, context: Context) -> tf.Tensor:
        x = tf.concat([history, query[:, None]], axis=1) + self.places
        mask = tf.concat([mask, tf.ones_like(mask[:, :1])], axis=1)
        for layer in self.layers:
            x = layer(x, mask, context=context)
        return tf.reshape(x * mask[:, :, None], [-1, x.shape[1] * x.shape[2]])
