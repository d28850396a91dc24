"""The first stage: each chunk of a span becomes a piece, an Arrow file of its values, with a note of what was in it."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from recsys.data.columns import Columns
from recsys.data.preparing.work import WorkContext
from recsys.data.reading.fields import BrokenFile, Chunk, Fields, SourceFile, Span, Wanted
from recsys.data.reading.notes import Note, take_note
from recsys.data.reading.values import check_bags, convert
from recsys.files import whole_or_absent


@dataclass(frozen=True)
class Parsed:
    note: Note
    size: int = 0  # of the piece, in bytes
    bag_lengths: list[int] = field(default_factory=list)  # the longest of each category
    largest_keys: list[int] = field(default_factory=list)
    bag_totals: list[int] = field(default_factory=list)  # the ids of each category, with one for an empty bag
    times: tuple[int, int] | None = None  # the first, and the last but for a thousandth, which may be stray


@dataclass(frozen=True)
class ParseJob:
    file: SourceFile
    span: Span
    columns: Columns
    max_bad_rows: int


def find_spans(context: WorkContext, file: SourceFile) -> list[Span]:
    return file.spans()


def piece_path(folder: Path, number: int) -> Path:
    return folder / f"{number}.arrow"


def parse_span(context: WorkContext, job: ParseJob) -> list[Parsed]:
    """Faults come back in the notes: only the caller knows on which line the span starts."""
    pieces: list[Parsed] = []
    try:
        for number, chunk in enumerate(job.file.chunks(job.span, Wanted.of(job.columns))):
            work = functools.partial(_parse_chunk, chunk, job, piece_path(context.folder, number))
            pieces.append(context.remembered(str(number), Parsed, work))
            if sum(piece.note.bad_rows for piece in pieces) > job.max_bad_rows:
                break
            context.advance(chunk.done)
    except BrokenFile as error:
        pieces.append(Parsed(Note(broken=error.fault)))
    return pieces


def _parse_chunk(chunk: Chunk, job: ParseJob, path: Path) -> Parsed:
    piece, parsed = make_piece(chunk.split(), job.file, job.columns)
    _write(piece, path)
    return parsed


def stored_piece(values: pl.DataFrame, columns: Columns, path: Path) -> Parsed:
    """Makes a piece of values that are checked already."""
    piece, parsed = _measured(values, columns, Note(rows=len(values)))
    _write(piece, path)
    return parsed


def _write(piece: pl.DataFrame, path: Path) -> None:
    with whole_or_absent(path) as partial, partial.open("wb") as file:
        piece.write_ipc(file)


def make_piece(fields: Fields, file: SourceFile, columns: Columns) -> tuple[pl.DataFrame, Parsed]:
    if not columns.reads_as_format_1:
        check_bags(fields, columns, "+data.features.{}.separator")
    values = convert(fields, file, columns)
    piece = values.table.with_columns(short=pl.col("count") < len(file.names))
    return _measured(piece.drop("line", "count", "open_ended"), columns, take_note(fields, values, file, columns))


def _measured(piece: pl.DataFrame, columns: Columns, note: Note) -> tuple[pl.DataFrame, Parsed]:
    """A piece has no values of `columns.histories`."""
    keys = [piece[f"k{i}"] for i in range(len(columns.categories) - len(columns.histories))]
    lengths = [one.list.len().max() if one.dtype.is_nested() else 1 for one in keys]
    largest = [(one.list.max() if one.dtype.is_nested() else one).max() for one in keys]
    totals = [int(one.list.len().clip(1).sum()) if one.dtype.is_nested() else len(one) for one in keys]
    piece = pl.DataFrame([_narrow(column) for column in piece])
    size = int(piece.estimated_size())
    known = piece["time"].drop_nulls().to_numpy() if "time" in piece else np.empty(0)
    times = (
        (int(known.min()), int(np.partition(known, late := 999 * (len(known) - 1) // 1000)[late]))
        if len(known)
        else None
    )
    return piece, Parsed(note, size, [n or 1 for n in lengths], [n or 0 for n in largest], totals, times)  # type: ignore[misc]


def _narrow(column: pl.Series) -> pl.Series:
    """Halves a column that loses nothing by it, as Criteo's do."""
    if column.dtype == pl.UInt64 and not column.to_numpy().max(initial=0) >> 32:
        return column.cast(pl.UInt32, wrap_numerical=True)
    if column.dtype == pl.Float64 and ((narrow := column.cast(pl.Float32)).cast(pl.Float64) == column).all():
        return narrow
    return column
