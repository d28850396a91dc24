"""Each row's earlier events.

The events that a history may hold are sorted once, by whose they are, by time and by value. A row's history is then a
span of them: those of its user whose time is strictly before its own.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.columns import Columns, Label
from recsys.data.events.engine import Engine
from recsys.data.events.joins import share_of
from recsys.data.events.parts import key_slots
from recsys.data.parquet_files import write_frames
from recsys.data.paths import EVENTS
from recsys.files import whole_or_absent

NO_TIME = 2**63 - 1  # stands for the time of a row that has none, which is after every event


@dataclass(frozen=True)
class Timeline:
    """The histories that hold the same events, and the slots that those are read from."""

    number: int
    by: list[str]
    mark: str | None
    values: dict[int, str]  # by the number of each history's category
    order: list[str]
    longest: int

    @property
    def slots(self) -> list[str]:
        return [*dict.fromkeys([*self.by, "time", *self.values.values(), *self.order, *filter(None, [self.mark])])]

    def last_events_path(self, parent: Path) -> Path:
        return parent / EVENTS / f"last-{self.number}.parquet"


class FoundSpans(NamedTuple):
    spans: NDArray[np.int64]  # [rows, 2]
    lacking: int  # rows that would see events which are no longer stored


def timelines_of(whole: Columns) -> list[Timeline]:
    found: list[Timeline] = []
    kinds: dict[tuple[tuple[str, ...], Label | None], None] = dict.fromkeys(
        (one.by, one.where) for one in whole.histories
    )
    for by, where in kinds:
        own = [one for one in whole.histories if (one.by, one.where) == (by, where)]
        values = {whole.number_of(one.name): f"k{whole.number_of(one.of)}" for one in own}
        order = [f"{letter}{whole.ordered.index(one.of)}" for one in own for letter in "os"]
        mark = f"w{whole.marks.index(where)}" if where else None
        longest = max(whole.categories[number].keep_last or 0 for number in values)
        found.append(Timeline(len(found), key_slots(whole, by), mark, values, order, longest))
    return found


def write_events(
    engine: Engine, timeline: Timeline, log: Path, path: Path, earlier: Path | None = None, repeats: bool = False
) -> None:
    """Sorts the log's events into `path`, with any `earlier` ones. An event that is nobody's is in no history.

    Only where the log `repeats` a file are equal events taken for one, since with coarse times they may well be two.
    """
    engine.view("log", log)
    kept = " AND ".join(["is_event", *filter(None, [timeline.mark]), *(f"{slot} != 0" for slot in timeline.by)])
    slots = ", ".join(slot for slot in timeline.slots if slot != timeline.mark)
    order = ", ".join([*timeline.by, "time", *timeline.order])
    events = own = f"SELECT {slots}, false AS is_cut FROM log WHERE {kept}"
    if earlier:
        engine.view("earlier", earlier)
        same = ", ".join(dict.fromkeys([*timeline.by, "time", *timeline.values.values()]))
        events += f" UNION ALL SELECT {slots}, is_cut FROM earlier" + f" ANTI JOIN ({own}) USING ({same})" * repeats
    write_frames(path, engine.frames(f"{events} ORDER BY {order}"))


def write_last_events(engine: Engine, timeline: Timeline, events: Path, path: Path, complete_from: int | None) -> None:
    """Keeps each user's events that a row of that time or later can see. `is_cut` marks the users who had more."""
    engine.view("events", events)
    by = ", ".join(timeline.by)
    older = f"time < {NO_TIME if complete_from is None else complete_from}"
    query = f"""
        WITH owners AS (
            SELECT {by}, min(file_row_number) AS head, bool_or(is_cut) AS was_cut,
                count(*) FILTER ({older}) - {timeline.longest} AS spare
            FROM events GROUP BY ALL
        )
        SELECT events.* EXCLUDE (file_row_number, is_cut), was_cut OR spare > 0 AS is_cut
        FROM events JOIN owners USING ({by}) WHERE file_row_number >= head + spare ORDER BY file_row_number
    """
    path.parent.mkdir(exist_ok=True)
    with whole_or_absent(path) as partial:
        write_frames(partial, engine.frames(query), "zstd")


def find_spans(engine: Engine, timeline: Timeline, events: Path, rows: Path, scratch: Path) -> Iterator[FoundSpans]:
    """Yields, in the order of the rows, the span of all the earlier events of each. A row with no time has all."""
    engine.view("events", events)
    engine.view("asking", rows)
    write_frames(stops := scratch / "stops.parquet", _stops(engine, timeline))
    engine.view("stops", stops)
    by = ", ".join(timeline.by)
    query = f"""
        WITH owners AS (SELECT {by}, min(file_row_number) AS head, bool_or(is_cut) AS is_cut FROM events GROUP BY ALL)
        SELECT coalesce(stop - head, 0) AS seen, if(seen > 0, head, 0) AS start,
            coalesce(is_cut, false) AND seen < {timeline.longest} AS lacks
        FROM stops LEFT JOIN owners USING ({by}) ORDER BY place
    """
    for frame in engine.frames(query):
        start, seen = frame["start"].to_numpy(), frame["seen"].to_numpy()
        yield FoundSpans(np.stack([start, start + seen], axis=1), int(frame["lacks"].sum()))
    stops.unlink()


def _stops(engine: Engine, timeline: Timeline) -> Iterator[pl.DataFrame]:
    """Sorts the rows in among the events, each before those of its own time, and counts the events that precede it.

    DuckDB's window for that count needs one user's events in memory, and crawls where they do not fit. Its sort spills.
    """
    by, passed = ", ".join(timeline.by), 0
    query = f"""
        SELECT {by}, place FROM (
            SELECT {by}, coalesce(time, {NO_TIME}) AS time, file_row_number AS place FROM asking
            UNION ALL SELECT {by}, time, NULL FROM events
        ) ORDER BY {by}, time, place IS NULL
    """
    for frame in engine.frames(query):
        is_event = frame["place"].is_null()
        yield frame.with_columns(stop=passed + is_event.cast(pl.Int64).cum_sum()).filter(~is_event)
        passed += frame["place"].null_count()


def coverage(names: Iterable[str], having: int, rows: int) -> str:
    """Says how many rows have any event in these histories."""
    text = f"{', '.join(names)}: {share_of(having, rows)} of the rows have an earlier event ({having:,} of {rows:,})"
    return f"data.histories.{text}" if having else f"warning: data.histories.{text}; check its `by` and `where`"


def last_of(spans: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """Returns the spans, [rows, 2], cut to their last `length` events."""
    return np.stack([np.maximum(spans[:, 0], spans[:, 1] - length), spans[:, 1]], axis=1)
