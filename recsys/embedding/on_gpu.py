"""`embedding=sok` with the tables in a GPU's memory. kernels/cuda/tables.h explains the calls."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.optimizer import OptimizerSettings
from recsys.embedding.backend import TableRows
from recsys.embedding.fused import KernelBackend, optional
from recsys.embedding.spec import Layout, TableSpec

_CHUNK_ENTRIES = 1 << 18


class GpuGradients(NamedTuple):
    """The vectors' gradients with the sorted ids and their partial sums, or else totals by row and two empty lists."""

    gradients: tf.Tensor
    sorted: list[tf.Tensor]
    partials: list[tf.Tensor]


class GpuBackend(KernelBackend):
    """A training lookup does not wait for the GPU, so a bad id fails a later lookup or `read`."""

    def __init__(self, layout: Layout, optimizer: OptimizerSettings, seed: int, l2: float = 0.0) -> None:
        assert not layout.jagged
        super().__init__(layout, optimizer, seed, l2, "recsys_device")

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
        vectors, route = self._ops.recsys_device_lookup(self._handle, wide, [step] * training, optional(weights))
        vectors.set_shape([ids.shape[0], sum(self.layout.widths)])
        return vectors, route

    def reduce(self, route: tf.Tensor, gradients: tf.Tensor) -> GpuGradients:
        in_order, partials = self._ops.recsys_device_reduce(self._handle, route, gradients)
        return GpuGradients(gradients, [in_order], [partials])

    def totals(self, row_gradients: GpuGradients) -> tf.Tensor:
        """A gradient and a mark for every row, in one vector. Those of several batches can be added."""
        totals = self._ops.recsys_device_total(self._handle, *row_gradients)
        trained = (table for table in self.layout.tables.values() if table.trainable)
        totals.set_shape([sum((self._held(table) + 1) * (table.width + 1) for table in trained)])  # with a spare row
        return totals

    def from_totals(self, totals: tf.Tensor) -> GpuGradients:
        return GpuGradients(totals, [], [])

    def squared_norm(self, row_gradients: GpuGradients) -> tf.Tensor:
        return self._ops.recsys_device_squared_norm(self._handle, *row_gradients)

    def apply(
        self, row_gradients: GpuGradients, step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None
    ) -> None:
        self._ops.recsys_device_update(self._handle, step, rate, 1.0 if scale is None else scale, *row_gradients)

    def read(self, table: str, state: bool = False) -> Iterator[TableRows]:
        return self._read_hashed(table, state) if self.spec(table).hash else super().read(table, state)

    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        keys = self.layout.parts[table.name].keys(table.rows or 0)[first : first + count]
        return self._rows_at(
            table.name, min(first, self._held(table)), np.arange(keys.start, keys.stop, keys.step), state
        )

    def _read_hashed(self, table: str, state: bool) -> Iterator[TableRows]:
        for first, entries in self._entries(table, False, self.chunk_rows(table)):
            if (held := entries[:, 0] >= 0).any():
                keys, weights, slots = self._rows_at(table, first, entries[:, 0], state)
                yield TableRows(keys[held], weights[held], None if slots is None else slots[held])

    def _rows_at(self, table: str, first: int, keys: NDArray[np.int64], state: bool) -> TableRows:
        weights, slots = self._ops.recsys_device_read_rows(self._handle, self._index[table], first, len(keys), state)
        return TableRows(keys, weights.numpy(), slots.numpy() if state else None)

    def _entries(self, table: str, waiting: bool, count: int) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """Yields chunks of (key, sightings, last step), each with its first place. An empty place has the key -1."""
        first = 0
        while len(chunk := self._op("read_history")(self._handle, self._index[table], first, count, waiting)):
            yield first, chunk.numpy()
            first += count

    def read_history(self, table: str) -> Iterator[NDArray[np.int64]]:
        def taken(waiting: bool) -> Iterator[NDArray[np.int64]]:
            return (chunk[chunk[:, 0] >= 0] for _, chunk in self._entries(table, waiting, _CHUNK_ENTRIES))

        yield from taken(waiting=False)
        waiting = np.concatenate([np.empty((0, 3), np.int64), *taken(waiting=True)])
        yield waiting[np.argsort(waiting[:, 0])]  # their places depend on the order of the GPU's threads

    def write(self, table: str, rows: TableRows) -> None:
        keys, weights, state = rows
        last = self._last_of_each(table, keys)
        given = keys[last], weights[last], optional(None if state is None else state[last])
        self._ops.recsys_device_write_rows(self._handle, self._index[table], *given)

    def write_history(self, table: str, history: NDArray[np.int64]) -> None:
        super().write_history(table, history[self._last_of_each(table, history[:, 0])])

    def _last_of_each(self, table: str, keys: NDArray[np.int64]) -> NDArray[np.int64] | slice:
        """Checks the keys. Threads would race for one that is given twice, so it returns where each last occurs."""
        spec = self.spec(table)
        if (outside := keys[(keys < 0) | (False if spec.hash else keys >= (spec.rows or 0))]).size:
            raise tf.errors.InvalidArgumentError(None, None, f"key {outside[0]} is outside table {table}")
        if (np.diff(keys) > 0).all():
            return slice(None)
        return np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])

    def _held(self, table: TableSpec) -> int:
        return len(self.layout.parts[table.name].keys(table.rows or 0))
