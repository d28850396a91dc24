"""From the counts of each group of pieces, and those that an earlier run carries over, to a vocabulary.

The sums pass by in blocks, so memory grows with the vocabulary that is kept and not with the ids that occur.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.config.features import FeatureSettings
from recsys.data.carried import waiting_path
from recsys.data.parquet_files import scan_parquet, write_frames
from recsys.data.preparing.counts import BLOCK, Counts, StoredCounts, added_up
from recsys.data.preparing.work import WorkContext
from recsys.data.vocabulary import UNSEEN_ROW, Vocabulary
from recsys.errors import RecsysError
from recsys.files import whole_or_absent

MOST_GROWN = 20_000_000  # ids, where there is no max_vocabulary_size
MOST_WAITING = 2_000_000


@dataclass(frozen=True)
class MergeJob:
    counts: list[StoredCounts]
    category: int
    settings: FeatureSettings
    folder: Path
    earlier: Path | None  # has the vocabulary that grows

    @property
    def most_ids(self) -> int | None:
        return self.settings.max_vocabulary_size or (MOST_GROWN if self.earlier else None)


@dataclass(frozen=True)
class Merged:
    size: int  # of the table
    left_out: int  # ids that are frequent enough, but found no room


class _Best:
    """Keeps the `room` keys of the highest merit, and of equals the lowest. They come, and stay, in ascending order."""

    def __init__(self, room: int | None, merit: Callable[[Counts], NDArray[np.int64]]) -> None:
        self._room, self._merit = room, merit
        self._parts: list[Counts] = []
        self._held = self.offered = 0
        self._least: int | None = None  # the merit that a further key must beat

    def add(self, more: Counts) -> None:
        self.offered += len(more.keys)
        self._parts.append(more := more if self._least is None else more.take(self._merit(more) > self._least))
        self._held += len(more.keys)
        if self._room is not None and self._held > 1.5 * self._room + BLOCK:
            self.kept()

    def kept(self) -> Counts:
        self._parts = [kept := Counts.joined(self._parts)]
        if self._room is not None and self._held > self._room:
            merits = self._merit(kept)
            self._least = least = np.sort(merits)[-self._room or -1]  # `np.partition` is slow among equal values
            chosen = merits > least
            chosen[np.flatnonzero(merits == least)[: self._room - np.count_nonzero(chosen)]] = True
            self._parts, self._held = [kept.take(chosen)], self._room
        return self._parts[0]


@dataclass(frozen=True)
class _Waiting:
    """The keys that were too rare in earlier runs. An `age` is the number of runs since the key was last seen."""

    counts: Counts
    ages: NDArray[np.int32]

    @classmethod
    def read(cls, run: Path | None, category: int) -> "_Waiting":
        if run is None or not (path := waiting_path(run, category)).exists():
            return cls(Counts.joined([]), np.empty(0, np.int32))
        table = scan_parquet(path).collect().sort("key")
        return cls(Counts(table["key"].to_numpy(), table["count"].to_numpy()), table["age"].to_numpy())

    def ages_now(self, sums: Counts) -> NDArray[np.int32]:
        if not len(self.ages):
            return np.zeros(len(sums.keys), np.int32)
        places = self.counts.keys.searchsorted(sums.keys).clip(max=len(self.ages) - 1)
        before = self.counts.take(places)
        is_unseen = (before.keys == sums.keys) & (before.counts == sums.counts)
        return np.where(is_unseen, self.ages[places] + 1, 0).astype(np.int32)


def merge_counts(context: WorkContext, jobs: list[MergeJob]) -> list[Merged]:
    return [_merge(job, context.folder) for job in jobs]


def _merge(job: MergeJob, scratch: Path) -> Merged:
    """Gives rows to the keys seen `min_count` times: past the cap to the most frequent, and of equals the lowest."""
    known = Vocabulary.read(job.earlier, job.category) if job.earlier else Vocabulary()
    waiting, least = _Waiting.read(job.earlier, job.category), job.settings.min_count or 1
    frequent = _Best(job.most_ids and max(job.most_ids - len(known.keys), 0), lambda sums: sums.counts)
    rare = _Best(MOST_WAITING, lambda sums: sums.counts - waiting.ages_now(sums))  # a sighting lets an id wait one run
    for sums in added_up(job.counts, waiting.counts, scratch):
        sums = sums.take(known.rows_of(sums.keys) == UNSEEN_ROW) if len(known.keys) else sums
        frequent.add(sums.take(sums.counts >= least) if least > 1 else sums)
        rare.add(sums.take(sums.counts < least))
    (path := waiting_path(job.folder, job.category)).parent.mkdir(exist_ok=True)
    if rare.offered:
        kept = rare.kept()
        table = pl.DataFrame({"key": kept.keys, "count": kept.counts, "age": waiting.ages_now(kept)})
        with whole_or_absent(path) as partial:
            write_frames(partial, [table], "zstd")
    new = frequent.kept().keys
    if (total := len(known.keys) + len(new)) > 2**31 - 4:
        raise RecsysError(f"a vocabulary would have {total:,} ids, past the limit; set data.max_vocabulary_size")
    (vocabulary := known.grown(new)).write(job.folder, job.category)
    return Merged(vocabulary.size, frequent.offered - len(new))
