"""`embedding=tf`: static float32 tables in stock TensorFlow ops. Only true Adam does work that grows with a table.

Each table has ops of its own. Most stock sparse ops use one thread, and this way they run side by side.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recsys.config.optimizer import OptimizerSettings
from recsys.embedding import stock_updates
from recsys.embedding.backend import Backend, TableRows
from recsys.embedding.id_check import check_ids
from recsys.embedding.spec import Layout, TableSpec
from recsys.embedding.stock_table import StockTable, TableRoute, bags_in
from recsys.errors import RecsysError
from recsys.runtime import kernels, placement


class _TableGradients(NamedTuple):
    table: StockTable
    rows: tf.Tensor | None  # None: every row
    values: tf.Tensor


class _Route(NamedTuple):
    tables: dict[str, TableRoute]
    origin: tf.Tensor  # which backend looked it up
    samples: tf.Tensor


class StockBackend(Backend):
    def __init__(self, layout: Layout, optimizer: OptimizerSettings, seed: int, l2: float = 0.0) -> None:
        for spec in layout.tables.values():
            if spec.hash or spec.dtype != "float32":
                raise RecsysError(f"table {spec.name}: hash tables and bfloat16 need the sok backend, not tf")
        super().__init__(layout, optimizer, l2)
        self._tables = {name: StockTable(spec, layout, self.rule, seed) for name, spec in layout.tables.items()}

    def lookup(
        self,
        ids: tf.Tensor,
        step: tf.Tensor,
        training: bool,
        weights: tf.Tensor | None = None,
        *,
        values: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, _Route]:
        ids = tf.cast(tf.ensure_shape(ids, [None, self.layout.columns]), tf.int64)
        spans = self._by_feature(ids) if self.layout.jagged else {}
        bags = {name: bags_in(values, spans[name]) for name in self.layout.jagged}
        with tf.control_dependencies([check_ids(self.layout, ids, {name: own.ids for name, own in bags.items()})]):
            rows = self._by_feature(ids + 1)
            bags = {name: own._replace(ids=own.ids + 1) for name, own in bags.items()}
        feature_weights = None if weights is None else self._by_feature(weights)
        pieces: dict[int, tf.Tensor] = {}
        routes = {}
        for name, table in self._tables.items():
            if table.lookups:
                part, routes[name] = table.lookup(rows, feature_weights, bags)
                widths = [self.layout.widths[i] for i in table.lookups]
                pieces.update(zip(table.lookups, tf.split(part, widths, axis=1), strict=True))
        vectors = tf.concat([pieces[i] for i in sorted(pieces)], axis=1)
        vectors.set_shape([ids.shape[0], sum(self.layout.widths)])
        return vectors, _Route(routes, tf.constant(id(self), tf.int64), tf.shape(ids)[0])

    def _by_feature(self, matrix: tf.Tensor) -> dict[str, tf.Tensor]:
        lengths = self.layout.bag_lengths
        return dict(zip(lengths, kernels.split_columns(matrix, list(lengths.values())), strict=True))

    def reduce(self, route: _Route, gradients: tf.Tensor) -> list[_TableGradients]:
        width = sum(self.layout.widths)
        found = tf.shape(gradients)
        with placement.current().on_host():
            fits = (tf.size(found) == 2) & tf.reduce_all(found[:2] == [route.samples, width])
            shape = tf.strings.format("gradients must have shape [{},{}]", [route.samples, width])
            own = tf.raw_ops.Assert(condition=route.origin == id(self), data=["the route comes from other tables"])
            checks = [own, tf.raw_ops.Assert(condition=fits, data=[shape])]
        with tf.control_dependencies(checks):
            pieces = tf.split(gradients, self.layout.widths, axis=1)
        reduced = []
        for name, table in self._tables.items():
            touched = None
            if table.spec.trainable and table.lookups:
                touched = table.reduce(route.tables[name], [pieces[i] for i in table.lookups])
            if table.spec.trainable and self.every_row:
                values = self.l2 * table.weights if self.l2 else tf.zeros(table.weights.shape)
                values = tf.tensor_scatter_nd_add(values, touched[0][:, None], touched[1]) if touched else values
                reduced.append(_TableGradients(table, None, values))
            elif touched:
                reduced.append(_TableGradients(table, *touched))
        return reduced

    def squared_norm(self, row_gradients: list[_TableGradients]) -> tf.Tensor:
        by_row = (tf.reduce_sum(tf.square(part.values), axis=1) for part in row_gradients)
        return sum((tf.reduce_sum(tf.cast(sums, tf.float64)) for sums in by_row), tf.constant(0, tf.float64))

    def apply(
        self, row_gradients: list[_TableGradients], step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None
    ) -> None:
        for table, rows, values in row_gradients:
            values = values if scale is None else values * scale
            if rows is None:
                stock_updates.update_all(self.rule, table.weights, table.state, values, step, rate)
            else:
                stock_updates.update_rows(self.rule, table.weights, table.state, rows, values, step, rate)

    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        stored = self._tables[table.name]
        keys = stored.keys(first, count)
        weights = tf.gather(stored.weights, stored.rows_of(keys)).numpy()
        if not state:
            return TableRows(keys, weights)
        slots = [tf.gather(slot, stored.rows_of(keys)) for slot in stored.state]
        return TableRows(keys, weights, np.hstack([weights[:, :0], *slots]))

    def write(self, table: str, rows: TableRows) -> None:
        stored, keys = self._tables[self.spec(table).name], rows.keys
        if (outside := keys[(keys < 0) | (keys >= (stored.spec.rows or 0))]).size:
            raise tf.errors.InvalidArgumentError(None, None, f"key {outside[0]} is outside table {table}")
        stored.assign(stored.weights, keys, rows.weights)
        width = self.rule.slot_width(stored.spec.width)
        for i, (slot, first) in enumerate(zip(stored.state, self.rule.first_state, strict=False)):
            fresh = np.full((len(keys), width), first, np.float32)
            stored.assign(slot, keys, fresh if rows.state is None else rows.state[:, i * width : (i + 1) * width])
