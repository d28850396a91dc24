"""New rows for a trained model get the joined columns and the histories that they do not have themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from recsys.data.columns import Columns
from recsys.data.events.engine import Engine, open_engine
from recsys.data.events.histories import Timeline, coverage, find_spans, last_of, timelines_of, write_events
from recsys.data.events.joins import Side, joined, matches, side_of, side_path, write_side
from recsys.data.events.needs import cut_histories, for_scoring, needs_of, traced, verified
from recsys.data.events.parts import ColumnPart, with_needs
from recsys.data.jagged import lengths_of, places_in
from recsys.data.parquet_files import scan_parquet, write_frames
from recsys.data.progress import warning_to
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.keys import as_lists
from recsys.data.reading.reader import read_values
from recsys.data.reading.side_files import Sides
from recsys.errors import RecsysError, counted
from recsys.files import Scratch


@dataclass(frozen=True)
class EventFiles:
    """The log and the side tables that the user names, in place of those that the run stores."""

    events: Sequence[SourceFile] = ()
    sides: Sides = field(default_factory=dict)


class Completion:
    """`part` is what to read from the files. Where they lack something, it takes a pass over them to find it."""

    def __init__(
        self, files: Sequence[SourceFile], columns: Columns, run: Path, sources: EventFiles, say: Callable[[str], None]
    ) -> None:
        self._whole, self._run, self._say, self._warn = with_needs(columns), run, say, warning_to(say)
        self._newer: dict[str, Path] = {}
        self._events: dict[int, pl.Series] = {}  # by the number of a history's category
        self._spans: dict[int, np.ndarray] = {}
        self._joined: Path | None = None
        names, taken, histories = needs_of(files, self._whole)
        self.part = ColumnPart.of(for_scoring(self._whole), names)
        self._refuse_unused(sources, bool(histories), taken)
        if not histories and not taken:
            return
        self._scratch = Scratch()
        self._folder, lacking = self._scratch.path, {columns.number_of(one.name) for one in histories}
        with open_engine(self._folder / "spill") as engine:
            for number, join in enumerate(columns.joins):
                if own := sources.sides.get(join.name):
                    self._newer[join.name] = side_path(self._folder, number)
                    part = ColumnPart.of_side(self._whole, join)
                    frames = (part.placed(read.values) for read in read_values(own, part.columns, self._warn))
                    write_side(engine, frames, self._newer[join.name], self._whole, join, own)
            self._joined = self._join(engine, files, self.part, taken, "rows")
            if histories:
                self._point_out_timeless(engine)
            timelines = [one for one in timelines_of(self._whole) if lacking & one.values.keys()]
            log = self._read_log(engine, sources.events, timelines) if sources.events else None
            for timeline in timelines:
                self._find(engine, timeline, log, lacking)

    def completed(self, values: pl.DataFrame, first: int) -> pl.DataFrame:
        """Returns all values of the rows from row `first` on, given those that were read."""
        values = self.part.placed(values)
        if self._joined:
            added = scan_parquet(self._joined).slice(first, len(values))
            values = values.with_columns(added.drop(values.columns, strict=False).collect())
        for number, every in self._spans.items():
            spans = every[first : first + len(values)]
            events = as_lists(self._events[number].gather(places_in(spans)), lengths_of(spans))
            values = values.with_columns(events.rename(f"k{number}"))
        return values

    def _point_out_timeless(self, engine: Engine) -> None:
        assert self._joined is not None
        assert self._whole.time is not None
        engine.view("done", self._joined)
        if count := engine.whole("SELECT count(*) FROM done WHERE time IS NULL").item():
            text = f"{counted(count, 'row')} without a {self._whole.time.column} will see every event"
            if self._whole.label_names:
                text = f"warning: {text}, their own too if they are among them, which flatters the metrics"
            self._say(text)

    def _refuse_unused(self, sources: EventFiles, needs_events: bool, taken: dict[str, set[str]]) -> None:
        if sources.events and not needs_events:
            why = "the input has the histories itself" if self._whole.histories else "the run has no data.histories"
            raise RecsysError(f"events is where histories come from, but {why}")
        for name in sources.sides.keys() - taken.keys() if not sources.events else ():
            raise RecsysError(f"data.join.{name}.path would not be read, since the input has that table's columns")

    def _join(
        self, engine: Engine, files: Sequence[SourceFile], part: ColumnPart, taken: dict[str, set[str]], name: str
    ) -> Path:
        """Returns a file of what histories need of each row, and of what the side tables add to it."""
        sides: list[Side] = []
        for number, join in enumerate(self._whole.joins):
            if join.name in taken:
                path = self._newer.get(join.name) or verified(side_path(self._run, number))
                sides.append(side_of(self._whole, join, path, taken[join.name]))
        read, done = self._folder / f"{name}-read.parquet", self._folder / f"{name}.parquet"
        frames = (part.placed(one.values) for one in read_values(files, part.columns, lambda _: None))
        if name == "rows":
            time = pl.col("time") if part.columns.time else pl.lit(None, pl.Int64)
            frames = (frame.select(pl.col("^x[0-9]+$"), time=time) for frame in frames)
        write_frames(read, (frame.with_columns(is_event=True) for frame in frames))
        write_frames(done, joined(engine, read, self._whole, sides, "log.file_row_number"))
        engine.view("done", done)
        for i, side in enumerate(sides if name == "rows" else ()):
            matched, rows = engine.whole(f"SELECT count(*) FILTER (m{i}), count(*) FROM done").row(0)
            self._say("warning: " * (matched == 0) + matches(side.join.name, matched, rows))
        return done

    def _read_log(self, engine: Engine, files: Sequence[SourceFile], timelines: Sequence[Timeline]) -> Path:
        whole = self._whole
        assert whole.time is not None
        used = {number for timeline in timelines for number in timeline.values}
        histories = [one for one in whole.histories if whole.number_of(one.name) in used]
        needs = {whole.time.column, *(name for one in histories for name in (one.of, *one.by))}
        names, taken = traced(files, whole, needs | {one.where.column for one in histories if one.where})
        return self._join(engine, files, ColumnPart.of(whole.without_truth(), names), taken, "log")

    def _find(self, engine: Engine, timeline: Timeline, log: Path | None, lacking: set[int]) -> None:
        assert self._joined is not None
        if log:
            write_events(engine, timeline, log, events := self._folder / f"events-{timeline.number}.parquet")
        else:
            events = verified(timeline.last_events_path(self._run))
        found = list(find_spans(engine, timeline, events, self._joined, self._folder))
        spans, numbers = np.concatenate([one.spans for one in found]), sorted(lacking & timeline.values.keys())
        for number in numbers:
            values = scan_parquet(events).select(timeline.values[number])
            self._events[number] = values.collect().to_series().rechunk()
            self._spans[number] = last_of(spans, self._whole.categories[number].keep_last or 0)
        names = [self._whole.categories[number].name for number in numbers]
        self._say(coverage(names, int(np.count_nonzero(lengths_of(spans))), len(spans)))
        if short := sum(one.lacking for one in found):
            self._warn(cut_histories(short, names[0]))
