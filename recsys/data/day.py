"""What tells one day's data from another's: the content of its files, its times, and the dates in its paths."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from recsys.data.cache import digest_files

_DATE = re.compile(r"(?<!\d)(20\d\d)[-_]?(0[1-9]|1[0-2])[-_]?(0[1-9]|[12]\d|3[01])(?!\d)")


class Day(BaseModel, frozen=True):
    """It describes the rows of `data.path`, however many days they cover."""

    digests: tuple[str, ...] = ()  # of each file
    held_out: tuple[str, ...] = ()  # the digests of the other splits' files, whose events are stored too
    dates: tuple[str, str] | None = None  # the first and the last
    times: tuple[int, int] | None = None  # likewise, in nanoseconds
    span: str | None = None  # those times in words
    complete_from: int | None = None  # a row of this time or later finds all of its history in the stored events

    @classmethod
    def of_files(cls, paths: Sequence[Path]) -> "Day":
        found = (_DATE.findall(f"{path.parent.name}/{path.name}") for path in paths)
        dates = ["-".join(own[-1]) for own in found if own]
        digests = tuple(digest_files([path], sampled=True)[:16] for path in paths)
        return cls(digests=digests, dates=(min(dates), max(dates)) if dates else None)

    @property
    def name(self) -> str | None:
        return self.dates and " to ".join(dict.fromkeys(self.dates))

    def is_older_than(self, other: "Day") -> bool:
        if self.times and other.times:
            return self.times[1] < other.times[1]
        return bool(self.dates and other.dates and self.dates[1] < other.dates[1])

    def repeats(self, other: "Day") -> bool:
        is_same_span = self.times is not None and self.times == other.times
        return is_same_span or not set(self.digests).isdisjoint(other.digests)

    def shares_events(self, other: "Day") -> bool:
        return self.repeats(other) or not {*self.digests, *self.held_out}.isdisjoint((*other.digests, *other.held_out))
