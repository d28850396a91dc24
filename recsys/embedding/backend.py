"""The one interface of embedding tables, and what the backends that hold rows themselves share."""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.optimizer import Adam, OptimizerSettings
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout, TableSpec
from recsys.errors import RecsysError, did_you_mean

_CHUNK_VALUES = 1 << 20


class TableRows(NamedTuple):
    keys: NDArray[np.int64]
    weights: NDArray[np.float32]  # [rows, width]
    state: NDArray[np.float32] | None = None  # [rows, the optimizer's slots side by side]


class Tables(Protocol):
    """A model's tables. A step is `lookup`, `reduce` and `apply`, with clipping between the last two.

    Routes and row gradients are the tables' own: callers only hand them back. Steps count from 1.
    """

    layout: Layout

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, Any]:
        """Returns vectors [rows, Σ widths] for ids [rows, columns], padded with -1, and the route that they took.

        `values` holds the ids of the layout's jagged features.
        """

    def reduce(self, route: Any, gradients: tf.Tensor) -> Any:
        """Turns the vectors' gradients into one gradient per touched row."""

    def squared_norm(self, row_gradients: Any) -> tf.Tensor:
        """Returns it in float64, whole-table L2 included."""

    def apply(self, row_gradients: Any, step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None) -> None:
        """Makes one optimizer step on `scale` times the gradients."""

    def read(self, table: str, state: bool = False) -> Iterator[TableRows]:
        """Yields the rows held here, in chunks of a few megabytes. A hash table's keys come in no particular order."""

    def write(self, table: str, rows: TableRows) -> None:
        """Overwrites or inserts rows. Without state, theirs starts afresh. Other parts' are ignored."""

    def read_history(self, table: str) -> Iterator[NDArray[np.int64]]:
        """Yields a hash table's (key, sightings, last step), for its rows and for the keys that wait for one."""
        return iter(())

    def write_history(self, table: str, history: NDArray[np.int64]) -> None:
        """Takes that back, once the rows are written. Other parts' keys are ignored."""
        return

    def forget_keys(self) -> None:
        """Empties the hash tables."""
        return

    def hash_counts(self) -> dict[str, dict[str, int]]:
        """Returns the `size`, `admissions` and `evictions` of each hash table."""
        return {}


class Backend(Tables):
    """Tables in one device's memory."""

    def __init__(self, layout: Layout, optimizer: OptimizerSettings, l2: float) -> None:
        self.layout, self.rule, self.l2 = layout, Rule.of(optimizer), l2
        self.every_row = isinstance(optimizer, Adam)
        if l2 and not self.every_row:
            raise RecsysError("l2 covers whole tables at every step, so it needs the Adam optimizer")

    @abc.abstractmethod
    def lookup(
        self,
        ids: tf.Tensor,
        step: tf.Tensor,
        training: bool,
        weights: tf.Tensor | None = None,
        *,
        values: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Any]:
        """Also takes a weight for each id."""

    @abc.abstractmethod
    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        """Returns up to `count` rows from place `first` on."""

    def read(self, table: str, state: bool = False) -> Iterator[TableRows]:
        spec = self.spec(table)
        count, first = self.chunk_rows(table), 0
        while len((rows := self._read(spec, first, count, state)).keys):
            yield rows
            first += count

    def chunk_rows(self, table: str) -> int:
        return max(1, _CHUNK_VALUES // self.spec(table).width)

    def spec(self, table: str) -> TableSpec:
        if table not in self.layout.tables:
            raise RecsysError(f"there is no table {table}" + did_you_mean(table, self.layout.tables))
        return self.layout.tables[table]
