"""Delimited text to fields. Polars splits it all; as its own quoting is too narrow, quotes are resolved beforehand."""

import contextlib
import functools
import itertools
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
RARER_DELIMITERS = "::", "\x01"  # of MovieLens and of Hive
_IF_PLAIN = "if quotes are plain text, set data.quotes=false"
_UNCLOSED = f'a quote is not closed where a field ends; {_IF_PLAIN}, or if they are written \\", data.quotes=backslash'
_SAVE_AS = "save it as UTF-8, either plain or packed and named .gz, .zst or .bz2"
_HEAD_CHARACTERS, _HEAD_RECORDS = 1 << 16, 100
_FIELD_END, _RECORD_END = "\0", "\r"  # checked text holds neither, so they need no quotes
_STAND_IN = "\x1f"  # for a delimiter of several bytes, which Polars does not take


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
    backslash: bool = False  # within quotes, it escapes the next character

    @property
    def separator(self) -> str:
        """The one byte that parts the fields of what `lines` returns."""
        return self.delimiter if len(self.delimiter.encode()) == 1 else _STAND_IN

    def head(self) -> list[Record]:
        """Returns the first records that hold something, stripped. A title may misplace quotes."""
        try:
            data, lines = self.lines(next(self.stream.texts(Span(), characters=_HEAD_CHARACTERS), ("",))[0])
            texts, delimiter = (self.unquote(data)[1], _FIELD_END) if self.stream.quotes else (lines, self.separator)
            ends = (texts.str.count_matches("\n") + 1).cum_sum().to_list()
            fields = (text.split(delimiter) for text in texts)
            stripped = (
                [one.replace(self.separator, self.delimiter).strip(self.padding) for one in own] for own in fields
            )
            records = map(Record, [0, *ends], ends, stripped)
            found = list(itertools.islice((record for record in records if any(record.fields)), _HEAD_RECORDS))
            if long := [one.line for one in found if max(map(len, one.fields)) > self.stream.max_line_bytes]:
                raise BrokenFile(long[0], _UNCLOSED)
        except BrokenFile as error:
            raise RecsysError(f"{self.path}, line {error.fault.line + 1:,}: {error.fault.what}") from None
        if not found:
            raise RecsysError(f"{self.path} holds no rows")
        return found

    def lines(self, text: str, header: bytes = b"-") -> tuple[bytes, pl.Series]:
        """Checks the text, and returns it under a header, and its lines."""
        if self.separator != self.delimiter:
            if (at := text.find(_STAND_IN)) >= 0:
                what = f"there is a Ctrl-_ character, which cannot be read beside the delimiter {self.delimiter!r}"
                raise BrokenFile(text.count("\n", 0, at), what)
            text = text.replace(self.delimiter, _STAND_IN)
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

    def unquote(self, data: bytes, as_format_1: bool = False) -> tuple[bytes, pl.Series, list[int]]:
        """Returns the data with unquoted fields and new separators, its records, and the first that is not closed.

        Format 1 took a backslash for an escape outside quotes too, but only in chunks that had a quote.
        """
        text = pl.Series([data.replace("\n\ufeff".encode(), b"\n")]).cast(pl.String)
        ends, indent = rf"\n\x{ord(self.separator):02x}", "" if self.separator == " " else " *"
        if not self.backslash and text.str.contains(f'" +[{ends}]').item():  # spaces after a closing quote
            text = text.str.replace_all(f'("[^"]*")(?: +([{ends}]))?', "$1$2")
        # A part is a series of quoted fields, or of plain ones. A quote opens a field only at its start.
        escaped = r"\\(?s:.)|" * self.backslash
        quoted = f'{indent}"(?:{escaped}""|"[{ends}]"|[^"])*(?:"[{ends}]?)?'
        escaped *= as_format_1
        plain = f'{indent}(?:(?:{escaped}[^" {ends}])(?:{escaped}[^{ends}])*)?(?:[{ends}]|$)'
        text = text if data.endswith(b"\n") else text + "\n"
        parts = text.str.extract_all(f"{quoted}|(?:{plain})+").explode().str.strip_chars_start(indent[:1])
        escapes = {f"\\{one}": one for one in (*'\\"\n', self.separator, "")} if self.backslash else {}
        separators = {self.separator: _FIELD_END, "\n": _RECORD_END}
        closings = {f'"{old}{opening}': new for opening in ('"', "") for old, new in separators.items()}
        is_quoted, quotes = parts.str.starts_with('"'), closings | {'""': '"', '"': ""}
        done = parts.set(~is_quoted, None).str.slice(1).str.replace_many(escapes | quotes, leftmost=True)
        separators |= escapes if as_format_1 else {}
        done = done.fill_null(parts.set(is_quoted, None).str.replace_many(separators, leftmost=True))
        cut_short = (parts.str.ends_with('"') | ~done.str.contains(f"[{_FIELD_END}{_RECORD_END}]$")).arg_true()
        unclosed = [done[: at + 1].str.join("").item().count(_RECORD_END) - 1 for at in cut_short[:1]]
        text = done.str.join("")
        records = text.str.strip_suffix(_RECORD_END).str.split(_RECORD_END).explode()[1:]
        return text.cast(pl.Binary).item(), records, unclosed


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
        """Returns the file with these `names`. `head` starts at the header, or without one at the first row."""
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
        """Returns column names that mean nothing special to Polars."""
        return [f"f{i}" for i in range(len(self.names))]

    def spans(self) -> list[Span]:
        return self.dialect.stream.spans()

    def chunks(self, span: Span, wanted: Wanted) -> Iterator[Chunk]:
        for text, done in self.dialect.stream.texts(span, 0 if span.start else self.first_line - 1):
            yield Chunk(done, functools.partial(self._split, text, wanted))

    def _split(self, text: str, wanted: Wanted) -> Fields:
        dialect, positions = self.dialect, [self.position(name) for name in wanted.names]
        data, lines = dialect.lines(text, dialect.separator.join(self._numbers).encode())
        records, delimiter, end = lines, dialect.separator, "\n"
        starts, occurs = pl.Series(np.arange(len(lines), dtype=np.uint32)), functools.cache(text.__contains__)
        if quoted := dialect.stream.quotes and occurs('"'):
            data, records, unclosed = dialect.unquote(data, wanted.as_format_1)
            starts, delimiter, end = self._first_lines(records, lines, unclosed), _FIELD_END, _RECORD_END
        padded = quoted or any(map(occurs, dialect.padding.replace(delimiter, "")))
        # Polars compares every field with every marker, which would double its time.
        markers = [marker for marker in wanted.missing_values if all(map(occurs, marker))]
        whole = [] if padded else [self.position(name) for name in wanted.numbers]
        every = self._parse(data, whole, separator=delimiter, eol_char=end, null_values=markers or None)
        counts, open_ended, blank = _shapes(data, records, delimiter, end, dialect.padding if padded else "")
        places = {f"c{i}": at for i, at in enumerate(positions)} | self._witness(positions)
        columns = {name: every.to_series(at) for name, at in places.items()}
        table = pl.DataFrame(columns | {"line": starts, "count": counts, "open_ended": open_ended})
        if (blank := blank & (counts == 1) if wanted.empty_rows else blank).any():
            table = table.filter(~blank)
        if quoted and dialect.separator != dialect.delimiter:
            table = table.with_columns(pl.col(pl.String).str.replace_many([_STAND_IN], [dialect.delimiter]))
        if padded:
            table = table.with_columns(bare(pl.col(pl.String), wanted.missing_values, dialect.padding))
        if self.header and pl.Int32 not in table.dtypes:  # files that were joined end to end repeat it
            named = (pl.col(name) == self.header[at] for name, at in places.items())
            table = table.remove(pl.all_horizontal(named))
        table = table.drop("witness", strict=False)
        return Fields(table, len(lines), text[-1] != "\n" and len(lines) - 1 in table["line"][-1:])

    def _witness(self, positions: list[int]) -> dict[str, int]:
        """Returns a second column to tell a repeated header by, if only one is read: a value may be its name."""
        others = [at for at, name in enumerate(self.header or ()) if name and at < self.width and at not in positions]
        return {"witness": others[0]} if others and len(set(positions)) == 1 else {}

    def _parse(self, data: bytes, whole: list[int], **options: Any) -> pl.DataFrame:
        """Returns the columns as text, except those at `whole` if they hold only whole numbers."""
        texts: dict[str, Any] = dict.fromkeys(self._numbers, pl.String)
        options |= {"quote_char": None, "truncate_ragged_lines": True}
        if numbers := {f"f{at}": pl.Int32 for at in whole}:
            with contextlib.suppress(pl.exceptions.ComputeError):
                return pl.read_csv(data, schema=texts | numbers, **options)
        return pl.read_csv(data, schema=texts, **options)

    def _first_lines(self, records: pl.Series, lines: pl.Series, unclosed: list[int]) -> pl.Series:
        """Returns the line on which each record starts, or refuses the first one whose quotes swallow rows."""
        heights, limit = records.str.count_matches("\n") + 1, self.dialect.stream.max_line_bytes
        starts, long = heights.cum_sum() - heights, (records.str.len_bytes() > limit).arg_true()
        unclosed = unclosed + [at for at in long if max(map(len, records[at].split(_FIELD_END))) > limit]
        whole = lines.str.count_matches(self.dialect.separator, literal=True) == len(self.names) - 1
        joined = (heights > 1) & pl.Series(np.logical_and.reduceat(whole.to_numpy(), starts.to_numpy()))
        if faulty := [*unclosed, *joined.arg_true()[:1]]:
            joins = f"a quote joins {heights[min(faulty)]} lines that each look like a whole row; {_IF_PLAIN}"
            raise BrokenFile(starts[min(faulty)], _UNCLOSED if min(faulty) in unclosed else joins)
        return starts


def _shapes(data: bytes, records: pl.Series, delimiter: str, end: str, padding: str) -> tuple[np.ndarray, ...]:
    """Returns each record's count of fields, whether the last is empty, and whether all are."""
    # Polars does not tell a missing field from an empty one, so the separators are counted in the bytes.
    lengths = records.str.len_bytes().to_numpy().astype(np.int64)
    starts = data.index(end.encode()) + np.cumsum(lengths + 1) - lengths
    separates = (np.frombuffer(data, np.uint8) == ord(delimiter)).view(np.uint8)
    counts = np.add.reduceat(separates, starts, dtype=np.uint8).astype(np.uint32)
    if counts.sum() != np.count_nonzero(separates[starts[0] :]):  # the quick sum has wrapped round
        counts = np.add.reduceat(separates, starts, dtype=np.uint32)
    if not padding:
        return counts + 1, separates[starts + lengths - 1] == 1, counts == lengths
    open_ended = records.str.strip_chars_end(padding.replace(delimiter, "")).str.ends_with(delimiter)
    return counts + 1, open_ended.to_numpy(), (records.str.strip_chars_start(padding + delimiter) == "").to_numpy()
