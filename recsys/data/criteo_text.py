"""Criteo's text form, as people have saved it, to numbers. Polars parses; this file knows what the fields must be."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recsys.config.data import CRITEO_CATEGORICAL, CRITEO_DENSE
from recsys.data.dataset import raw_keys
from recsys.data.schema import Rows
from recsys.errors import RecsysError

MAX_LINE_LENGTH = 4096
_CHUNK_CHARACTERS = 8 << 20
_DENSE = [f"I{i}" for i in range(1, CRITEO_DENSE + 1)]
_IDS = [f"C{i}" for i in range(1, CRITEO_CATEGORICAL + 1)]
_COLUMNS = ["label", *_DENSE, *_IDS]
_SPARE = "spare"  # the empty field after a separator that ends every line
_PADDING = ' "\u00a0'
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N"]


def read_criteo(path: Path, warn: Callable[[str], None]) -> Iterator[Rows]:
    """Labels, untransformed numbers and keys, with 0 for what is missing."""
    layout, short, count = None, _ShortRows(path), 0
    for first_line, text in _texts(path):
        lines = _lines(path, first_line, text)
        if layout is None and not lines.is_empty():
            layout = _Layout.of(path, *lines.select("number", "line").row(0))
            lines = lines.slice(int(layout.has_header))
        if layout is None or lines.is_empty():
            continue
        fields = layout.split(text, first_line, lines)
        short.add(fields, layout)
        rows = _convert(path, fields, layout)
        if not text.endswith("\n") and fields["number"][-1] == first_line + text.count("\n"):
            _check_end(path, fields, layout)
        count += len(rows.labels)
        yield rows
    if count == 0:
        raise RecsysError(f"{path} holds no rows")
    short.finish(warn)


def _fault(path: Path, line: int, what: str) -> RecsysError:
    return RecsysError(f"{path}, line {line:,}: {what}")


def _texts(path: Path) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first."""
    line = 1
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
        reader = io.TextIOWrapper(stream, "utf-8-sig")
        try:
            while text := reader.read(_CHUNK_CHARACTERS) + reader.readline(MAX_LINE_LENGTH + 1):
                yield line, text
                line += text.count("\n")
        except UnicodeDecodeError as error:
            raise RecsysError(
                f"{path} is not UTF-8 text, at line {line:,} or later (byte {error.object[error.start]:#x}); "
                "save it as that, or if it is gzip, name it .gz"
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise RecsysError(
                f"{path}: the gzip data is cut off or damaged, at line {line:,} or later ({error})"
            ) from None


def _lines(path: Path, first_line: int, text: str) -> pl.DataFrame:
    """`number` and `line` of those that hold something."""
    lines = pl.read_lines(text.encode()).with_columns(number=pl.int_range(pl.len()) + first_line)
    if not (long := lines.filter(pl.col("line").str.len_bytes() > MAX_LINE_LENGTH)).is_empty():
        raise _fault(path, long["number"][0], f"the line is longer than the limit of {MAX_LINE_LENGTH:,} bytes")
    return lines.filter(pl.col("line").str.strip_chars_start(_PADDING + "\t,;") != "")


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]  # of every field; those that are not Criteo's, such as an Id, are left out later
    has_header: bool

    @classmethod
    def of(cls, path: Path, number: int, first: str) -> "_Layout":
        separator = max("\t,;", key=first.count)
        fields = [field.strip(_PADDING) for field in first.split(separator)]
        canonical = {name.lower(): name for name in _COLUMNS}
        names = [canonical.get(field.lower(), f"other {i}") for i, field in enumerate(fields)]
        if "I1" in names or "label" in names[1:]:
            if wrong := [name for name in _COLUMNS if names.count(name) != 1]:
                raise _fault(path, number, f"the header has {names.count(wrong[0]) or 'no'} column named {wrong[0]}")
            return cls(separator, names, True)
        if len(fields) == 1:
            raise _fault(path, number, f"expected {len(_COLUMNS)} fields between tabs or commas, got {first[:40]!r}")
        words = all(field[:1].isalpha() and field not in _MISSING for field in fields[: 1 + CRITEO_DENSE])
        names = [*_COLUMNS, _SPARE] if fields[len(_COLUMNS) :] == [""] else _COLUMNS
        return cls(separator, names, words and len(fields) == len(names))

    def split(self, text: str, first_line: int, lines: pl.DataFrame) -> pl.DataFrame:
        """For each of `lines`: its `number`, its `count` of fields, and the fields as bare text, null if missing."""
        header = self.separator.join(self.names) + "\n"
        table = pl.read_csv(
            (header + text).encode(),
            separator=self.separator,
            quote_char=None,  # no field holds a separator, and a stray quote must not swallow lines
            infer_schema=False,
            null_values=_MISSING,
            truncate_ragged_lines=True,
        )[lines["number"] - first_line]
        if any(character in text for character in _PADDING):
            bare = pl.all().str.strip_chars(_PADDING)
            table = table.select(pl.when(~bare.is_in(_MISSING)).then(bare))
        line = lines["line"].str
        return table.with_columns(
            lines["number"],
            count=line.count_matches(self.separator, literal=True) + 1,
            open_ended=line.ends_with(self.separator),
        )


def _convert(path: Path, fields: pl.DataFrame, layout: _Layout) -> Rows:
    label = pl.col("label").str.to_lowercase().replace({"true": "1", "false": "0"}).cast(pl.Float32, strict=False)
    values = fields.select(
        label,
        pl.col(_DENSE).fill_null("0").cast(pl.Float32, strict=False),
        pl.col(_IDS).fill_null("0").str.to_integer(base=16, dtype=pl.UInt64, strict=False),
    )
    good = values.select(
        pl.col("label").is_in([0.0, 1.0]), pl.col(_DENSE).is_finite(), pl.col(_IDS).is_not_null()
    ).fill_null(False)
    too_long = fields["count"] > len(layout.names)
    if _SPARE in layout.names:
        too_long |= fields[_SPARE].is_not_null()
    bad = ~good.select(pl.all_horizontal(pl.all())).to_series() | too_long
    if bad.any():
        index = int(bad.arg_true()[0])
        row = fields.row(index, named=True)
        if too_long[index]:
            wanted = sum(name != _SPARE for name in layout.names)
            raise _fault(path, row["number"], f"{row['count']} fields, expected {wanted}")
        if not layout.has_header and fields["count"].max() == len(_COLUMNS) - 1:
            raise _fault(path, row["number"], "the label is missing: rows have 39 fields, as in Kaggle's test.txt")
        name = next(name for name in _COLUMNS if not good[name][index])
        expected = "0 or 1" if name == "label" else "a number" if name in _DENSE else "up to 16 hexadecimal digits"
        raise _fault(
            path, row["number"], f"{name} is {repr(row[name][:40]) if row[name] else 'missing'}, expected {expected}"
        )
    return Rows(
        values["label"].to_numpy(), values[_DENSE].to_numpy(order="c"), raw_keys(values[_IDS].to_numpy(order="c"))
    )


def _check_end(path: Path, fields: pl.DataFrame, layout: _Layout) -> None:
    """A last line without a line break may have been cut inside an id, and would still parse."""
    name = layout.names[fields["count"][-1] - 1]
    lengths = fields[name].str.len_bytes()
    if name in _IDS and lengths[-1] and (others := lengths[:-1].drop_nulls()).len() and (others > lengths[-1]).all():
        what = f"the file ends in the middle of {name} ({fields[name][-1]!r}). It looks cut off; fetch it again"
        raise _fault(path, fields["number"][-1], what)


class _ShortRows:
    """Tells a file whose trailing tabs were stripped from a broken one.

    Stripping shortens every row that ends in missing values. So short rows are accepted only when there are several,
    some row is whole, and no row still ends in a separator.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count = self._rows = 0
        self._any_open_ended = False
        self._first: tuple[int, str] | None = None
        self._last_line = 0

    def add(self, fields: pl.DataFrame, layout: _Layout) -> None:
        if self._first and self._any_open_ended:
            raise _fault(self._path, *self._first)
        short = fields.filter(pl.col("count") < len(layout.names))
        if self._first is None and not short.is_empty():
            self._first = short["number"][0], f"{short['count'][0]} fields, expected {len(layout.names)}"
        self._count, self._rows = self._count + len(short), self._rows + len(fields)
        self._any_open_ended |= fields["open_ended"].any()
        self._last_line = fields["number"][-1]

    def finish(self, warn: Callable[[str], None]) -> None:
        if self._first is None:
            return
        line, what = self._first
        if line == self._last_line:
            raise _fault(self._path, line, f"{what}, and the file ends here. It looks cut off; fetch it again")
        if self._count in (1, self._rows) or self._any_open_ended:
            raise _fault(self._path, line, what)
        warn(f"{self._path}: {self._count:,} rows have lost their trailing separators; those values count as missing")
