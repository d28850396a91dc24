"""What every kind of file offers: spans that can be read apart, and in them chunks of fields."""

import abc
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

import polars as pl

from recsys.data.columns import Columns
from recsys.data.reading.typed import PADDING as PADDING
from recsys.errors import RecsysError, did_you_mean

MAX_COLUMNS = 4096
MAX_FIELD_BYTES = 1 << 20  # in a text file, it is the limit of a whole line
SPAN_BYTES = 64 << 20


class Span(NamedTuple):
    """A span counts bytes of text, or row groups of Parquet. Without a `stop`, it is the whole file."""

    start: int = 0
    stop: int | None = None


class Fault(NamedTuple):
    line: int  # counted from 0 within its chunk
    what: str


class BrokenFile(Exception):
    """A fault past which nothing can be read, or rows would be lost uncounted."""

    def __init__(self, line: int, what: str, remedy: str = "") -> None:
        """The remedy is for a run that is being prepared, and is of no use to whoever scores rows."""
        self.fault, self.without_remedy = Fault(line, f"{what}. {remedy}" if remedy else what), Fault(line, what)


@dataclass(frozen=True)
class Fields:
    """`table` has the wanted columns as c0, c1, ...: text or lists of text, stripped, and null where missing.

    It also has each row's `line`, its `count` of fields, and whether it is `open_ended`, with an empty last field.
    """

    table: pl.DataFrame
    lines: int
    unfinished: bool = False  # the last row ends the file, without a line break


class Wanted(NamedTuple):
    """Which columns to read from a file, and how."""

    names: Sequence[str]
    missing_values: Sequence[str]
    numbers: Sequence[str] = ()  # these may come as Int32, which is faster
    empty_rows: bool = False  # a line of separators alone is a row whose values are all missing
    ids: Sequence[str] = ()  # floats among these become the text of an id, not of a number
    as_format_1: bool = False
    event_separators: Mapping[str, str] = {}  # of the columns that may hold lists of lists

    @classmethod
    def of(cls, columns: Columns) -> "Wanted":
        """Asks for the marks of missing values that all columns share. `convert` applies the others."""
        numbers = [name for name in columns.numbers if name not in (columns.group, *columns.keys)]
        shared = [
            one for one in columns.missing_values if all(one in own for own in columns.own_missing_values.values())
        ]
        ids = [*(category.name for category in columns.categories), *columns.keys]
        bags = {one.name: one.event.separator or "" for one in columns.categories if one.event}
        return cls(columns.names, shared, numbers, not columns.label_names, ids, columns.reads_as_format_1, bags)


class Chunk(NamedTuple):
    done: float  # the share of the span that ends with it
    split: Callable[[], Fields]


@dataclass(frozen=True)
class SourceFile(abc.ABC):
    path: Path
    names: tuple[str, ...]  # of all its columns; those without a name have ""
    first_line: int = field(default=1, kw_only=True)  # the number of the line that the first span starts on
    decimal_comma: bool = field(default=False, kw_only=True)
    is_empty: bool = field(default=False, kw_only=True)  # it has a header and no more
    lists: frozenset[int] = field(default=frozenset(), kw_only=True)  # the places of columns that hold lists
    fractions: frozenset[int] = field(default=frozenset(), kw_only=True)  # and of those typed as floats or decimals
    unit: ClassVar[str] = "line"
    is_stored: ClassVar[bool] = True  # its `path` is a file's

    def __post_init__(self) -> None:
        if len(self.names) > MAX_COLUMNS:
            raise RecsysError(f"{self.path} has {len(self.names):,} columns, past the limit of {MAX_COLUMNS:,}")

    @property
    def width(self) -> int:
        """Returns how many fields a row may have, without one that a last separator opens."""
        return len(self.names)

    @abc.abstractmethod
    def spans(self) -> list[Span]: ...

    @abc.abstractmethod
    def chunks(self, span: Span, wanted: Wanted) -> Iterator[Chunk]:
        """Yields the same chunks each time. Passing one by costs less than splitting it."""

    def fault(self, line: int, what: str) -> RecsysError:
        return RecsysError(f"{self.path}, {self.unit} {line:,}: {what}")

    def has(self, name: str) -> bool:
        return name.casefold() in self._positions

    def position(self, name: str) -> int:
        """Case counts only where it tells two columns apart."""
        found = self._positions.get(name.casefold(), [])
        found = [i for i in found if self.names[i] == name] or found
        if len(found) > 1:
            raise RecsysError(f"{self._header()} has {len(found)} columns named {name}")
        if not found:
            hint = did_you_mean(name, filter(None, self.names))
            raise RecsysError(f"{self._header()} has no column named {name}{hint[:400]}")
        return found[0]

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for i, name in enumerate(self.names):
            positions.setdefault(name.casefold(), []).append(i)
        return positions

    def _header(self) -> str:
        return f"{self.path}, line {self.first_line - 1}: the header" if self.first_line > 1 else str(self.path)


def bare(text: pl.Expr, missing_values: Sequence[str], padding: str = PADDING) -> pl.Expr:
    """Returns the text stripped, and null where that is empty or a mark of missing values."""
    stripped = text.str.strip_chars(padding)
    return pl.when(~stripped.is_in(["", *missing_values])).then(stripped)


def bare_series(text: pl.Series, missing_values: Sequence[str]) -> pl.Series:
    return pl.select(bare(pl.lit(text), missing_values)).to_series()


def without_empty(files: Sequence[SourceFile]) -> list[SourceFile]:
    """If all files are empty they stay, so that reading them says so."""
    return [file for file in files if not file.is_empty] or list(files)
