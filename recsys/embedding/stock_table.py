"""One table in a `tf.Variable`, with all the lookups that read it.

Key k is row k // parts + 1. Row 0 stays zero, so padding and the keys of other parts need no mask. Only `tf.gather` and
scatter ops touch the variables: after those, any other read would copy the whole table.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.embedding.initial_values import initial_values
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout, TableSpec

_CHUNK_VALUES = 1 << 18


class TableRoute(NamedTuple):
    rows: tf.Tensor  # distinct, and the first is the padding row
    places: tf.Tensor  # of each id in `rows`
    bags: tf.Tensor | None  # of each id; None where every id is its own bag
    factors: tf.Tensor | None  # of each id; None for ones


class Bags(NamedTuple):
    """A jagged feature's ids, bag after bag."""

    ids: tf.Tensor
    bags: tf.Tensor  # of each id
    lengths: tf.Tensor  # of each bag


def bags_in(values: tf.Tensor, spans: tf.Tensor) -> Bags:
    """`spans` holds pairs of offsets into the values."""
    starts, stops = tf.unstack(tf.reshape(tf.cast(spans, tf.int32), [-1, 2]), axis=1)
    places = tf.ragged.range(starts, stops, row_splits_dtype=tf.int32)
    return Bags(tf.cast(tf.gather(values, places.values), tf.int64), places.value_rowids(), stops - starts)


class StockTable:
    def __init__(self, spec: TableSpec, layout: Layout, rule: Rule, seed: int) -> None:
        self.spec, self._part = spec, layout.parts[spec.name]
        self.size = len(self._part.keys(spec.rows or 0))
        self.weights = tf.Variable(tf.zeros([self.size + 1, spec.width]), trainable=False)
        self.state = [
            tf.Variable(tf.fill([self.size + 1, rule.slot_width(spec.width)], value), trainable=False)
            for value in (rule.first_state if spec.trainable else [])
        ]
        count = max(1, _CHUNK_VALUES // spec.width)
        for first in range(0, self.size, count):
            keys = self.keys(first, count)
            self.assign(self.weights, keys, initial_values(seed, spec, keys))

        self.lookups = sorted(layout.lookups_of([spec.name]), key=lambda i: layout.lookups[i].feature in layout.jagged)
        every = [layout.lookups[i] for i in self.lookups]
        own = [lookup for lookup in every if lookup.feature not in layout.jagged]
        self._jagged = [(lookup, layout.vectors(lookup)) for lookup in every[len(own) :]]
        self._features = [lookup.feature for lookup in own]
        self._bag_of, self._averaged = layout.bags_of(own)  # a feature that it reads twice has its columns twice
        self._bags = len(set(self._bag_of))

    def keys(self, first: int, count: int) -> NDArray[np.int64]:
        """Up to `count` of those held, from place `first` on."""
        return self._part.index + self._part.count * np.arange(first, min(first + count, self.size))

    def rows_of(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        return keys // self._part.count + 1

    def assign(self, variable: tf.Variable, keys: NDArray[np.int64], values: NDArray[np.float32]) -> None:
        if self._part.count > 1:
            held = keys % self._part.count == self._part.index
            keys, values = keys[held], values[held]
        tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=self.rows_of(keys), updates=values)

    def lookup(
        self, rows: dict[str, tf.Tensor], weights: dict[str, tf.Tensor] | None, jagged: dict[str, Bags]
    ) -> tuple[tf.Tensor, TableRoute]:
        """The vectors of the table's lookups side by side, from each feature's keys plus one, and weights."""
        if self._jagged:
            return self._lookup_jagged(rows, jagged)
        matrix = self._select(rows)
        flat, count = self._own_rows(tf.reshape(matrix, [-1])), tf.shape(matrix)[0]
        distinct, places = tf.unique(tf.concat([[0], flat], axis=0))
        pooled = self._bags < len(self._bag_of)
        bags = tf.reshape(tf.range(count)[:, None] * self._bags + self._bag_of, [-1]) if pooled else None
        route = TableRoute(distinct, places[1:], bags, self._factors(matrix, weights, pooled))
        if bags is not None and route.factors is None:
            vectors = tf.sparse.segment_sum(tf.gather(self.weights, distinct), route.places, bags)
        else:
            vectors = tf.gather(self.weights, flat)
            vectors = vectors if route.factors is None else vectors * route.factors
            vectors = vectors if bags is None else tf.math.segment_sum(vectors, bags)
        return tf.reshape(vectors, [count, self._bags * self.spec.width]), route

    def _lookup_jagged(self, rows: dict[str, tf.Tensor], jagged: dict[str, Bags]) -> tuple[tf.Tensor, TableRoute]:
        """Bags are numbered through the padded lookups together, and then through each jagged one."""
        count, parts, sizes = tf.shape(next(iter(rows.values())))[0], [], [self._bags] * bool(self._features)
        if self._features:
            matrix = self._select(rows)
            factors = self._factors(matrix, None, True)
            ids, bags = tf.reshape(matrix, [-1]), tf.reshape(tf.range(count)[:, None] * self._bags + self._bag_of, [-1])
            parts.append((ids, bags, tf.ones_like(ids, tf.float32) if factors is None else factors[:, 0]))
        for lookup, size in self._jagged:
            own = jagged[lookup.feature]
            lengths = tf.gather(own.lengths, own.bags) if lookup.pooling == "mean" else tf.ones_like(own.bags)
            parts.append((own.ids, own.bags + count * sum(sizes), 1 / tf.cast(lengths, tf.float32)))
            sizes.append(size)
        flat, bags, factors = (tf.concat(part, axis=0) for part in zip(*parts, strict=True))
        distinct, places = tf.unique(tf.concat([[0], self._own_rows(flat)], axis=0))
        vectors, total = tf.gather(self.weights, distinct), count * sum(sizes)
        if self._averaged.any() or any(lookup.pooling == "mean" for lookup, _ in self._jagged):
            route = TableRoute(distinct, places[1:], bags, factors[:, None])
            vectors = tf.math.unsorted_segment_sum(tf.gather(vectors, route.places) * route.factors, bags, total)
        else:
            route = TableRoute(distinct, places[1:], bags, None)
            vectors = tf.sparse.segment_sum(vectors, route.places, bags, num_segments=total)
        pieces = zip(tf.split(vectors, [count * size for size in sizes]), sizes, strict=True)
        return tf.concat([tf.reshape(piece, [count, size * self.spec.width]) for piece, size in pieces], axis=1), route

    def _own_rows(self, keys: tf.Tensor) -> tf.Tensor:
        """Returns the rows of keys that are given plus one, and row 0 for padding and other parts' keys."""
        if self._part.count == 1:
            return keys
        return tf.where((keys - 1) % self._part.count == self._part.index, (keys - 1) // self._part.count + 1, 0)

    def reduce(self, route: TableRoute, by_lookup: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """The touched rows, and the sum of each one's gradients."""
        padded = len(self._features)
        parts = [tf.concat(by_lookup[:padded], axis=1), *by_lookup[padded:]] if padded else by_lookup
        gradients = tf.concat([tf.reshape(part, [-1, self.spec.width]) for part in parts], axis=0)
        count = tf.size(route.rows)
        if route.bags is not None and route.factors is None:
            sums = tf.raw_ops.SparseSegmentSumGrad(
                grad=gradients, indices=route.places, segment_ids=route.bags, output_dim0=count
            )
        else:
            gradients = gradients if route.bags is None else tf.gather(gradients, route.bags)
            gradients = gradients if route.factors is None else gradients * route.factors
            sums = tf.math.unsorted_segment_sum(gradients, route.places, count)
        return route.rows[1:], sums[1:]

    def _select(self, by_feature: dict[str, tf.Tensor]) -> tf.Tensor:
        return tf.concat([by_feature[feature] for feature in self._features], axis=1)

    def _factors(self, rows: tf.Tensor, weights: dict[str, tf.Tensor] | None, pooled: bool) -> tf.Tensor | None:
        if weights is None and not (pooled and self._averaged.any()):
            return None
        factors = tf.where(rows == 0, 0.0, 1.0 if weights is None else self._select(weights))
        if self._averaged.any():
            totals = tf.transpose(tf.gather(tf.math.segment_sum(tf.transpose(factors), self._bag_of), self._bag_of))
            factors = tf.math.divide_no_nan(factors, tf.where(self._averaged, totals, 1))
        return tf.reshape(factors, [-1, 1])
