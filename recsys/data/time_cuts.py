"""The split by time, of rows that are in its order. Rows of one time stay together."""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from recsys.config.sources import Table
from recsys.data.columns import Clock
from recsys.data.cuts import Cut
from recsys.data.reading.times import parse_setting, written
from recsys.errors import RecsysError


def given_starts(settings: Table, clock: Clock) -> dict[str, int]:
    """Returns the times at which splits are told to start."""
    given = {"valid": settings.valid_from, "test": settings.test_from}
    starts = {split: parse_setting(text, clock, f"data.{split}_from") for split, text in given.items() if text}
    if len(starts) == 2 and starts["valid"] >= starts["test"]:
        raise RecsysError(f"data.valid_from ({given['valid']}) must be before data.test_from ({given['test']})")
    return starts


def cut_by_time(
    times: NDArray[np.int64], totals: Mapping[str, int], settings: Table, clock: Clock
) -> tuple[dict[str, Cut], str]:
    """`times` are those of data.path, and `totals` the rows given for each split. Also returns a note."""
    if "valid" in totals or ("test" in totals and settings.test_from):
        raise RecsysError("data.path comes with its own held-out rows; to split by time, name only the log's files")
    rows, span = len(times), f"{written(times[0], clock)} to {written(times[-1], clock)} ({clock.zone})"
    given = {split: int(np.searchsorted(times, time)) for split, time in given_starts(settings, clock).items()}
    share = 0 if given or "test" in totals else settings.test_fraction
    test = given.get("test", _between_times(times, rows - round(rows * share), rows))
    wanted = (test if given else rows - round(rows * share)) - round(rows * settings.valid_fraction)
    valid = given.get("valid", _between_times(times, wanted, test) if settings.valid_fraction else test)
    asked = {"train": True, "valid": settings.asks_for_validation, "test": "test" in given or round(rows * share)}
    ends = dict(zip(("train", "valid", "test"), itertools.pairwise((0, valid, test, rows)), strict=True))
    for split, (start, stop) in ends.items():
        if start >= stop and asked[split]:
            key = "data.test_from" if split == "test" or "valid" not in given else "data.valid_from"
            if given:
                raise RecsysError(f"{key} leaves no {split} rows; the log's times run from {span}")
            raise RecsysError(
                f"data.split=time leaves no {split} rows, since too many share a time; they run from {span}"
            )
    cuts = {split: Cut("train", *own) for split, own in ends.items() if own[0] < own[1]}
    note = ", ".join(f"{split} from {written(times[cut.start], clock)}" for split, cut in cuts.items() if cut.start)
    cuts |= {"test": Cut("test", 0, totals["test"])} if "test" in totals else {}
    return cuts, f"by time: {note}" if note else "in the order of time"


def _between_times(times: NDArray[np.int64], row: int, stop: int) -> int:
    """Returns the nearest row at which a new time starts, if possible one after the first and before `stop`."""
    if row >= len(times) or row < 0:
        return max(row, 0)
    row = min(row, max(stop - 1, 0))
    starts = (int(np.searchsorted(times, times[row], side)) for side in ("left", "right"))
    return min(starts, key=lambda start: (not 0 < start < stop, abs(start - row)))
