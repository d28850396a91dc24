"""`embedding=sok` with static tables in a GPU's memory. kernels/cuda/tables.h explains the calls."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recsys.config.optimizer import OptimizerSettings
from recsys.embedding.backend import Backend, TableRows
from recsys.embedding.fused import describe_tables, optional
from recsys.embedding.spec import Layout, TableSpec
from recsys.runtime import kernels


class GpuGradients(NamedTuple):
    """The vectors' gradients with the sorted ids and their partial sums, or else totals by row and two empty lists."""

    gradients: tf.Tensor
    sorted: list[tf.Tensor]
    partials: list[tf.Tensor]


class GpuBackend(Backend):
    """A training lookup does not wait for the GPU, so a bad id fails a later lookup or `read`."""

    def __init__(self, layout: Layout, optimizer: OptimizerSettings, seed: int, l2: float = 0.0) -> None:
        assert not layout.jagged
        super().__init__(layout, optimizer, l2)
        self._ops = kernels.ops()
        self._index = {name: index for index, name in enumerate(layout.tables)}
        self._handle = self._ops.recsys_device_create_tables(**describe_tables(self, seed))
        self._total_size = sum(self._held(one) * (one.width + 1) for one in layout.tables.values() if one.trainable)

    def lookup(
        self,
        ids: tf.Tensor,
        step: tf.Tensor,
        training: bool,
        weights: tf.Tensor | None = None,
        *,
        values: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        wide = tf.cast(ids, tf.int64)
        vectors, route = self._ops.recsys_device_lookup(self._handle, wide, optional(weights), wait=not training)
        vectors.set_shape([ids.shape[0], sum(self.layout.widths)])
        return vectors, route

    def reduce(self, route: tf.Tensor, gradients: tf.Tensor) -> GpuGradients:
        in_order, partials = self._ops.recsys_device_reduce(self._handle, route, gradients)
        return GpuGradients(gradients, [in_order], [partials])

    def totals(self, row_gradients: GpuGradients) -> tf.Tensor:
        """A gradient and a mark for every row, in one vector. Those of several batches can be added."""
        totals = self._ops.recsys_device_total(self._handle, *row_gradients)
        totals.set_shape([self._total_size])
        return totals

    def from_totals(self, totals: tf.Tensor) -> GpuGradients:
        return GpuGradients(totals, [], [])

    def squared_norm(self, row_gradients: GpuGradients) -> tf.Tensor:
        return self._ops.recsys_device_squared_norm(self._handle, *row_gradients)

    def apply(
        self, row_gradients: GpuGradients, step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None
    ) -> None:
        self._ops.recsys_device_update(self._handle, step, rate, 1.0 if scale is None else scale, *row_gradients)

    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        keys = self.layout.parts[table.name].keys(table.rows or 0)[first : first + count]
        start = min(first, self._held(table))
        weights, slots = self._ops.recsys_device_read_rows(
            self._handle, self._index[table.name], start, len(keys), state
        )
        return TableRows(np.arange(keys.start, keys.stop, keys.step), weights.numpy(), slots.numpy() if state else None)

    def write(self, table: str, rows: TableRows) -> None:
        keys, weights, state = rows
        if (outside := keys[(keys < 0) | (keys >= (self.spec(table).rows or 0))]).size:
            raise tf.errors.InvalidArgumentError(None, None, f"key {outside[0]} is outside table {table}")
        if (np.diff(keys) <= 0).any():  # threads would race for a key that is given twice, where the last should win
            last = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
            keys, weights, state = keys[last], weights[last], None if state is None else state[last]
        self._ops.recsys_device_write_rows(self._handle, self._index[table], keys, weights, optional(state))

    def _held(self, table: TableSpec) -> int:
        return len(self.layout.parts[table.name].keys(table.rows or 0))
