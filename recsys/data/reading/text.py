"""Delimited text to fields. Polars splits it, except where quotes occur: there Python's `csv` is the stricter."""

import csv
import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recsys.data.reading.fields import PADDING, BrokenFile, Chunk, Fields, SourceFile, Span, bare
from recsys.data.reading.streams import Stream
from recsys.errors import RecsysError

DELIMITERS = "\t,;"
_HEAD_CHARACTERS, _HEAD_RECORDS = 1 << 16, 100


class Record(NamedTuple):
    line: int  # its first, counted from 0
    end: int  # the line after its last
    fields: list[str]


@dataclass(frozen=True)
class Dialect:
    path: Path  # as the user named it
    stream: Stream
    delimiter: str
    padding: str = PADDING

    def records(self, text: str, strict: bool = True) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), self.stream.max_line_bytes))
        reader = csv.reader(
            io.StringIO(text),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.stream.quotes else csv.QUOTE_NONE,
            skipinitialspace=self.delimiter != " ",
            strict=strict,
        )
        line = 0
        try:
            for record in reader:
                yield Record(line, reader.line_num, record)
                line = reader.line_num
        except csv.Error as error:
            what = (
                f"a quote is not closed where a field ends ({error}); if quotes are plain text, set data.quotes=false"
            )
            raise BrokenFile(line, what) from None

    def head(self) -> list[Record]:
        """The first records that hold something, stripped."""
        try:
            text = next(self.stream.texts(Span(), characters=_HEAD_CHARACTERS), ("",))[0]
            self.lines(text)
            stripped = (r._replace(fields=[f.strip(self.padding) for f in r.fields]) for r in self.records(text, False))
            found = list(itertools.islice((record for record in stripped if any(record.fields)), _HEAD_RECORDS))
        except BrokenFile as error:
            raise RecsysError(f"{self.path}, line {error.fault.line + 1:,}: {error.fault.what}") from None
        if not found:
            raise RecsysError(f"{self.path} holds no rows")
        return found

    def lines(self, text: str, header: bytes = b"-") -> tuple[bytes, pl.Series]:
        """Checks the text, and returns it under a header, and its lines."""
        try:
            data = b"\n".join([header, text.encode()])
        except UnicodeEncodeError as error:
            what = f"this is not UTF-8 text (byte {ord(text[error.start]) & 0xFF:#x}); save it as that"
            raise BrokenFile(
                text.count("\n", 0, error.start), f"{what}, or if it is packed, name it .gz or .zst"
            ) from None
        lines, limit = pl.read_lines(data).to_series()[1:], self.stream.max_line_bytes
        if len(long := (lines.str.len_bytes() > limit).arg_true()):
            raise BrokenFile(long[0], f"the line is longer than the limit of {limit:,} bytes")
        return data, lines


@dataclass(frozen=True)
class TextFile(SourceFile):
    dialect: Dialect
    header: tuple[str, ...] | None  # as it is written
    has_spare: bool  # every line ends in a separator, which the last of `names` stands for

    @classmethod
    def under(
        cls,
        dialect: Dialect,
        names: Sequence[str],
        head: list[Record],
        has_header: bool,
        decimal_comma: bool | None = None,
    ) -> "TextFile":
        """`head` starts at the header, or without one at the first row."""
        first_row = head[has_header : has_header + 1] or head
        if not names[-1] and not any("".join(record[len(names) - 1 :]) for _, _, record in head):
            names = names[:-1]
        has_spare = first_row[0].fields[len(names) :] == [""]
        return cls(
            dialect.path,
            (*names, *[""] * has_spare),
            dialect,
            tuple(head[0].fields) if has_header else None,
            has_spare,
            first_line=1 + (head[0].end if has_header else head[0].line),
            decimal_comma=dialect.delimiter == ";" if decimal_comma is None else decimal_comma,
        )

    @property
    def width(self) -> int:
        return len(self.names) - self.has_spare

    @property
    def _numbers(self) -> list[str]:
        """Names that mean nothing special to Polars."""
        return [f"f{i}" for i in range(len(self.names))]

    def spans(self) -> list[Span]:
        return self.dialect.stream.spans()

    def chunks(self, span: Span, wanted: Sequence[str], missing_values: Sequence[str]) -> Iterator[Chunk]:
        positions = [self.position(name) for name in wanted]
        for text, done in self.dialect.stream.texts(span, 0 if span.start else self.first_line - 1):
            yield Chunk(done, functools.partial(self._split, text, positions, missing_values))

    def _split(self, text: str, positions: list[int], missing_values: Sequence[str]) -> Fields:
        dialect = self.dialect
        data, lines = dialect.lines(text, dialect.delimiter.join(self._numbers).encode())
        if quoted := dialect.stream.quotes and '"' in text:
            table = self._split_quoted(text, positions)
        else:
            table = self._split_plain(data, lines, positions, missing_values)
        wanted = pl.col(f"c{i}" for i in range(len(positions)))
        if quoted or any(character in text for character in dialect.padding.replace(dialect.delimiter, "")):
            table = table.with_columns(bare(wanted, missing_values, dialect.padding))
        if self.header:  # files that were joined end to end repeat it
            named = (pl.col(f"c{i}") == self.header[at] for i, at in enumerate(positions))
            table = table.remove(pl.all_horizontal(named))
        return Fields(
            table.with_columns(unfinished=(pl.col("line") == len(lines) - 1) & (text[-1] != "\n")), len(lines)
        )

    def _split_plain(
        self, data: bytes, lines: pl.Series, positions: list[int], missing_values: Sequence[str]
    ) -> pl.DataFrame:
        delimiter, padding = self.dialect.delimiter, self.dialect.padding
        every = pl.read_csv(
            data,
            separator=delimiter,
            quote_char=None,
            schema=dict.fromkeys(self._numbers, pl.String),
            null_values=list(missing_values),
            truncate_ragged_lines=True,
        )
        return (
            every.select(pl.nth(at).alias(f"c{i}") for i, at in enumerate(positions))
            .with_columns(
                line=pl.int_range(pl.len(), dtype=pl.UInt32),
                count=lines.str.count_matches(delimiter, literal=True) + 1,
                open_ended=lines.str.strip_chars_end(padding.replace(delimiter, "")).str.ends_with(delimiter),
            )
            .filter(lines.str.strip_chars_start(padding + delimiter) != "")
        )

    def _split_quoted(self, text: str, positions: list[int]) -> pl.DataFrame:
        padding, filler = self.dialect.padding, [""] * len(self.names)
        rows = [
            (*map((record + filler).__getitem__, positions), line, len(record), not record[-1].strip(padding))
            for line, _, record in self.dialect.records(text)
            if "".join(record).strip(padding)
        ]
        schema = {f"c{i}": pl.String for i in range(len(positions))}
        more = {"line": pl.UInt32, "count": pl.UInt32, "open_ended": pl.Boolean}
        return pl.DataFrame(rows, schema | more, orient="row")
