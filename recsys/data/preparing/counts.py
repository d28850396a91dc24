"""Counts of keys, in ascending order of the keys, which lets any number of them be added up in little memory."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK, FAN_IN = 1 << 16, 64  # a merge holds this many counts, of each of this many sources
_STORED = np.dtype([("key", "<i8"), ("count", "<u4")])


class Counts(NamedTuple):
    keys: NDArray[np.int64]
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, keys: NDArray[np.integer]) -> "Counts":
        """Leaves out the key of missing ids."""
        ascending = np.sort(keys)
        ascending = ascending[ascending.searchsorted(keys.dtype.type(1)) :]
        starts = _starts(ascending)
        return cls(ascending[starts].astype(np.int64), np.diff(starts, append=len(ascending)))

    @classmethod
    def joined(cls, parts: Iterable["Counts"]) -> "Counts":
        return cls(*map(np.concatenate, zip((np.empty(0, np.int64),) * 2, *parts, strict=True)))

    def take(self, which: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Counts":
        return Counts(self.keys[which], self.counts[which])

    def append_to(self, file: BinaryIO) -> int:
        """Returns how many it wrote."""
        records = np.empty(len(self.keys), _STORED)
        records["key"], records["count"] = self.keys, np.minimum(self.counts, 2**32 - 1)
        return file.write(records.tobytes()) // _STORED.itemsize


@dataclass(frozen=True)
class StoredCounts:
    """The records [start, stop) of a file."""

    path: Path
    start: int
    stop: int

    def blocks(self) -> Iterator[Counts]:
        for start in range(self.start, self.stop, BLOCK):
            count = min(BLOCK, self.stop - start)
            records = np.fromfile(self.path, _STORED, count, offset=start * _STORED.itemsize).reshape(count)
            yield Counts(records["key"].copy(), records["count"].astype(np.int64))


def added_up(stored: Sequence[StoredCounts], more: Counts, scratch: Path) -> Iterator[Counts]:
    """Yields the sums in blocks. Past `FAN_IN` sources it takes several rounds, through files in `scratch`."""
    spilled: list[Path] = []
    while len(stored) > FAN_IN:
        spilled.append(scratch / f"sums-{len(spilled)}.bin")
        with spilled[-1].open("wb") as file:
            groups = (stored[first : first + FAN_IN] for first in range(0, len(stored), FAN_IN))
            sizes = [sum(one.append_to(file) for one in _merged([own.blocks() for own in group])) for group in groups]
        stored = [StoredCounts(spilled[-1], *span) for span in itertools.pairwise(itertools.accumulate([0, *sizes]))]
    yield from _merged([*(one.blocks() for one in stored), iter([more] if len(more.keys) else [])])
    for path in spilled:
        path.unlink()


def _merged(sources: Sequence[Iterator[Counts]]) -> Iterator[Counts]:
    """Each round takes all keys up to the lowest one that ends a source's block, so no later round has any of them."""
    heads = {source: head for source in sources if (head := next(source, None))}
    while heads:
        bound, parts = min(head.keys[-1] for head in heads.values()), []
        for source, head in list(heads.items()):
            if stop := head.keys.searchsorted(bound, "right"):
                parts.append(head.take(slice(stop)))
            if rest := head.take(slice(stop, None)) if stop < len(head.keys) else next(source, None):
                heads[source] = rest
            else:
                del heads[source]
        yield parts[0] if len(parts) == 1 else _summed(Counts.joined(parts))


def _summed(given: Counts) -> Counts:
    keys, counts = given.take(np.argsort(given.keys, kind="stable"))  # which merges the ascending stretches
    starts = _starts(keys)
    return Counts(keys, counts) if len(starts) == len(keys) else Counts(keys[starts], np.add.reduceat(counts, starts))


def _starts(ascending: NDArray[np.integer]) -> NDArray[np.intp]:
    """Returns the place at which each distinct value first stands."""
    return np.flatnonzero(np.concatenate([np.ones(min(len(ascending), 1), bool), ascending[1:] != ascending[:-1]]))
