"""Random access to the rows of one split."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.multi_hot import Expansion
from recsys.data.schema import Rows, Schema, Truth
from recsys.data.shard import Shard, Strip

_CHUNK_ROWS = 1 << 16


def joined(parts: Sequence[Sequence[Any]]) -> list[Any]:
    """The parts' columns, each laid end to end. One that they lack stays None."""
    return [None if column[0] is None else np.concatenate(column) for column in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Dataset:
    """Rows [first, first + rows) of some shards laid end to end, or those whose numbers `listed` holds."""

    shards: tuple[Shard, ...]
    first: int
    rows: int
    listed: Strip | None = None
    expansion: Expansion | None = None

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> "Dataset":
        return cls(tuple(shards), 0, sum(shard.rows for shard in shards))

    @property
    def schema(self) -> Schema:
        return self.expansion.schema if self.expansion else self.shards[0].schema

    def between(self, start: int, stop: int) -> "Dataset":
        return dataclasses.replace(self, first=self.first + start, rows=stop - start)

    def chunks(self, size: int = _CHUNK_ROWS) -> Iterator[NDArray[np.int64]]:
        """The numbers of all rows, in order."""
        return (np.arange(start, min(start + size, self.rows)) for start in range(0, self.rows, size))

    def take(self, rows: NDArray[np.int64]) -> Rows:
        """The rows with these numbers, in this order."""
        taken = Rows(*self._gather(rows, Shard.take))
        return taken._replace(ids=self.expansion.expand(taken.ids)) if self.expansion else taken

    def truth(self) -> Truth:
        """Of every row."""
        return Truth(*joined([self._gather(rows, Shard.take_truth) for rows in self.chunks()]))

    def only_label(self) -> int | None:
        """The label of every row that has any weight, if they all have the same. Reads no further than it must."""
        seen: set[bool] = set()
        for rows in self.chunks():
            clicked, weights, _ = self._gather(rows, Shard.take_truth)
            seen.update(np.unique(clicked if weights is None else clicked[weights > 0]))
            if len(seen) > 1:
                return None
        return int(any(seen))

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *(shard.rows for shard in self.shards)])

    @cached_property
    def _listed(self) -> NDArray[np.int64] | None:
        return self.listed.view(self.listed.count_rows())[:, 0] if self.listed else None

    def _gather(self, rows: NDArray[np.int64], read: Callable[[Shard, NDArray[np.int64]], Sequence[Any]]) -> Any:
        rows = rows + self.first if self._listed is None else self._listed[rows + self.first]
        if len(self.shards) == 1 or len(rows) == 0:
            return read(self.shards[0], rows)
        owners = (np.searchsorted(self._starts, rows, "right") - 1).astype(np.min_scalar_type(len(self.shards)))
        order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
        local = np.split((rows - self._starts[owners])[order], np.cumsum(counts))
        parts = [read(self.shards[owner], local[owner]) for owner in np.flatnonzero(counts)]
        restore = np.empty_like(order)
        restore[order] = np.arange(len(order))
        return [None if column is None else column.take(restore, 0) for column in joined(parts)]
