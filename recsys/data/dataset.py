"""Random access to rows in binary files. Every layout is the same strided description with other numbers."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.schema import Rows, Schema
from recsys.errors import RecsysError


@dataclass(frozen=True)
class Strip:
    """`width` values of each row: the first row's at byte `offset`, and each next row's `stride` bytes on."""

    path: Path
    dtype: np.dtype[Any]
    width: int
    stride: int
    offset: int = 0

    def view(self, rows: int) -> NDArray[Any]:
        if self.width == 0:
            return np.empty((rows, 0), self.dtype)
        mapped = np.memmap(self.path, np.uint8, "r")
        return np.ndarray((rows, self.width), self.dtype, mapped, self.offset, (self.stride, self.dtype.itemsize))


@dataclass(frozen=True)
class Shard:
    """Rows that lie together. They are checked as they are read, since a pass over a terabyte would take hours."""

    schema: Schema
    rows: int
    labels: Strip
    dense: Strip
    ids: Strip
    dense_log: bool = False  # the reader applies ln(x + 3)

    @cached_property
    def _views(self) -> list[NDArray[Any]]:
        return [strip.view(self.rows) for strip in (self.labels, self.dense, self.ids)]

    @cached_property
    def _sizes(self) -> NDArray[np.int64] | None:
        sizes = [feature.size for feature in self.schema.features]
        return None if None in sizes else np.repeat(np.array(sizes), list(self.schema.bag_lengths.values()))

    def take(self, rows: NDArray[np.int64]) -> Rows:
        labels, dense, ids = (view[rows] for view in self._views)
        return Rows(self._labels(rows, labels), self._dense(rows, dense), self._ids(rows, ids))

    def take_labels(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._labels(rows, self._views[0][rows])

    def _labels(self, rows: NDArray[np.int64], stored: NDArray[Any]) -> NDArray[np.float32]:
        if at := _first((stored != 0) & (stored != 1)):
            raise _fault(self.labels, rows[at[0]], f"the label is {stored[at]}, not 0 or 1; check label_raw_type")
        return stored[:, 0].astype(np.float32)

    def _dense(self, rows: NDArray[np.int64], stored: NDArray[Any]) -> NDArray[np.float32]:
        values = stored.astype(np.float32, copy=False)
        if self.dense_log:
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.log(values + np.float32(3))
        if at := _first(~np.isfinite(values)):
            why = "has no ln(x + 3), which dense_log asks for" if self.dense_log else "is not finite"
            raise _fault(self.dense, rows[at[0]], f"I{at[1] + 1} is {stored[at]}, which {why}")
        return values

    def _ids(self, rows: NDArray[np.int64], stored: NDArray[Any]) -> NDArray[np.integer]:
        if stored.dtype.kind == "f":
            if at := _first(~(np.abs(stored) < 2**31) | (stored != np.floor(stored))):
                raise _fault(self.ids, rows[at[0]], f"{self._feature(at[1])}: id {stored[at]} is not a whole number")
            stored = stored.astype(np.int32)
        if self._sizes is None:
            return raw_keys(stored)
        if at := _first((stored < 0) | (stored >= self._sizes)):
            what = f"id {stored[at]} is outside its table, which takes 0 to {self._sizes[at[1]] - 1}"
            raise _fault(self.ids, rows[at[0]], f"{self._feature(at[1])}: {what}")
        return stored

    def _feature(self, column: int) -> str:
        ends = np.cumsum(list(self.schema.bag_lengths.values()))
        return f"feature {self.schema.features[np.searchsorted(ends, column, 'right')].name}"


def raw_keys(stored: NDArray[np.integer]) -> NDArray[np.int64]:
    """Stored bits as keys, which are never negative: 32 bits are read as unsigned, and 64 lose their top bit."""
    return stored.astype(np.int64) & np.int64(2 ** min(8 * stored.itemsize, 63) - 1)


def _first(bad: NDArray[np.bool_]) -> tuple[int, ...] | None:
    return tuple(np.argwhere(bad)[0]) if bad.any() else None


def _fault(strip: Strip, row: int, what: str) -> RecsysError:
    return RecsysError(f"{strip.path}, row {row + 1:,}: {what}")


@dataclass(frozen=True)
class Dataset:
    """Rows [first, first + rows) of some shards laid end to end."""

    shards: tuple[Shard, ...]
    first: int
    rows: int

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> "Dataset":
        return cls(tuple(shards), 0, sum(shard.rows for shard in shards))

    @property
    def schema(self) -> Schema:
        return self.shards[0].schema

    def between(self, start: int, stop: int) -> "Dataset":
        return dataclasses.replace(self, first=self.first + start, rows=stop - start)

    def take(self, rows: NDArray[np.int64]) -> Rows:
        """The rows with these numbers, in this order."""
        if len(self.shards) == 1 or len(rows) == 0:
            return self.shards[0].take(rows + self.first)
        starts = np.cumsum([-self.first, *(shard.rows for shard in self.shards)])
        owners = np.searchsorted(starts, rows, "right") - 1
        parts = [self.shards[owner].take(rows[owners == owner] - starts[owner]) for owner in np.unique(owners)]
        restore = np.argsort(np.argsort(owners, kind="stable"))
        return Rows(*(np.concatenate(column)[restore] for column in zip(*parts, strict=True)))

    def only_label(self) -> int | None:
        """The label of every row, if they all have the same. Reads no further than it must."""
        seen: set[float] = set()
        start = -self.first
        for shard in self.shards:
            stop = min(shard.rows, self.rows - start)
            for at in range(max(0, -start), stop, 1 << 16):
                seen.update(np.unique(shard.take_labels(np.arange(at, min(at + (1 << 16), stop)))))
                if len(seen) > 1:
                    return None
            start += shard.rows
        return int(seen.pop())
