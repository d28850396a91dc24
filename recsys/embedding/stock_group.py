"""Tables of one width, stacked in one `tf.Variable`, so that a step needs a few large ops and not many small ones.

Row 0 stays zero and stands for padding. Only `tf.gather` and scatter ops touch the variables: after those, any other
read would copy a whole table.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.embedding.initial_values import initial_values
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout, Lookup, TableSpec

_CHUNK_VALUES = 1 << 18


class GroupRoute(NamedTuple):
    rows: tf.Tensor  # distinct, and the first is the padding row
    places: tf.Tensor  # of each id in `rows`
    bags: tf.Tensor | None  # of each id; None where every id is its own bag
    factors: tf.Tensor | None  # of each id; None for ones


class StockGroup:
    def __init__(self, tables: Sequence[TableSpec], layout: Layout, rule: Rule, seed: int) -> None:
        self.width, self.trainable = tables[0].width, tables[0].trainable
        starts = list(itertools.accumulate((table.rows or 0 for table in tables), initial=1))
        self.first_rows = {table.name: start for table, start in zip(tables, starts, strict=False)}
        self.weights = tf.Variable(tf.zeros([starts[-1], self.width]), trainable=False)
        self.state = [
            tf.Variable(tf.fill([starts[-1], rule.slot_width(self.width)], value), trainable=False)
            for value in (rule.first_state if self.trainable else [])
        ]
        for table in tables:
            rows, count = table.rows or 0, max(1, _CHUNK_VALUES // self.width)
            for first in range(0, rows, count):
                keys = np.arange(first, min(first + count, rows))
                self.assign(self.weights, table.name, keys, initial_values(seed, table, keys))
        self.lookups = [i for i, lookup in enumerate(layout.lookups) if lookup.table in self.first_rows]
        self._plan([layout.lookups[i] for i in self.lookups], layout)

    def _plan(self, lookups: list[Lookup], layout: Layout) -> None:
        """Describes each column that the group reads. A column that feeds two tables is read twice."""
        lengths = [layout.bag_lengths[lookup.feature] for lookup in lookups]
        self._lookup_of = np.repeat(np.arange(len(lookups)), lengths)
        place_in_bag = np.array([j for length in lengths for j in range(length)], np.int64)

        def per_column(values: Sequence[int | bool]) -> NDArray[np.int64]:
            return np.array(values, np.int64)[self._lookup_of]

        self._lookups = lookups
        self._columns = per_column([layout.first_columns[lookup.feature] for lookup in lookups]) + place_in_bag
        self._reads_all = np.array_equal(self._columns, np.arange(layout.columns))
        self._offsets = per_column([self.first_rows[lookup.table] for lookup in lookups])
        self._sizes = per_column([layout.tables[lookup.table].rows or 0 for lookup in lookups])
        self._averaged = per_column([lookup.pooling == "mean" for lookup in lookups]).astype(bool)
        starts_bag = per_column([lookup.pooling == "none" for lookup in lookups]).astype(bool) | (place_in_bag == 0)
        self._bag_of = np.cumsum(starts_bag, dtype=np.int32) - 1
        self._bags = int(starts_bag.sum())

    def assign(self, variable: tf.Variable, table: str, keys: NDArray[np.int64], values: NDArray[np.float32]) -> None:
        tf.raw_ops.ResourceScatterUpdate(
            resource=variable.handle, indices=keys + self.first_rows[table], updates=values
        )

    def lookup(self, ids: tf.Tensor, weights: tf.Tensor | None) -> tuple[tf.Tensor, GroupRoute]:
        """The vectors of the group's lookups, side by side."""
        ids = tf.cast(self._select(ids), tf.int64)
        count = tf.shape(ids)[0]
        with tf.control_dependencies([self._check(ids)]):
            flat = tf.reshape(tf.where(ids < 0, tf.constant(0, tf.int64), ids + self._offsets), [-1])
        rows, places = tf.unique(tf.pad(flat, [[1, 0]]))
        pooled = self._bags < len(self._columns)
        bags = tf.reshape(tf.range(count)[:, None] * self._bags + self._bag_of, [-1]) if pooled else None
        route = GroupRoute(rows, places[1:], bags, self._factors(ids, weights, pooled))
        if bags is not None and route.factors is None:
            vectors = tf.sparse.segment_sum(tf.gather(self.weights, rows), route.places, bags)
        else:
            vectors = tf.gather(self.weights, flat)
            vectors = vectors if route.factors is None else vectors * route.factors
            vectors = vectors if bags is None else tf.math.segment_sum(vectors, bags)
        return tf.reshape(vectors, [count, self._bags * self.width]), route

    def reduce(self, route: GroupRoute, gradients: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The touched rows, and the sum of each one's gradients."""
        gradients, count = tf.reshape(gradients, [-1, self.width]), tf.size(route.rows)
        if route.bags is not None and route.factors is None:
            sums = tf.raw_ops.SparseSegmentSumGrad(
                grad=gradients, indices=route.places, segment_ids=route.bags, output_dim0=count
            )
        else:
            gradients = gradients if route.bags is None else tf.gather(gradients, route.bags)
            gradients = gradients if route.factors is None else gradients * route.factors
            sums = tf.math.unsorted_segment_sum(gradients, route.places, count)
        return route.rows[1:], sums[1:]

    def _select(self, matrix: tf.Tensor) -> tf.Tensor:
        return matrix if self._reads_all else tf.gather(matrix, self._columns, axis=1)

    def _factors(self, ids: tf.Tensor, weights: tf.Tensor | None, pooled: bool) -> tf.Tensor | None:
        if weights is None and not (pooled and self._averaged.any()):
            return None
        factors = tf.where(ids < 0, 0.0, 1.0 if weights is None else self._select(weights))
        if self._averaged.any():
            totals = tf.transpose(tf.math.segment_sum(tf.transpose(factors), self._bag_of))
            factors = tf.math.divide_no_nan(
                factors, tf.where(self._averaged, tf.gather(totals, self._bag_of, axis=1), 1)
            )
        return tf.reshape(factors, [-1, 1])

    def _check(self, ids: tf.Tensor) -> tf.Operation:
        """An id past its table would otherwise read the next table's rows."""
        lowest, highest = tf.reduce_min(ids, axis=0), tf.reduce_max(ids, axis=0)
        outside = (lowest < -1) | (highest >= self._sizes)
        column = tf.argmax(outside)
        lookup = tf.gather(self._lookup_of, column)
        message = tf.strings.join(
            [
                tf.gather([f"feature {one.feature}: id " for one in self._lookups], lookup),
                tf.as_string(tf.gather(tf.where(lowest < -1, lowest, highest), column)),
                tf.gather([f" is outside table {one.table}, which takes 0 to " for one in self._lookups], lookup),
                tf.as_string(tf.gather(self._sizes - 1, column)),
            ]
        )
        return tf.raw_ops.Assert(condition=~tf.reduce_any(outside), data=[message])
