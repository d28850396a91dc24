"""`embedding=sok`: the tables live in our C++ kernels, and each phase of a step is one op for all of them."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.embedding import HashPolicy
from recsys.config.optimizer import OptimizerSettings
from recsys.embedding.backend import Backend, TableRows
from recsys.embedding.initial_values import table_seed
from recsys.embedding.spec import Layout, TableSpec
from recsys.runtime import kernels

_HISTORY_ROWS = 1 << 18


class _RowGradients(NamedTuple):
    """Ids sorted by row, and the gradients they point to. The kernels sum a row's as they need it, in the cache."""

    route: tf.Tensor
    gradients: tf.Tensor


class KernelBackend(Backend):
    """What the tables in our kernels share on both processors, whose ops' names differ in their `prefix`."""

    def __init__(self, layout: Layout, optimizer: OptimizerSettings, seed: int, l2: float, prefix: str) -> None:
        super().__init__(layout, optimizer, l2)
        self._ops, self._prefix = kernels.ops(), prefix
        self._index = {name: index for index, name in enumerate(layout.tables)}
        self._handle = self._op("create_tables")(**describe_tables(self, seed))

    def _op(self, name: str) -> Any:
        return getattr(self._ops, f"{self._prefix}_{name}")

    def write_history(self, table: str, history: NDArray[np.int64]) -> None:
        self._op("write_history")(self._handle, self._index[table], history)

    def forget_keys(self) -> None:
        for index in self._hash_tables().values():
            self._op("clear_table")(self._handle, index)

    def hash_counts(self) -> dict[str, dict[str, int]]:
        counts = {name: self._op("table_counts")(self._handle, i) for name, i in self._hash_tables().items()}
        return {
            name: dict(zip(("size", "admissions", "evictions"), values.numpy().tolist(), strict=True))
            for name, values in counts.items()
        }

    def _hash_tables(self) -> dict[str, int]:
        return {name: index for name, index in self._index.items() if self.layout.tables[name].hash}


class FusedBackend(KernelBackend):
    def __init__(self, layout: Layout, optimizer: OptimizerSettings, seed: int, l2: float = 0.0) -> None:
        super().__init__(layout, optimizer, seed, l2, "recsys")

    def lookup(
        self,
        ids: tf.Tensor,
        step: tf.Tensor,
        training: bool,
        weights: tf.Tensor | None = None,
        *,
        values: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        values = tf.zeros([0], ids.dtype) if values is None else tf.cast(values, ids.dtype)
        vectors, route = self._ops.recsys_lookup(self._handle, ids, step, values, optional(weights), training=training)
        vectors.set_shape([ids.shape[0], sum(self.layout.widths)])
        return vectors, route

    def reduce(self, route: tf.Tensor, gradients: tf.Tensor) -> _RowGradients:
        # The sort waits only for the lookup, so a graph runs it beside the dense layers.
        return _RowGradients(self._ops.recsys_sort_route(route), gradients)

    def squared_norm(self, row_gradients: _RowGradients) -> tf.Tensor:
        return self._ops.recsys_squared_norm(self._handle, *row_gradients)

    def apply(
        self, row_gradients: _RowGradients, step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None
    ) -> None:
        self._ops.recsys_update_tables(self._handle, *row_gradients, step, rate, 1.0 if scale is None else scale)

    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        keys, weights, slots = self._ops.recsys_read_rows(self._handle, self._index[table.name], first, count, state)
        return TableRows(np.asarray(keys), np.asarray(weights), np.asarray(slots) if state else None)

    def write(self, table: str, rows: TableRows) -> None:
        index = self._index[self.spec(table).name]
        self._ops.recsys_write_rows(self._handle, index, rows.keys, rows.weights, optional(rows.state))

    def read_history(self, table: str) -> Iterator[NDArray[np.int64]]:
        index, policy, first = self._index[table], self.spec(table).hash, 0
        assert policy is not None
        while len(chunk := self._ops.recsys_read_history(self._handle, index, first, _HISTORY_ROWS, waiting=False)):
            yield chunk.numpy()
            first += _HISTORY_ROWS
        for partition in self.layout.parts[table].keys(policy.partitions):
            yield self._ops.recsys_read_history(self._handle, index, partition, 0, waiting=True).numpy()


def describe_tables(backend: Backend, seed: int) -> dict[str, Any]:
    """The attributes of the ops that create tables."""
    layout = backend.layout
    index = {name: number for number, name in enumerate(layout.tables)}
    tables, lookups = list(layout.tables.values()), layout.lookups
    policies = [table.hash or HashPolicy() for table in tables]
    return dict(
        names=list(layout.tables),
        rows=[-1 if table.hash else table.rows for table in tables],
        widths=[table.width for table in tables],
        initializers=[table.initializer for table in tables],
        scales=[table.scale for table in tables],
        seeds=[table_seed(seed, table) for table in tables],
        dtypes=[table.dtype for table in tables],
        trainable=[table.trainable for table in tables],
        capacities=[policy.capacity or 0 for policy in policies],
        admit_after=[policy.admit_after for policy in policies],
        evictions=[policy.eviction for policy in policies],
        partitions=[policy.partitions for policy in policies],
        part=[part.index for part in layout.parts.values()],
        parts=[part.count for part in layout.parts.values()],
        features=[lookup.feature for lookup in lookups],
        lookup_tables=[index[lookup.table] for lookup in lookups],
        first_columns=[layout.first_columns[lookup.feature] for lookup in lookups],
        lengths=[layout.bag_lengths[lookup.feature] for lookup in lookups],
        poolings=[lookup.pooling for lookup in lookups],
        jagged=[lookup.feature in layout.jagged for lookup in lookups],
        columns=layout.columns,
        every_row=backend.every_row,
        table_l2=backend.l2,
        **dataclasses.asdict(backend.rule),
    )


def optional(value: object) -> list[object]:
    """An op's optional input is a list of none or one."""
    return [] if value is None else [value]
