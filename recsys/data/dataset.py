"""Random access to the rows of one split."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.jagged import places_in
from recsys.data.multi_hot import Expansion
from recsys.data.schema import Schema
from recsys.data.shard import Shard, Strip

_CHUNK_ROWS = 1 << 16
_ROW_LIST = "rows.bin"


def write_row_list(folder: Path, chunks: Iterable[NDArray[np.integer]]) -> None:
    """Stores the numbers of some rows, as `Dataset.stored_numbers` gives them, for `Dataset.only`."""
    with (folder / _ROW_LIST).open("wb") as file:
        for numbers in chunks:
            file.write(numbers.astype("<i8").data)


@dataclass(frozen=True)
class Renumbering:
    """Maps ids to other table rows. `rows` has, by feature, the new row of each old one, and last -1 for padding."""

    schema: Schema
    rows: Mapping[str, NDArray[np.int32]]

    def apply(self, batch: Batch) -> Batch:
        """Changes the values of the batch's bags in place."""
        ids, places = batch.ids.copy(), self.schema.places()
        for feature in (one for one in self.schema.features if one.name in self.rows):
            own, rows = places[feature.name], self.rows[feature.name]
            if feature.jagged:
                held = places_in(batch.bag_spans[:, own])
                batch.bag_values[held] = rows[batch.bag_values[held]]
            else:
                ids[:, own] = rows[ids[:, own]]
        return batch.replace(ids=ids)


@dataclass(frozen=True)
class Dataset:
    """Rows [first, first + rows) of some shards laid end to end, or those whose numbers `listed` holds."""

    shards: tuple[Shard, ...]
    first: int
    rows: int
    listed: Strip | None = None
    expansion: Expansion | None = None
    renumbering: Renumbering | None = None
    weigh: Callable[[Batch], Batch] | None = None

    @classmethod
    def of(cls, shards: Sequence[Shard]) -> "Dataset":
        return cls(tuple(shards), 0, sum(shard.rows for shard in shards))

    @property
    def schema(self) -> Schema:
        return (self.expansion or self.renumbering or self.shards[0]).schema

    def only(self, folder: Path, rows: int) -> "Dataset":
        """Returns the `rows` rows that `write_row_list` has listed in the folder."""
        return replace(self, first=0, rows=rows, listed=Strip.packed(folder / _ROW_LIST, "int64"))

    def chunks(self, size: int = _CHUNK_ROWS) -> Iterator[NDArray[np.int64]]:
        """Returns the numbers of all rows, in order."""
        return (np.arange(start, min(start + size, self.rows)) for start in range(0, self.rows, size))

    def take(self, rows: NDArray[np.int64]) -> Batch:
        """Returns the rows with these numbers, in this order."""
        taken = self._gather(rows, Shard.take)
        if self.renumbering:
            taken = self.renumbering.apply(taken)
        return taken.replace(ids=self.expansion.expand(taken.ids)) if self.expansion else taken

    def count_bag_values(self, rows: NDArray[np.int64]) -> int:
        """Returns how many ids the jagged features of these rows hold."""
        rows = self.stored_numbers(rows)
        owners = np.searchsorted(self._starts, rows, "right") - 1
        return sum(one.count_bag_values(rows[owners == i] - self._starts[i]) for i, one in enumerate(self.shards))

    def labelled(self, dtype: type[np.generic]) -> Batch:
        """Returns every row without its features, which are not read."""
        return Batch.concatenate([batch.labelled(dtype) for batch in self.labelled_chunks()])

    def labelled_chunks(self, every: int = 1) -> Iterator[Batch]:
        return (self._gather(rows[::every], Shard.take_labels) for rows in self.chunks())

    def some_labels(self, task: int = 0) -> set[float]:
        """Returns labels of rows with any weight: two or more, unless there are no more. Reads no further."""
        seen: set[float] = set()
        for batch in self.labelled_chunks():
            labels = batch.labels.reshape(batch.rows, -1)[:, task]
            labels = labels if batch.weights is None else labels[batch.weights > 0]
            seen.update(np.unique(labels[~np.isnan(labels)])[:2].tolist())
            if len(seen) > 1:
                break
        return seen

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *(shard.rows for shard in self.shards)])

    @cached_property
    def _listed(self) -> NDArray[np.int64] | None:
        return self.listed.view(self.listed.count_rows())[:, 0] if self.listed else None

    def stored_numbers(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns where these rows lie among all rows of the shards."""
        return rows + self.first if self._listed is None else self._listed[rows + self.first]

    def _gather(self, rows: NDArray[np.int64], read: Callable[[Shard, NDArray[np.int64]], Batch]) -> Batch:
        batch = self._from_shards(self.stored_numbers(rows), read)
        return self.weigh(batch) if self.weigh else batch

    def _from_shards(self, rows: NDArray[np.int64], read: Callable[[Shard, NDArray[np.int64]], Batch]) -> Batch:
        if len(self.shards) == 1 or len(rows) == 0:
            return read(self.shards[0], rows)
        owners = (np.searchsorted(self._starts, rows, "right") - 1).astype(np.min_scalar_type(len(self.shards)))
        order, counts = np.argsort(owners, kind="stable"), np.bincount(owners)
        local = np.split((rows - self._starts[owners])[order], np.cumsum(counts))
        parts = [read(self.shards[owner], local[owner]) for owner in np.flatnonzero(counts)]
        restore = np.empty_like(order)
        restore[order] = np.arange(len(order))
        return Batch.concatenate(parts).take(restore)
