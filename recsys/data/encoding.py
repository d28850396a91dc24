"""How a key finds its table row. Key 0 is a missing value, and always row 0."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from recsys.data.dataset import Dataset
from recsys.data.schema import Rows

UNSEEN_ROW = 1
_CHUNK_ROWS = 1 << 17


def hash_rows(keys: NDArray[np.integer], buckets: tuple[int, ...]) -> NDArray[np.integer]:
    """1 + key mod buckets. Criteo's ids are hashes already, so their value needs no mixing."""
    return np.where(keys == 0, 0, 1 + keys % np.array(buckets))


def vocabulary_rows(keys: NDArray[np.integer], vocabularies: list[NDArray[np.int64]]) -> NDArray[np.integer]:
    """2 + the key's place in its feature's ascending vocabulary, or UNSEEN_ROW."""
    rows = np.empty(keys.shape, np.int32)
    for column, vocabulary in enumerate(vocabularies):
        distinct, inverse = np.unique(keys[:, column], return_inverse=True)
        places = np.searchsorted(vocabulary, distinct)
        known = np.searchsorted(vocabulary, distinct, "right") > places
        rows[:, column] = np.where(distinct == 0, 0, np.where(known, 2 + places, UNSEEN_ROW))[inverse]
    return rows


def chunks(dataset: Dataset) -> Iterator[Rows]:
    for start in range(0, dataset.rows, _CHUNK_ROWS):
        yield dataset.take(np.arange(start, min(start + _CHUNK_ROWS, dataset.rows)))


def build_vocabularies(keys: Dataset, min_count: int, max_size: int | None) -> list[NDArray[np.int64]]:
    """Per feature, the keys seen `min_count` times; past `max_size`, the most frequent, and of equals the lowest."""
    counters = [_Counter() for _ in keys.schema.features]
    for chunk in chunks(keys):
        for counter, column in zip(counters, chunk.ids.T, strict=True):
            counter.add(column[column != 0])
    vocabularies = []
    for counter in counters:
        distinct, counts = counter.merge()
        distinct, counts = distinct[counts >= min_count], counts[counts >= min_count]
        vocabularies.append(np.sort(distinct[np.argsort(-counts, kind="stable")[:max_size]]))
    return vocabularies


class _Counter:
    """Counts keys in memory that grows with the distinct ones, merging whenever the unmerged outweigh the merged."""

    def __init__(self) -> None:
        self._parts: list[tuple[NDArray[np.int64], NDArray[np.int64]]] = []

    def add(self, keys: NDArray[np.int64]) -> None:
        self._parts.append(np.unique(keys, return_counts=True))
        if sum(len(distinct) for distinct, _ in self._parts) > 2 * len(self._parts[0][0]):
            self.merge()

    def merge(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        keys, counts = map(np.concatenate, zip(*self._parts, strict=True))
        distinct, inverse = np.unique(keys, return_inverse=True)
        self._parts = [(distinct, np.bincount(inverse, counts).astype(np.int64))]
        return self._parts[0]
