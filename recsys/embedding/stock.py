"""`embedding=tf`: static float32 tables in stock TensorFlow ops. Only true Adam does work that grows with a table."""

import collections
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recsys.config.optimizer import OptimizerSettings
from recsys.embedding import stock_updates
from recsys.embedding.backend import Backend, TableRows
from recsys.embedding.spec import Layout, TableSpec
from recsys.embedding.stock_group import GroupRoute, StockGroup
from recsys.errors import RecsysError


class _GroupGradients(NamedTuple):
    group: StockGroup
    rows: tf.Tensor | None  # None: every row
    values: tf.Tensor


class StockBackend(Backend):
    def __init__(self, layout: Layout, optimizer: OptimizerSettings, seed: int, l2: float = 0.0) -> None:
        alike = collections.defaultdict(list)
        for table in layout.tables.values():
            if table.hash or table.dtype != "float32":
                raise RecsysError(f"table {table.name}: hash tables and bfloat16 need the sok backend, not tf")
            alike[table.width, table.trainable].append(table)
        super().__init__(layout, optimizer, l2)
        self._groups = [StockGroup(tables, layout, self.rule, seed) for tables in alike.values()]
        self._group_of = {name: group for group in self._groups for name in group.first_rows}
        self._read_groups = [group for group in self._groups if group.lookups]

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, weights: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, list[GroupRoute]]:
        ids = tf.ensure_shape(ids, [None, self.layout.columns])
        parts, routes = zip(*(group.lookup(ids, weights) for group in self._read_groups), strict=True)
        vectors = parts[0]
        if len(parts) > 1:
            pieces: dict[int, tf.Tensor] = {}
            for group, part in zip(self._read_groups, parts, strict=True):
                widths = [self.layout.widths[i] for i in group.lookups]
                pieces.update(zip(group.lookups, tf.split(part, widths, axis=1), strict=True))
            vectors = tf.concat([pieces[i] for i in sorted(pieces)], axis=1)
        vectors.set_shape([ids.shape[0], sum(self.layout.widths)])
        return vectors, list(routes)

    def reduce(self, route: list[GroupRoute], gradients: tf.Tensor) -> list[_GroupGradients]:
        parts = [gradients]
        if len(route) > 1:
            pieces = tf.split(gradients, self.layout.widths, axis=1)
            parts = [tf.concat([pieces[i] for i in group.lookups], axis=1) for group in self._read_groups]
        touched = {
            group: _GroupGradients(group, *group.reduce(group_route, part))
            for group, group_route, part in zip(self._read_groups, route, parts, strict=True)
            if group.trainable
        }
        if not self.every_row:
            return list(touched.values())
        return [self._whole(group, touched.get(group)) for group in self._groups if group.trainable]

    def _whole(self, group: StockGroup, touched: _GroupGradients | None) -> _GroupGradients:
        values = self.l2 * group.weights if self.l2 else tf.zeros(group.weights.shape)
        if touched is not None:
            values = tf.tensor_scatter_nd_add(values, tf.expand_dims(touched.rows, 1), touched.values)
        return _GroupGradients(group, None, values)

    def squared_norm(self, row_gradients: list[_GroupGradients]) -> tf.Tensor:
        by_row = (tf.reduce_sum(tf.square(part.values), axis=1) for part in row_gradients)
        return sum((tf.reduce_sum(tf.cast(sums, tf.float64)) for sums in by_row), tf.constant(0, tf.float64))

    def apply(
        self, row_gradients: list[_GroupGradients], step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None
    ) -> None:
        for group, rows, values in row_gradients:
            values = values if scale is None else values * scale
            if rows is None:
                stock_updates.update_all(self.rule, group.weights, group.state, values, step, rate)
            else:
                stock_updates.update_rows(self.rule, group.weights, group.state, rows, values, step, rate)

    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        group = self._group_of[table.name]
        keys = np.arange(first, min(first + count, table.rows or 0))
        rows = keys + group.first_rows[table.name]
        weights = tf.gather(group.weights, rows).numpy()
        if not state:
            return TableRows(keys, weights)
        return TableRows(keys, weights, np.hstack([weights[:, :0], *(tf.gather(slot, rows) for slot in group.state)]))

    def write(self, table: str, rows: TableRows) -> None:
        spec, group, keys = self.spec(table), self._group_of[table], rows.keys
        if (outside := keys[(keys < 0) | (keys >= (spec.rows or 0))]).size:
            raise tf.errors.InvalidArgumentError(None, None, f"key {outside[0]} is outside table {table}")
        group.assign(group.weights, table, keys, rows.weights)
        width = self.rule.slot_width(spec.width)
        for i, (slot, first) in enumerate(zip(group.state, self.rule.first_state, strict=False)):
            fresh = np.full((len(keys), width), first, np.float32)
            group.assign(slot, table, keys, fresh if rows.state is None else rows.state[:, i * width : (i + 1) * width])
