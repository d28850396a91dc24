"""Batches of one static shape, in which no row is dropped or counted twice."""

import collections
import functools
import itertools
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys.data.dataset import Dataset
from recsys.data.order import ShuffledOrder

_AHEAD, _THREADS = 3, 2
_READ_VALUES = 1 << 21


class Batch(NamedTuple):
    """One rank's slice of a global batch. Rows past the end of that batch have mask 0 and ids of -1."""

    labels: NDArray[np.float32]
    dense: NDArray[np.float32]
    ids: NDArray[np.integer]
    mask: NDArray[np.float32]
    global_rows: int  # the real rows on all ranks together
    weights: NDArray[np.float32] | None = None
    offsets: NDArray[np.float32] | None = None


class Batches:
    """Batch number t is a pure function of `seed` and t. Without a seed the rows come in their own order."""

    def __init__(self, dataset: Dataset, global_size: int, seed: int | None = None, rank: int = 0, ranks: int = 1):
        self._dataset, self._global_size, self._seed = dataset, global_size, seed
        self._size = -(-global_size // ranks)
        self._offset = rank * self._size
        self.per_epoch = -(-dataset.rows // global_size)
        self._order = functools.lru_cache(maxsize=2)(functools.partial(ShuffledOrder, dataset.rows))
        self._ordering = threading.Lock()  # so that a window is mixed once

    def __getitem__(self, index: int) -> Batch:
        return self._read(range(index, index + 1))[0]

    def stream(self, start: int, stop: int) -> Generator[Batch, None, None]:
        """Batches [start, stop), read ahead on other threads, several at a time where they are small."""
        schema = self._dataset.schema
        together = max(1, _READ_VALUES // (self._size * (schema.id_columns + schema.dense_features)))
        reads = (range(first, min(first + together, stop)) for first in range(start, stop, together))
        with ThreadPoolExecutor(_THREADS, "input") as reader:
            pending = collections.deque(reader.submit(self._read, one) for one in itertools.islice(reads, _AHEAD))
            while pending:
                batches = pending.popleft().result()
                pending.extend(reader.submit(self._read, one) for one in itertools.islice(reads, 1))
                yield from batches

    def _read(self, indices: range) -> list[Batch]:
        with self._ordering:
            numbers = [self._numbers(index) for index in indices]
        rows, batches, at = self._dataset.take(np.concatenate(numbers)), [], 0
        for index, own in zip(indices, numbers, strict=True):
            part = slice(at, at := at + len(own))
            batch = Batch(
                self._pad(rows.labels[part], 0),
                self._pad(rows.dense[part], 0),
                self._pad(rows.ids[part], -1),
                self._pad(np.ones(len(own), np.float32), 0),
                min(self._global_size, self._dataset.rows - index % self.per_epoch * self._global_size),
                *(None if values is None else self._pad(values[part], 0) for values in (rows.weights, rows.offsets)),
            )
            batches.append(batch)
        return batches

    def _numbers(self, index: int) -> NDArray[np.int64]:
        epoch, place = divmod(index, self.per_epoch)
        first = place * self._global_size
        start = first + self._offset
        stop = min(start + self._size, first + self._global_size, self._dataset.rows)
        return np.arange(start, stop) if self._seed is None else self._order(self._seed, epoch).between(start, stop)

    def _pad(self, values: NDArray[Any], filler: int) -> NDArray[Any]:
        if len(values) == self._size:
            return values
        return np.concatenate([values, np.full((self._size - len(values), *values.shape[1:]), filler, values.dtype)])
