"""What the `sok` and `tf` backends both offer."""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.optimizer import Adam, OptimizerSettings
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout, TableSpec
from recsys.errors import RecsysError, did_you_mean
from recsys.runtime import placement
from recsys.runtime.memory import available_memory_bytes

_CHUNK_VALUES = 1 << 20


class TableRows(NamedTuple):
    keys: NDArray[np.int64]
    weights: NDArray[np.float32]  # [rows, width]
    state: NDArray[np.float32] | None = None  # [rows, the optimizer's slots side by side]


def require_memory(needed: int, available: int, where: str = "") -> None:
    if needed > available:
        raise RecsysError(
            f"the tables and their optimizer state need {needed / 2**30:,.1f} GiB{where}, but {available / 2**30:,.1f} "
            "GiB are free; use more hosts, fewer or narrower rows, embedding.dtype=bfloat16, "
            "embedding_optimizer=rowwise_adagrad or embedding.hash_tables=true"
        )


def require_gpu_memory(needed: int, available: int, where: str) -> None:
    if needed > available:
        raise RecsysError(
            f"the tables and their optimizer state need {needed / 2**30:,.1f} GiB on {where}, which has "
            f"{available / 2**30:,.1f} GiB; use embedding.host_memory=true, more workers, embedding.dtype=bfloat16 or "
            "embedding_optimizer=rowwise_adagrad"
        )


class Backend(abc.ABC):
    """All of a model's tables. A step is `lookup`, `reduce` and `apply`, with clipping between the last two.

    Routes and row gradients are the backend's own: callers only hand them back. Steps count from 1.
    """

    def __init__(self, layout: Layout, optimizer: OptimizerSettings, l2: float) -> None:
        self.layout, self.rule, self.l2 = layout, Rule.of(optimizer), l2
        self.every_row = isinstance(optimizer, Adam)
        if l2 and not self.every_row:
            raise RecsysError("l2 covers whole tables at every step, so it needs the Adam optimizer")
        static = (table for table in layout.tables.values() if table.hash is None)
        needed = sum(len(layout.parts[t.name].keys(t.rows or 0)) * self.rule.row_bytes(t) for t in static)
        if gpu := placement.current().gpu:
            require_gpu_memory(needed, gpu.memory_bytes, f"GPU {gpu.number}")
        else:
            require_memory(needed, available_memory_bytes())

    @abc.abstractmethod
    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, weights: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, Any]:
        """Vectors [rows, Σ widths] for ids [rows, columns], padded with -1, and the route that they took."""

    @abc.abstractmethod
    def reduce(self, route: Any, gradients: tf.Tensor) -> Any:
        """From the vectors' gradients to one gradient per touched row."""

    @abc.abstractmethod
    def squared_norm(self, row_gradients: Any) -> tf.Tensor:
        """In float64, whole-table L2 included."""

    @abc.abstractmethod
    def apply(self, row_gradients: Any, step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None) -> None:
        """One optimizer step on `scale` times the gradients."""

    @abc.abstractmethod
    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        """Up to `count` rows from place `first` on."""

    @abc.abstractmethod
    def write(self, table: str, rows: TableRows) -> None:
        """Overwrites or inserts rows. Without state, theirs starts afresh. Other parts' are ignored."""

    def forget_keys(self) -> None:  # noqa: B027
        """Empties the hash tables."""

    def read_history(self, table: str) -> Iterator[NDArray[np.int64]]:
        """Of a hash table: chunks of (key, sightings, last step), for its rows and for the keys that wait for one."""
        raise NotImplementedError

    def write_history(self, table: str, history: NDArray[np.int64]) -> None:
        """Takes that back, once the rows are written. Other parts' keys are ignored."""
        raise NotImplementedError

    def hash_counts(self) -> dict[str, dict[str, int]]:
        """The `size`, `admissions` and `evictions` of each hash table."""
        return {}

    def read(self, table: str, state: bool = False) -> Iterator[TableRows]:
        """Every row, in chunks of a few megabytes. A hash table's keys come in no particular order."""
        spec = self.spec(table)
        count, first = max(1, _CHUNK_VALUES // spec.width), 0
        while len((rows := self._read(spec, first, count, state)).keys):
            yield rows
            first += count

    def spec(self, table: str) -> TableSpec:
        if table not in self.layout.tables:
            raise RecsysError(f"there is no table {table}" + did_you_mean(table, self.layout.tables))
        return self.layout.tables[table]
