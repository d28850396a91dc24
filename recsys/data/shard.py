"""Rows that lie together in binary files. Every layout is the same strided description with other numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.jagged import Jagged, lengths_of
from recsys.data.schema import Feature, Schema
from recsys.data.stored_bags import StoredBags
from recsys.errors import RecsysError
from recsys.tasks import BINARY

_SAMPLE_ROWS = 1024
_FROM_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)  # faster than converting


@dataclass(frozen=True)
class Strip:
    """`width` values of each row, `lead` bytes into its record. Records start at `offset` and take `stride` bytes."""

    path: Path
    dtype: np.dtype[Any]
    width: int
    stride: int
    offset: int = 0
    lead: int = 0

    @classmethod
    def packed(cls, path: Path, dtype: str | np.dtype[Any], width: int = 1, offset: int = 0) -> "Strip":
        """Describes a file that holds nothing else between the rows."""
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

    def records(self, rows: int) -> NDArray[np.uint8]:
        if self.stride == 0:
            return np.empty((rows, 0), np.uint8)
        return np.asarray(np.memmap(self.path, np.uint8, "r", self.offset, (rows, self.stride)))

    def values_in(self, records: NDArray[np.uint8]) -> NDArray[Any]:
        return records[:, self.lead : self.lead + self.width * self.dtype.itemsize].view(self.dtype)

    def view(self, rows: int) -> NDArray[Any]:
        return self.values_in(self.records(rows))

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
    extras: Mapping[str, Strip] = field(default_factory=dict)  # by their names in Batch
    tasks: tuple[str, ...] = ()  # whose labels were checked when they were prepared
    spans: Strip | None = None  # of the jagged features, in `bags`
    bags: StoredBags | None = None

    @cached_property
    def _records(self) -> dict[Strip, NDArray[np.uint8]]:
        """Strips that share their records share the map of them."""
        maps = {(strip.path, strip.offset, strip.stride): strip.records(self.rows) for strip in self.strips}
        return {strip: maps[strip.path, strip.offset, strip.stride] for strip in self.strips}

    @cached_property
    def _last_ids(self) -> NDArray[np.int64]:
        last = [(feature.size or 2**63) - 1 for feature in self._in_columns]
        return np.repeat(np.array(last, np.int64), [feature.length for feature in self._in_columns])

    @property
    def _in_columns(self) -> list[Feature]:
        return [feature for feature in self.schema.features if not feature.jagged]

    @property
    def strips(self) -> list[Strip]:
        return [self.labels, self.dense, *self.ids, *self.extras.values(), *filter(None, [self.spans])]

    def take(self, rows: NDArray[np.int64]) -> Batch:
        labels, dense, *others = self._gather([self.labels, self.dense, *self.ids, *self.extras.values()], rows)
        ids, extras = others[: len(self.ids)], others[len(self.ids) :]
        return Batch(
            labels=self._labels(rows, labels),
            dense=self._dense(rows, dense),
            ids=self._ids(rows, self._side_by_side(rows, ids)),
            **{name: values[:, 0] for name, values in zip(self.extras, extras, strict=True)},
        ).with_bags(self._bags(rows))

    def count_bag_values(self, rows: NDArray[np.int64]) -> int:
        return sum(int(lengths_of(feature.spans).sum()) for feature in self._bags(rows))

    def _bags(self, rows: NDArray[np.int64]) -> list[Jagged]:
        return self.bags.of(self._gather([self.spans], rows)[0]) if self.bags and self.spans else []

    def take_labels(self, rows: NDArray[np.int64]) -> Batch:
        """Returns the rows without their features."""
        labels, *extras = self._gather([self.labels, *self.extras.values()], rows)
        named = {name: values[:, 0] for name, values in zip(self.extras, extras, strict=True)}
        return Batch(labels=self._labels(rows, labels), dense=labels, ids=labels, **named).labelled(np.float32)

    def take_stored_ids(self, rows: NDArray[np.int64]) -> NDArray[np.integer]:
        return self._side_by_side(rows, self._gather(self.ids, rows))

    def check_dense_type(self, remedy: str) -> None:
        """Integers and floats both take four bytes, and read as each other they would still train, on nonsense."""
        stored = self.dense.view(min(self.rows, _SAMPLE_ROWS))
        if stored.itemsize == 4 and (present := stored[stored != 0]).size:
            bits = np.abs(present.view(np.int32).astype(np.int64))
            found = "int32" if np.mean(bits < 2**23) > 0.9 else "float32" if np.mean(bits > 2**29) > 0.9 else None
            if found and found != stored.dtype.name:
                raise RecsysError(f"{self.dense.path}: the dense values are {found}, not {stored.dtype.name}; {remedy}")

    def _gather(self, strips: Sequence[Strip], rows: NDArray[np.int64]) -> list[NDArray[Any]]:
        maps = [self._records[strip] for strip in strips]
        taken = {key: records.take(rows, 0) for key, records in {id(one): one for one in maps}.items()}
        return [np.ascontiguousarray(strip.values_in(taken[id(one)])) for strip, one in zip(strips, maps, strict=True)]

    def _labels(self, rows: NDArray[np.int64], stored: NDArray[Any]) -> NDArray[np.float32]:
        if self.tasks:
            return stored.astype(np.float32, copy=False)
        if at := _first(~BINARY.is_label(stored)):
            raise self.labels.fault(rows[at[0]], f"the label is {stored[at]}, not {BINARY.labels}; is its type right?")
        return stored[:, 0].astype(np.float32)

    def _dense(self, rows: NDArray[np.int64], stored: NDArray[Any]) -> NDArray[np.float32]:
        values = _FROM_HALF.take(stored.view(np.uint16)) if stored.dtype == np.float16 else stored
        values = values.astype(np.float32, copy=False)
        if self.log_shift is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.log(values + np.float32(self.log_shift))
        if at := _first(~np.isfinite(values)):
            why = f"has no ln(x + {self.log_shift}), which the layout asks for" if self.log_shift else "is not finite"
            raise self.dense.fault(rows[at[0]], f"I{at[1] + 1} is {stored[at]}, which {why}")
        return values

    def _side_by_side(self, rows: NDArray[np.int64], parts: list[NDArray[Any]]) -> NDArray[np.integer]:
        stored = parts[0]
        if len(parts) > 1:
            stored = np.empty((sum(strip.width for strip in self.ids), len(rows)), np.result_type(np.int32, *parts))
            stored = np.concatenate([part.T for part in parts], out=stored).T.copy()
        if stored.dtype.kind == "f" and (at := _first(~(np.abs(stored) < 2**31) | (stored != np.floor(stored)))):
            self._refuse_id(rows[at[0]], at[1], f"id {stored[at]} is not a whole number")
        return stored if stored.dtype in (np.int32, np.int64) else stored.astype(np.int32)

    def _ids(self, rows: NDArray[np.int64], stored: NDArray[np.integer]) -> NDArray[np.integer]:
        if not self.padded and all(feature.size is None for feature in self.schema.features):
            return raw_keys(stored)
        last = np.minimum(self._last_ids, np.iinfo(stored.dtype).max).astype(stored.dtype)
        unsigned = f"u{stored.itemsize}"  # so that one comparison also finds negative ids
        outside = stored.view(unsigned) > last.view(unsigned)
        if self.wrap_ids and outside.any():
            np.remainder(stored, last + 1, out=stored, where=outside)
        elif at := _first(outside & (stored != -1) if self.padded else outside):
            what = f"id {stored[at]} is outside its table, which takes 0 to {last[at[1]]}"
            self._refuse_id(rows[at[0]], at[1], what)
        return stored

    def _refuse_id(self, row: int, column: int, what: str) -> NoReturn:
        feature = self._in_columns[_holder([one.length for one in self._in_columns], column)]
        strip = self.ids[_holder([strip.width for strip in self.ids], column)]
        raise strip.fault(row, f"feature {feature.name}: {what}")


def raw_keys(stored: NDArray[np.integer]) -> NDArray[np.int64]:
    """Reads stored bits as keys, which are never negative: 32 bits as unsigned, and 64 without their top bit."""
    return stored.astype(np.int64) & np.int64(2 ** min(8 * stored.itemsize, 63) - 1)


def _holder(widths: list[int], column: int) -> int:
    return int(np.searchsorted(np.cumsum(widths), column, "right"))


def _first(bad: NDArray[np.bool_]) -> tuple[int, ...] | None:
    return tuple(np.argwhere(bad)[0]) if bad.any() else None
