"""Batches of one static shape, in which no row is dropped or counted twice."""

import collections
import functools
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys.data.dataset import Dataset
from recsys.data.order import ShuffledOrder

_AHEAD = 4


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
        self._order = functools.lru_cache(maxsize=1)(functools.partial(ShuffledOrder, dataset.rows))

    def __getitem__(self, index: int) -> Batch:
        epoch, place = divmod(index, self.per_epoch)
        first = place * self._global_size
        start = first + self._offset
        stop = min(start + self._size, first + self._global_size, self._dataset.rows)
        numbers = np.arange(start, stop) if self._seed is None else self._order(self._seed, epoch).between(start, stop)
        rows = self._dataset.take(numbers)
        return Batch(
            self._pad(rows.labels, 0),
            self._pad(rows.dense, 0),
            self._pad(rows.ids, -1),
            self._pad(np.ones(len(numbers), np.float32), 0),
            min(self._global_size, self._dataset.rows - first),
            *(None if values is None else self._pad(values, 0) for values in (rows.weights, rows.offsets)),
        )

    def stream(self, start: int, stop: int) -> Generator[Batch, None, None]:
        """Batches [start, stop), read ahead on another thread."""
        with ThreadPoolExecutor(1, "input") as reader:
            pending = collections.deque(reader.submit(self.__getitem__, i) for i in range(start, stop)[:_AHEAD])
            for index in range(start + _AHEAD, stop + _AHEAD):
                batch = pending.popleft().result()
                if index < stop:
                    pending.append(reader.submit(self.__getitem__, index))
                yield batch

    def _pad(self, values: NDArray[Any], filler: int) -> NDArray[Any]:
        if len(values) == self._size:
            return values
        return np.concatenate([values, np.full((self._size - len(values), *values.shape[1:]), filler, values.dtype)])
