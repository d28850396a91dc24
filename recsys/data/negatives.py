"""`data.negative_rate`: training on a share of the rows that no binary task marks, each of which weighs more."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.data import cache
from recsys.data.batch import Batch
from recsys.data.dataset import Dataset, write_row_list
from recsys.errors import RecsysError
from recsys.randomness import chances, derive_seed


def _is_marked(batch: Batch, binary: tuple[int, ...]) -> NDArray[np.bool_]:
    labels = batch.labels if batch.labels.ndim == 2 else batch.labels[:, None]
    return np.asarray((labels[:, binary] == 1).any(axis=1))


@dataclass(frozen=True)
class NegativeSample:
    rate: float
    binary: tuple[int, ...]  # the places of the binary tasks
    folder: Path  # has the list of the rows that are kept
    rows: int
    all_rows: int

    @classmethod
    def draw(cls, train: Dataset, fingerprint: str, settings: Settings, say: Callable[[str], None]) -> "NegativeSample":
        """Whether a row is kept follows from the seed and the row's number."""
        kinds = [task.kind for task in settings.tasks.values()] or ["binary"]
        rate, binary = settings.data.negative_rate, tuple(i for i, kind in enumerate(kinds) if kind == "binary")
        seed = np.uint64(derive_seed(settings.seed, "negatives"))

        def list_rows(folder: Path) -> cache.Built:
            count = negatives = 0

            def kept_rows() -> Iterator[NDArray[np.int64]]:
                nonlocal count, negatives
                for rows, batch in zip(train.chunks(), train.labelled_chunks(), strict=True):
                    marked = _is_marked(batch, binary)
                    kept = marked | (chances(seed, rows) < rate)
                    yield train.stored_numbers(rows[kept])
                    count, negatives = count + int(kept.sum()), negatives + int((kept & ~marked).sum())

            write_row_list(folder, kept_rows())
            if count < train.rows and not negatives:
                raise RecsysError(f"data.negative_rate={rate:g} leaves no negative row among {train.rows:,}; raise it")
            return cache.Built(facts=count)

        inputs = [fingerprint, rate, binary, settings.seed, *filter(None, [settings.data.sample_rows])]
        found = cache.prepare(settings.data.cache_dir, "negatives", inputs, list_rows, say)
        return cls(rate, binary, found.folder, found.facts, train.rows)

    def of(self, train: Dataset) -> Dataset:
        return dataclasses.replace(train.only(self.folder, self.rows), weigh=self._weighed)

    def _weighed(self, batch: Batch) -> Batch:
        """All weights shrink with the number of rows, so that the mean loss estimates that of all rows."""
        weights = np.where(_is_marked(batch, self.binary), 1, 1 / self.rate) * (self.rows / self.all_rows)
        return batch.replace(weights=(weights if batch.weights is None else weights * batch.weights).astype(np.float32))
