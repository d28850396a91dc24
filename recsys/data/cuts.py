"""Which of the given rows are for training, validation and test."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from recsys.config.sources import FileSource
from recsys.data.paths import KEYS
from recsys.errors import RecsysError
from recsys.randomness import generator

_BLOCK_ROWS = 1 << 16
_NOTES = {"last": "the last rows", "random": "random rows", "kaggle": "the last seventh", "terabyte": "the last file"}


@dataclass(frozen=True)
class Lottery:
    """Deals rows out to three splits at random. Each block of rows gives each split its share, so the totals are exact
    and any stretch of rows can be dealt without the others."""

    seed: int
    totals: tuple[int, int, int]
    share: int  # which of the three

    def _dealt(self, rows: int) -> NDArray[np.int64]:
        """Returns how many of the first `rows` go to each split, at the end of a block."""
        train, valid, test = self.totals
        held = rows * (valid + test) // (train + valid + test)
        tested = held * test // (valid + test)
        return np.array([rows - held, held - tested, tested])

    def pick(self, start: int, stop: int) -> tuple[int, NDArray[np.int64]]:
        first = start - start % _BLOCK_ROWS
        won = []
        for at in range(first, stop, _BLOCK_ROWS):
            counts = self._dealt(min(at + _BLOCK_ROWS, sum(self.totals))) - self._dealt(at)
            lots = generator(self.seed, "split", at).permutation(np.repeat(np.arange(3), counts))
            won.append(at + np.flatnonzero(lots == self.share))
        rows = np.concatenate(won)
        low, high = np.searchsorted(rows, [start, stop])
        return int(self._dealt(first)[self.share] + low), rows[low:high]


@dataclass(frozen=True)
class Cut:
    """Rows [start, stop) of those given for the split `source`, or a lottery's share of them."""

    source: str
    start: int
    stop: int
    lottery: Lottery | None = None

    @property
    def rows(self) -> int:
        return self.lottery.totals[self.lottery.share] if self.lottery else self.stop - self.start

    def pick(self, start: int, stop: int) -> tuple[int, NDArray[np.int64]]:
        """Returns the first number in the cut, and the cut's rows, among the source's rows [start, stop)."""
        start, stop = max(start, self.start) - self.start, min(stop, self.stop) - self.start
        if start >= stop:
            return 0, np.empty(0, np.int64)
        first, rows = self.lottery.pick(start, stop) if self.lottery else (start, np.arange(start, stop))
        return first, rows + self.start


def cut_rows(file_rows: Mapping[str, Sequence[int]], settings: FileSource) -> tuple[dict[str, Cut], str]:
    """Splits the rows, given their number in each file of each split. Also returns a note of what was held out."""
    cuts = _ranges({split: sum(rows) for split, rows in file_rows.items()}, settings)
    if "valid" in cuts:
        if settings.split:
            raise RecsysError(
                f"data.path comes with its own validation rows; set data.split=null, not {settings.split}"
            )
        return cuts, ""
    whole, how = cuts["train"], settings.split or "last"
    with_test = "test" not in cuts
    if how == "terabyte" and (len(file_rows["train"]) < 2 or settings.train_range):
        raise RecsysError("data.split=terabyte holds out the last of several whole files, such as day_23")
    if how in ("kaggle", "terabyte"):
        held = file_rows["train"][-1] if how == "terabyte" else whole.rows // 7
        test = held // 2 * with_test
        valid = held - test
    else:
        valid = round(whole.rows * settings.valid_fraction)
        test = round(whole.rows * settings.test_fraction) * with_test
    counts = {"train": whole.rows - valid - test, "valid": valid, "test": test}
    if not (settings.asks_for_validation or test):
        return cuts, ""
    if counts["train"] < 1 or (valid < 1 and settings.asks_for_validation):
        raise RecsysError(f"data.path has only {whole.rows} rows, too few to hold some out; give data.valid_path")
    if how == "random":
        totals = counts["train"], valid, test
        parts = {
            split: dataclasses.replace(whole, lottery=Lottery(settings.split_seed, totals, i))
            for i, split in enumerate(counts)
        }
    else:
        order = ("train", "test", "valid") if how == "kaggle" else tuple(counts)
        ends = itertools.pairwise(itertools.accumulate((counts[split] for split in order), initial=whole.start))
        parts = {split: Cut("train", *rows) for split, rows in zip(order, ends, strict=True)}
    cuts |= {split: cut for split, cut in parts.items() if cut.rows}
    held_out = " and ".join(split for split in ("valid", "test") if counts[split])
    return {s: cuts[s] for s in KEYS if s in cuts}, f"held out as {held_out}: {_NOTES[how]}"


def _ranges(totals: dict[str, int], settings: FileSource) -> dict[str, Cut]:
    ranges = {"train": settings.train_range, "valid": settings.valid_range, "test": settings.test_range}
    cuts = {}
    for split, rows in ranges.items():
        if rows or split in totals:
            source = split if split in totals else "train"
            start, stop = rows or (0, None)
            cuts[split] = cut = Cut(source, start or 0, stop or totals[source])
            if cut.stop > totals[source] or cut.rows < 1:
                raise RecsysError(f"data.{split}_range goes past the {totals[source]:,} rows of {KEYS[source]}")
    borrowed = [cut for split, cut in cuts.items() if cut.source != split]
    if borrowed and not settings.train_range:
        cuts["train"] = Cut("train", 0, min(cut.start for cut in borrowed))
    train = cuts["train"]
    if train.rows < 1 or any(cut.start < train.stop and train.start < cut.stop for cut in borrowed):
        raise RecsysError(
            "data.valid_range and data.test_range must lie outside the training rows; set data.train_range"
        )
    if len(set(borrowed)) == 2 and max(cut.start for cut in borrowed) < min(cut.stop for cut in borrowed):
        raise RecsysError("data.valid_range and data.test_range overlap; make them the same, or keep them apart")
    return cuts
