"""Delimited text to fields. Polars splits it, except where quotes occur: there Python's `csv` is the stricter."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from recsys.data.reading.fields import PADDING, BrokenFile, Chunk, Fields, SourceFile, Span, Wanted, bare
from recsys.data.reading.streams import Stream
from recsys.errors import RecsysError

DELIMITERS = "\t,;"
_IF_PLAIN = "if quotes are plain text, set data.quotes=false"
_SAVE_AS = "save it as UTF-8, either plain or packed and named .gz, .zst or .bz2"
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
    escape: str | None = None

    def records(self, text: str, strict: bool = True) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), self.stream.max_line_bytes))
        reader = csv.reader(
            io.StringIO(self._unpadded(text)),
            escapechar=self.escape,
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
            what = f"a quote is not closed where a field ends ({error}); {_IF_PLAIN}"
            raise BrokenFile(line, what + ', or if they are written \\", data.quotes=backslash') from None

    def _unpadded(self, text: str) -> str:
        """`csv` takes nothing between a field's quotes and its ends."""
        text = text.replace("\n\ufeff", "\n")
        if '" ' not in text or self.escape:
            return text
        return re.sub(rf'("[^"]*")(?: +(?=[\n{re.escape(self.delimiter)}]))?', r"\1", text)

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
            what = f"this is not UTF-8 text (byte {ord(text[error.start]) & 0xFF:#x}); {_SAVE_AS}"
            raise BrokenFile(text.count("\n", 0, error.start), what) from None
        if (at := text.find("\0")) >= 0:
            raise BrokenFile(text.count("\n", 0, at), f"there is a NUL byte; if the file is not damaged, {_SAVE_AS}")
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
        rows = head[has_header:]
        if not names[-1] and not any("".join(record[len(names) - 1 :]) for _, _, record in head):
            names = names[:-1]
        has_spare = 2 * sum(row.fields[len(names) :] == [""] for row in rows) > len(rows)
        return cls(
            dialect.path,
            (*names, *[""] * has_spare),
            dialect,
            tuple(head[0].fields) if has_header else None,
            has_spare,
            is_empty=not rows and dialect.path.stat().st_size < _HEAD_CHARACTERS,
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

    def chunks(self, span: Span, wanted: Wanted) -> Iterator[Chunk]:
        for text, done in self.dialect.stream.texts(span, 0 if span.start else self.first_line - 1):
            yield Chunk(done, functools.partial(self._split, text, wanted))

    def _split(self, text: str, wanted: Wanted) -> Fields:
        dialect, positions = self.dialect, [self.position(name) for name in wanted.names]
        data, lines = dialect.lines(text, dialect.delimiter.join(self._numbers).encode())
        occurs = functools.cache(text.__contains__)
        quoted = dialect.stream.quotes and occurs('"')
        padded = any(map(occurs, dialect.padding.replace(dialect.delimiter, "")))
        if quoted:
            table = self._split_quoted(text, lines, positions, wanted.empty_rows)
        else:
            # Polars compares every field with every marker, which would double its time.
            markers = [marker for marker in wanted.missing_values if all(map(occurs, marker))]
            every = self._parse(data, markers, [] if padded else [self.position(name) for name in wanted.numbers])
            columns = {f"c{i}": every.to_series(at) for i, at in enumerate(positions)}
            table = self._with_shape(columns, data, lines, padded, wanted.empty_rows)
        if quoted or padded:
            table = table.with_columns(bare(pl.col(pl.String), wanted.missing_values, dialect.padding))
        if self.header and pl.Int32 not in table.dtypes:  # files that were joined end to end repeat it
            named = (pl.col(f"c{i}") == self.header[at] for i, at in enumerate(positions))
            table = table.remove(pl.all_horizontal(named))
        return Fields(table, len(lines), text[-1] != "\n" and len(lines) - 1 in table["line"][-1:])

    def _parse(self, data: bytes, markers: list[str], whole: list[int]) -> pl.DataFrame:
        """As text, but first it is tried whether the columns at `whole` hold only whole numbers."""
        options: dict[str, Any] = {
            "separator": self.dialect.delimiter,
            "quote_char": None,
            "truncate_ragged_lines": True,
        }
        texts: dict[str, Any] = dict.fromkeys(self._numbers, pl.String)
        if numbers := {f"f{at}": pl.Int32 for at in whole}:
            with contextlib.suppress(pl.exceptions.ComputeError):
                return pl.read_csv(data, schema=texts | numbers, null_values=markers or None, **options)
        return pl.read_csv(data, schema=texts, null_values=markers or None, **options)

    def _with_shape(
        self, columns: dict[str, pl.Series], data: bytes, lines: pl.Series, padded: bool, empty_rows: bool
    ) -> pl.DataFrame:
        delimiter, padding = self.dialect.delimiter, self.dialect.padding
        # Polars does not tell a missing field from an empty one, so the separators are counted in the bytes.
        lengths = lines.str.len_bytes().to_numpy().astype(np.int64)
        starts = data.index(b"\n") + np.cumsum(lengths + 1) - lengths
        separates = (np.frombuffer(data, np.uint8) == ord(delimiter)).view(np.uint8)
        counts = np.add.reduceat(separates, starts, dtype=np.uint8).astype(np.uint32)
        if counts.sum() != np.count_nonzero(separates[starts[0] :]):  # the quick sum has wrapped round
            counts = np.add.reduceat(separates, starts, dtype=np.uint32)
        open_ended, blank = separates[starts + lengths - 1] == 1, counts == lengths
        if padded:
            open_ended = lines.str.strip_chars_end(padding.replace(delimiter, "")).str.ends_with(delimiter).to_numpy()
            blank = (lines.str.strip_chars_start(padding + delimiter) == "").to_numpy()
        blank = blank & (counts == 0) if empty_rows else blank
        shape = {"line": np.arange(len(lines), dtype=np.uint32), "count": counts + 1, "open_ended": open_ended}
        table = pl.DataFrame(columns | shape)
        return table.filter(~blank) if blank.any() else table

    def _split_quoted(self, text: str, lines: pl.Series, positions: list[int], empty_rows: bool) -> pl.DataFrame:
        padding, filler, rows = self.dialect.padding, [""] * len(self.names), []
        for line, end, record in self.dialect.records(text):
            if end > line + 1 and {one.count(self.dialect.delimiter) + 1 for one in lines[line:end]} == {
                len(self.names)
            }:
                raise BrokenFile(line, f"a quote joins {end - line} lines that each look like a whole row; {_IF_PLAIN}")
            if "".join(record).strip(padding) or (empty_rows and record[1:]):
                values = map((record + filler).__getitem__, positions)
                rows.append((*values, line, len(record), not record[-1].strip(padding)))
        schema = {f"c{i}": pl.String for i in range(len(positions))}
        more = {"line": pl.UInt32, "count": pl.UInt32, "open_ended": pl.Boolean}
        return pl.DataFrame(rows, schema | more, orient="row")
