"""The stage between parsing and fitting, for a log with joins, histories or a split by time."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.carried import Carried
from recsys.data.columns import Columns, Join
from recsys.data.day import Day
from recsys.data.events import histories, joins
from recsys.data.events.engine import open_engine
from recsys.data.events.parts import ColumnPart
from recsys.data.hashing import hash_rows
from recsys.data.jagged import lengths_of
from recsys.data.parquet_files import parquet_writer, write_frames
from recsys.data.preparing.parsing import Parsed, piece_path, stored_piece
from recsys.data.preparing.pieces import ParsedPiece
from recsys.data.preparing.work import WorkContext, WorkQueue
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.times import written
from recsys.errors import RecsysError, counted
from recsys.files import sync

_MOST_THREADS = 4  # each needs its share of the engine's memory


@dataclass(frozen=True)
class ParsedFiles:
    """The parsed pieces of some files."""

    files: list[SourceFile]
    pieces: list[ParsedPiece]


@dataclass(frozen=True)
class FoundHistory:
    """`spans` has two int64 for each row of all splits' sources, which count the rows of `events`."""

    events: Path
    slot: str
    spans: Path


@dataclass(frozen=True)
class Assembled:
    pieces: dict[str, list[ParsedPiece]]  # by split
    parsed: list[Parsed]
    histories: dict[int, FoundHistory]  # by the number of the category
    times: NDArray[np.int64] | None = None  # of the rows of data.path, if they are in that order


@dataclass(frozen=True)
class _SideJob:
    whole: Columns
    number: int
    source: ParsedFiles
    folder: Path


@dataclass(frozen=True)
class _JoinJob:
    whole: Columns
    sources: list[list[ParsedPiece]]
    by_time: bool
    folder: Path


@dataclass(frozen=True)
class _Joined:
    pieces: list[tuple[int, Parsed]]  # with the number of its source
    matched: list[int]


@dataclass(frozen=True)
class _HistoryJob:
    timeline: histories.Timeline
    log: Path
    folder: Path
    day: Day
    carried: Carried | None


def assemble(
    queue: WorkQueue,
    whole: Columns,
    log: dict[str, ParsedFiles],
    sides: Sequence[ParsedFiles],
    by_time: bool,
    folder: Path,
    day: Day,
    carried: Carried | None,
    tell: Callable[[str], None],
) -> Assembled:
    """The jobs run one after the other, since each may take all of the engine's memory."""
    for number, source in enumerate(sides):
        if carried and not source.files:
            (path := joins.side_path(folder, number)).parent.mkdir(exist_ok=True)
            shutil.copyfile(joins.side_path(carried.folder, number), path)
        else:
            list(queue.run(f"Storing side table {number + 1}", _store_side, [_SideJob(whole, number, source, folder)]))
    job = _JoinJob(whole, [source.pieces for source in log.values()], by_time, folder)
    (done,), work = queue.run("Joining", _join, [job]), queue.folder_of("Joining", 0)
    for piece in (piece for source in (*log.values(), *sides) for piece in source.pieces):
        piece.path.unlink(missing_ok=True)
    rows = sum(parsed.note.rows for _, parsed in done.pieces)
    for join, side, matched in zip(whole.joins, sides, done.matched, strict=True):
        if not matched:
            raise RecsysError(_never_matches(whole, join, log["train"].files, side.files))
        tell(joins.matches(join.name, matched, rows))
    found: dict[int, FoundHistory] = {}
    for timeline in histories.timelines_of(whole):
        title = f"Finding histories {timeline.number + 1}"
        finding = _HistoryJob(timeline, work / "log.parquet", folder, day, carried)
        ((having, late),) = queue.run(title, _find_histories, [finding])
        if late and timeline.number == 0 and whole.time and carried and carried.complete_from is not None:
            tell(
                f"warning: {counted(late, 'row')} came later than the earlier run's data.max_lateness_hours allows, "
                f"with times before {written(carried.complete_from, whole.time)}; their histories may lack events"
            )
        tell(histories.coverage((whole.categories[number].name for number in timeline.values), having, rows))
        events, spans = (queue.folder_of(title, 0) / name for name in ("events.parquet", "spans.bin"))
        found |= {number: FoundHistory(events, slot, spans) for number, slot in timeline.values.items()}
    (work / "log.parquet").unlink(missing_ok=True)
    pieces: dict[str, list[ParsedPiece]] = {split: [] for split in log}
    for number, (source_number, parsed) in enumerate(done.pieces):
        piece = ParsedPiece(piece_path(work, number), parsed.note.rows, parsed.size, True, parsed.bag_totals)
        pieces[list(log)[source_number]].append(piece)
    times = np.asarray(np.memmap(work / "times.bin", np.int64, "r")) if by_time else None
    return Assembled(pieces, [parsed for _, parsed in done.pieces], found, times)


def _never_matches(whole: Columns, join: Join, log: list[SourceFile], side: list[SourceFile]) -> str:
    own = [
        f"{side[0].path} has {joins.example(side, join.right_key, whole)}" if side else "the stored table has others"
    ]
    if not {*join.key} & {name for other in whole.joins for name in other.columns}:
        own.insert(0, f"{log[0].path} has {joins.example(log, join.key, whole)}")
    return f"data.join.{join.name}: no row has a match; {', and '.join(own)}. Check that both write the key alike"


def _threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)


def _store_side(context: WorkContext, job: _SideJob) -> None:
    join = job.whole.joins[job.number]
    part, path = ColumnPart.of_side(job.whole, join), joins.side_path(job.folder, job.number)
    frames = (part.placed(piece.load().drop("short")) for piece in job.source.pieces)
    with open_engine(context.folder / "spill", threads=_threads()) as engine:
        joins.write_side(engine, frames, path, job.whole, join, job.source.files)


def _log_frames(context: WorkContext, job: _JoinJob) -> Iterator[pl.DataFrame]:
    """Rows of one time are put in the order of their hashes, on which that of the files has no bearing."""
    part, seen, count = ColumnPart.of_log(job.whole), set[Path](), sum(map(len, job.sources))
    for done, (source, piece) in enumerate((i, piece) for i, own in enumerate(job.sources) for piece in own):
        context.advance(0.3 * done / count)
        frame = part.placed(piece.load().drop("short"))
        frame = frame.with_columns(pl.Series("lot", hash_rows(frame))) if job.by_time else frame
        # A file that serves two splits holds its events once.
        yield frame.with_columns(source=pl.lit(source, pl.UInt8), is_event=piece.path not in seen)
        seen.add(piece.path)


def _join(context: WorkContext, job: _JoinJob) -> _Joined:
    """Writes the final pieces, and beside them what histories and the split need of each row."""
    whole, folder = job.whole, context.folder
    write_frames(folder / "parsed.parquet", _log_frames(context, job))
    sides = [
        joins.side_of(whole, one, joins.side_path(job.folder, i), one.columns) for i, one in enumerate(whole.joins)
    ]
    narrow = [*dict.fromkeys(slot for timeline in histories.timelines_of(whole) for slot in timeline.slots), "is_event"]
    order = "source, time, lot" if job.by_time else "log.file_row_number"
    done, total = _Joined([], [0] * len(sides)), sum(piece.rows for piece in itertools.chain(*job.sources))
    with (
        open_engine(folder / "spill", threads=_threads()) as engine,
        parquet_writer(folder / "log.parquet") as write_narrow,
        (folder / "times.bin").open("wb") as times,
    ):
        for frame in joins.joined(engine, folder / "parsed.parquet", whole, sides, order):
            write_narrow(frame.select(narrow))
            done.matched[:] = (count + int(frame[f"m{i}"].sum()) for i, count in enumerate(done.matched))
            for (source,), own in frame.partition_by("source", as_dict=True).items():
                if job.by_time and source == 0:
                    times.write(np.ascontiguousarray(own["time"].to_numpy()).data)
                values = own.select(pl.exclude("^([xwosm][0-9]+|time|lot|source|is_event)$"), short=False)
                done.pieces.append((source, stored_piece(values, whole, piece_path(folder, len(done.pieces)))))
            context.advance(0.3 + 0.7 * sum(parsed.note.rows for _, parsed in done.pieces) / total)
    (folder / "parsed.parquet").unlink()
    for name in ("log.parquet", "times.bin"):  # before the job counts as done
        sync(folder / name)
    return done


def _find_histories(context: WorkContext, job: _HistoryJob) -> tuple[int, int]:
    """Returns how many rows have any event, and how many are too late for the events that were carried over."""
    events, timeline, having, late = context.folder / "events.parquet", job.timeline, 0, 0
    earlier = timeline.last_events_path(job.carried.folder) if job.carried else None
    repeats = any(map(job.day.shares_events, job.carried.days if job.carried else ()))
    with open_engine(context.folder / "spill", threads=_threads()) as engine:
        histories.write_events(engine, timeline, job.log, events, earlier, repeats)
        if job.carried and job.carried.complete_from is not None:
            late = engine.whole(
                f"SELECT count(*) FROM log WHERE is_event AND time < {job.carried.complete_from}"
            ).item()
        context.advance(0.3)
        histories.write_last_events(
            engine, timeline, events, timeline.last_events_path(job.folder), job.day.complete_from
        )
        context.advance(0.4)
        with (context.folder / "spans.bin").open("wb") as file:
            for found in histories.find_spans(engine, timeline, events, job.log, context.folder):
                file.write(found.spans.ravel().data)
                having += int(np.count_nonzero(lengths_of(found.spans)))
                context.advance(0.9)
    for path in (events, context.folder / "spans.bin"):
        sync(path)
    return having, late
