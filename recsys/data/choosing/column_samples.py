"""The values that some columns hold, counted over the whole of a small table and over parts of a large one."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import polars as pl

from recsys.data.reading.fields import BrokenFile, SourceFile, Span, Wanted, bare, bare_series
from recsys.data.reading.parquet import UnreadableType

MOST_ROWS, MOST_FIELDS = 1 << 18, 1 << 23
_MOST_PARTS = 8  # of a large table
_STRETCHES = 32
_Thing = TypeVar("_Thing")


def _no_values() -> pl.DataFrame:
    return pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})


@dataclass
class ColumnSample:
    """`counts` has each distinct `value` and its `count`, and `items` the same for what lists hold."""

    counts: pl.DataFrame = field(default_factory=_no_values)
    items: pl.DataFrame = field(default_factory=_no_values)
    rows: int = 0
    decimal_comma: bool = False

    @property
    def is_empty(self) -> bool:
        return self.counts.is_empty() and self.items.is_empty()

    def add(self, values: pl.Series) -> None:
        self.rows += len(values)
        if values.dtype.is_nested():
            self.items = _counted(self.items, values.explode())
        else:
            self.counts = _counted(self.counts, values)


def _counted(counts: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
    more = values.drop_nulls().rename("value").value_counts().cast({"count": pl.Int64})
    return pl.concat([counts, more]).group_by("value").sum() if len(counts) else more


def sample_columns(files: Sequence[SourceFile], marks: Mapping[str, Sequence[str]]) -> dict[str, ColumnSample]:
    """`marks` has each column's marks of missing values. A column that is empty so far is followed to the end."""
    samples = {name: ColumnSample() for name in marks}
    parts = _spread([(file, span) for file in _spread(files)[:_MOST_PARTS] for span in file.spans()])
    parts += [(file, Span()) for file in _spread(files)[_MOST_PARTS:]]

    def add(file: SourceFile, names: list[str], table: pl.DataFrame) -> None:
        named = zip(names, table, strict=False)
        table = table.select(
            one.name if one.dtype.is_nested() else bare(pl.col(one.name), marks[name]) for name, one in named
        )
        for name, values in zip(names, table, strict=True):
            samples[name].add(values)
            samples[name].decimal_comma |= file.decimal_comma

    most = min(MOST_ROWS, MOST_FIELDS // max(len(marks), 1))
    left, unfinished = most, []
    for place, (file, span) in enumerate(parts if marks else ()):
        allowed = min(left, max(left // min(len(parts) - place, _MOST_PARTS), most // _MOST_PARTS))
        passed, is_whole, tables = 0.0, bool(allowed), _tables(file, span, list(marks))
        for table, done in itertools.islice(tables, _MOST_PARTS if allowed else 0):
            share = min(left, math.ceil(allowed * max(done - passed, 1 / _MOST_PARTS)))
            add(file, list(marks), _stretches(table, share))
            left, passed, is_whole = left - min(len(table), share), done, is_whole and len(table) <= share
        unfinished += [(file, span)] * (not is_whole or next(tables, None) is not None)
    for file, span in unfinished:
        if empty := [name for name, sample in samples.items() if sample.is_empty]:
            for table, _ in _tables(file, span, empty):
                add(file, empty, table)
                if not any(samples[name].is_empty for name in empty):
                    break
    return samples


def first_values(files: Sequence[SourceFile], name: str, marks: Sequence[str]) -> pl.Series:
    """Returns the values that are not missing, of the first chunk that has any."""
    for file in files:
        for table, _ in _tables(file, Span(), [name]):
            values = table.to_series()
            values = values.filter(values.list.len() > 0) if values.dtype.is_nested() else bare_series(values, marks)
            if len(values := values.drop_nulls()):
                return values
    return pl.Series(dtype=pl.String)


def _tables(file: SourceFile, span: Span, names: list[str]) -> Iterator[tuple[pl.DataFrame, float]]:
    """Only a fault in a file's first chunk is told here. Parsing meets any other, and knows its line."""
    is_first = span.start == 0
    try:
        for chunk in file.chunks(span, Wanted(names, ())):
            yield chunk.split().table, chunk.done
            is_first = False
    except BrokenFile as error:
        if is_first or isinstance(error, UnreadableType):
            raise file.fault(file.first_line + error.fault.line, error.fault.what) from None


def _stretches(table: pl.DataFrame, rows: int) -> pl.DataFrame:
    """Returns about this many rows, in evenly spaced runs: single rows would hide that neighbours share a user."""
    if len(table) <= rows:
        return table
    period = math.ceil(len(table) / _STRETCHES)
    return table.filter(pl.int_range(pl.len()) % period < period * rows / len(table))


def _spread(things: Sequence[_Thing]) -> list[_Thing]:
    """Orders them so that any first few lie far apart: the first, the last, the middle one, and so on."""
    inner = sorted(range(1, len(things) - 1), key=lambda place: f"{place:032b}"[::-1])
    return [things[place] for place in dict.fromkeys([0, len(things) - 1, *inner])]
