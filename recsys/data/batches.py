"""Batches of one static shape, in which no row is dropped or counted twice."""

import collections
import functools
import itertools
import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.dataset import Dataset
from recsys.data.id_dropout import IdDropout
from recsys.data.order import ShuffledOrder

_AHEAD, _THREADS = 3, 2
_READ_VALUES = 1 << 21


class Batches:
    """One rank's slices of the global batches.

    Batch number t is a pure function of `seed` and t. Without a seed the rows come in their own order.
    """

    def __init__(
        self,
        dataset: Dataset,
        global_size: int,
        seed: int | None = None,
        rank: int = 0,
        ranks: int = 1,
        dropout: IdDropout | None = None,
    ) -> None:
        self.dataset, self._global_size, self._seed, self._dropout = dataset, global_size, seed, dropout
        self._share = rank, ranks
        self._size = -(-global_size // ranks)
        self._offset = rank * self._size
        self.per_epoch = -(-dataset.rows // global_size)
        self._order = functools.lru_cache(maxsize=2)(functools.partial(ShuffledOrder, dataset.rows))
        self._ordering = threading.Lock()  # so that a window is mixed once

    def in_order(self) -> "Batches":
        return Batches(self.dataset, self._global_size, None, *self._share)

    def __getitem__(self, index: int) -> Batch:
        return self._read(range(index, index + 1))[0]

    def stream(self, start: int, stop: int) -> Generator[Batch, None, None]:
        """Yields batches [start, stop), read ahead on other threads, several at a time where they are small."""
        schema = self.dataset.schema
        together = max(1, _READ_VALUES // (self._size * (schema.ids_in_a_row + schema.dense_features)))
        reads = (range(first, min(first + together, stop)) for first in range(start, stop, together))
        with ThreadPoolExecutor(_THREADS, "input") as reader:
            pending = collections.deque(reader.submit(self._read, one) for one in itertools.islice(reads, _AHEAD))
            while pending:
                batches = pending.popleft().result()
                pending.extend(reader.submit(self._read, one) for one in itertools.islice(reads, 1))
                yield from batches

    def _read(self, indices: range) -> list[Batch]:
        with self._ordering:
            numbers = [self._numbers(index, self._offset) for index in indices]
        taken, batches, at = self.dataset.take(np.concatenate(numbers)).replace(groups=None), [], 0
        for index, own in zip(indices, numbers, strict=True):
            global_rows = min(self._global_size, self.dataset.rows - index % self.per_epoch * self._global_size)
            batch = taken.slice(at, at := at + len(own)).padded(self._size).replace(global_rows=global_rows)
            batch = batch.compact() if len(indices) > 1 else batch
            if self._dropout:
                self._dropout.apply(batch, index, self._offset)
            batches.append(
                batch if batch.bag_values is None or self._share[1] == 1 else self._padded_for_all_ranks(batch, index)
            )
        return batches

    def _padded_for_all_ranks(self, batch: Batch, index: int) -> Batch:
        """Pads `bag_values` to a power of two that every rank's fit in, since collectives need one static shape."""
        with self._ordering:
            numbers = [self._numbers(index, rank * self._size) for rank in range(self._share[1])]
        most = max(self.dataset.count_bag_values(own) for own in numbers)
        spare = (1 << max(most, self._size * 4).bit_length()) - len(batch.bag_values)
        return batch.replace(bag_values=np.pad(batch.bag_values, (0, spare), constant_values=-1))

    def _numbers(self, index: int, offset: int) -> NDArray[np.int64]:
        epoch, place = divmod(index, self.per_epoch)
        first = place * self._global_size
        start = first + offset
        stop = min(start + self._size, first + self._global_size, self.dataset.rows)
        return np.arange(start, stop) if self._seed is None else self._order(self._seed, epoch).between(start, stop)
