"""Rows that lie together in binary files. Every layout is the same strided description with other numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from recsys.data.schema import Rows, Schema
from recsys.errors import RecsysError

_SAMPLE_ROWS = 1024


@dataclass(frozen=True)
class Strip:
    """`width` values of each row: the first row's at byte `offset`, and each next row's `stride` bytes on."""

    path: Path
    dtype: np.dtype[Any]
    width: int
    stride: int
    offset: int = 0

    @classmethod
    def packed(cls, path: Path, dtype: str | np.dtype[Any], width: int = 1, offset: int = 0) -> "Strip":
        """Of a file that holds nothing else between the rows."""
        if not path.is_file():
            raise RecsysError(f"{path} is missing")
        little = np.dtype(dtype).newbyteorder("<")
        return cls(path, little, width, width * little.itemsize, offset)

    def count_rows(self) -> int:
        if (rows := self.path.stat().st_size // self.stride) == 0:
            raise RecsysError(f"{self.path} holds no rows")
        return rows

    def check_size(self, rows: int, description: str) -> None:
        if (size := self.path.stat().st_size) != (wanted := self.offset + rows * self.stride):
            raise RecsysError(
                f"{self.path} has {size:,} bytes, but {rows:,} rows of {self.width} {self.dtype.name} take "
                f"{wanted:,}; a file is cut off, or {description} does not describe it"
            )

    def view(self, rows: int) -> NDArray[Any]:
        if self.width == 0:
            return np.empty((rows, 0), self.dtype)
        mapped = np.memmap(self.path, np.uint8, "r")
        return np.ndarray((rows, self.width), self.dtype, mapped, self.offset, (self.stride, self.dtype.itemsize))

    def fault(self, row: int, what: str) -> RecsysError:
        return RecsysError(f"{self.path}, row {row + 1:,}: {what}")


@dataclass(frozen=True)
class Shard:
    """Values are checked as they are read, since a pass over a terabyte would take hours."""

    schema: Schema
    rows: int
    labels: Strip
    dense: Strip
    ids: tuple[Strip, ...]  # side by side
    log_shift: int | None = None  # the reader applies ln(x + log_shift)
    wrap_ids: bool = False  # the reader takes ids modulo their table's size
    padded: bool = False  # -1 fills up short bags
    extras: Mapping[str, Strip] = field(default_factory=dict)  # by their names in Rows

    @cached_property
    def _views(self) -> dict[Strip, NDArray[Any]]:
        return {strip: strip.view(self.rows) for strip in self.strips}

    @cached_property
    def _last_ids(self) -> NDArray[np.int64]:
        last = [(feature.size or 2**63) - 1 for feature in self.schema.features]
        return np.repeat(np.array(last), list(self.schema.bag_lengths.values()))

    @property
    def strips(self) -> list[Strip]:
        return [self.labels, self.dense, *self.ids, *self.extras.values()]

    def take(self, rows: NDArray[np.int64]) -> Rows:
        extras = {name: self.take_extra(name, rows) for name in self.extras}
        return Rows(self.take_labels(rows), self._take_dense(rows), self._take_ids(rows), **extras)

    def take_labels(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        stored = self._gather(self.labels, rows)
        if at := _first((stored != 0) & (stored != 1)):
            raise self.labels.fault(rows[at[0]], f"the label is {stored[at]}, not 0 or 1; is its type right?")
        return stored[:, 0].astype(np.float32)

    def take_extra(self, name: str, rows: NDArray[np.int64]) -> NDArray[Any]:
        return self._gather(self.extras[name], rows)[:, 0]

    def take_stored_ids(self, rows: NDArray[np.int64]) -> NDArray[np.integer]:
        parts = [self._gather(strip, rows) for strip in self.ids]
        stored = parts[0] if len(parts) == 1 else np.concatenate(parts, 1, dtype=np.result_type(np.int32, *parts))
        if stored.dtype.kind == "f" and (at := _first(~(np.abs(stored) < 2**31) | (stored != np.floor(stored)))):
            self._refuse_id(rows[at[0]], at[1], f"id {stored[at]} is not a whole number")
        return stored if stored.dtype in (np.int32, np.int64) else stored.astype(np.int32)

    def check_dense_type(self, remedy: str) -> None:
        """Integers and floats both take four bytes, and read as each other they would still train, on nonsense."""
        stored = np.ascontiguousarray(self._views[self.dense][:_SAMPLE_ROWS])
        if stored.itemsize == 4 and (present := stored[stored != 0]).size:
            bits = np.abs(present.view(np.int32).astype(np.int64))
            found = "int32" if np.mean(bits < 2**23) > 0.9 else "float32" if np.mean(bits > 2**29) > 0.9 else None
            if found and found != stored.dtype.name:
                raise RecsysError(f"{self.dense.path}: the dense values are {found}, not {stored.dtype.name}; {remedy}")

    def _gather(self, strip: Strip, rows: NDArray[np.int64]) -> NDArray[Any]:
        view = self._views[strip]
        # `take` is the faster, but would first copy the whole of a view with gaps.
        return view.take(rows, 0) if view.flags.c_contiguous and view.flags.aligned else view[rows]

    def _take_dense(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        stored = self._gather(self.dense, rows)
        values = stored.astype(np.float32, copy=False)
        if self.log_shift is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.log(values + np.float32(self.log_shift))
        if at := _first(~np.isfinite(values)):
            why = f"has no ln(x + {self.log_shift}), which the layout asks for" if self.log_shift else "is not finite"
            raise self.dense.fault(rows[at[0]], f"I{at[1] + 1} is {stored[at]}, which {why}")
        return values

    def _take_ids(self, rows: NDArray[np.int64]) -> NDArray[np.integer]:
        stored = self.take_stored_ids(rows)
        if not self.padded and all(feature.size is None for feature in self.schema.features):
            return raw_keys(stored)
        last = np.minimum(self._last_ids, np.iinfo(stored.dtype).max).astype(stored.dtype)
        if self.wrap_ids:
            return np.asarray(stored % (last + 1))
        if at := _first((stored < -self.padded) | (stored > last)):
            what = f"id {stored[at]} is outside its table, which takes 0 to {last[at[1]]}"
            self._refuse_id(rows[at[0]], at[1], what)
        return stored

    def _refuse_id(self, row: int, column: int, what: str) -> NoReturn:
        feature = self.schema.features[_holder(list(self.schema.bag_lengths.values()), column)]
        strip = self.ids[_holder([strip.width for strip in self.ids], column)]
        raise strip.fault(row, f"feature {feature.name}: {what}")


def raw_keys(stored: NDArray[np.integer]) -> NDArray[np.int64]:
    """Stored bits as keys, which are never negative: 32 bits are read as unsigned, and 64 lose their top bit."""
    return stored.astype(np.int64) & np.int64(2 ** min(8 * stored.itemsize, 63) - 1)


def _holder(widths: list[int], column: int) -> int:
    return int(np.searchsorted(np.cumsum(widths), column, "right"))


def _first(bad: NDArray[np.bool_]) -> tuple[int, ...] | None:
    return tuple(np.argwhere(bad)[0]) if bad.any() else None
