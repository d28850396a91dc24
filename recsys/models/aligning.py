"""What stands between some lookups' vectors and a model that expects one vector of one width for each feature."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import tensorflow as tf

from recsys.models.block import Block, Context
from recsys.models.layers import Dense


class LookedUp(NamedTuple):
    feature: str
    vectors: int
    width: int
    pooling: Literal["sum", "mean"] | None = None  # of the events of a history of bags


class Align(Block):
    """Pools the events of each history of bags, and projects each vector to `width` if it has another.

    It reads the lookups' vectors, and then the mask of each history that is averaged.
    """

    def __init__(self, parts: Sequence[LookedUp], width: int | None) -> None:
        self._looked_up = parts
        self.projections = {one.feature: Dense(width, bias=False) for one in parts if width and one.width != width}

    def call(self, x: tf.Tensor, *masks: tf.Tensor, context: Context) -> tf.Tensor:
        pieces, mask = tf.split(x, [one.vectors * one.width for one in self._looked_up], axis=1), iter(masks)
        for i, one in enumerate(self._looked_up):
            if one.pooling:
                pieces[i] = tf.reduce_sum(tf.reshape(pieces[i], [-1, one.vectors, one.width]), axis=1)
            if one.pooling == "mean":
                pieces[i] /= tf.maximum(tf.reduce_sum(next(mask), axis=1, keepdims=True), 1)
            if projection := self.projections.get(one.feature):
                projected = projection(tf.reshape(pieces[i], [-1, one.width]), context=context)
                pieces[i] = tf.reshape(projected, [-1, pieces[i].shape[1] // one.width * projection.width])
        return tf.concat(pieces, axis=1)
