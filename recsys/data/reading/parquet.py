"""Parquet to fields. Every value goes through its text, so that it encodes as it would from a CSV file."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.data.reading import fields, sizes, typed
from recsys.data.reading.fields import PADDING, BrokenFile, Chunk, Fields, SourceFile, Span, Wanted, bare_series
from recsys.errors import RecsysError

CHUNK_VALUES = 1 << 21
_STREAMED: dict[str, Any] = {"buffer_size": 1 << 20, "pre_buffer": False}


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".parquet" or file.read(5) == b"PAR1\x15"


@dataclass(frozen=True)
class ParquetFile(SourceFile):
    unit: ClassVar[str] = "row"

    @classmethod
    def open(cls, path: Path) -> "ParquetFile":
        try:
            schema = pq.read_schema(path)
            names = tuple(name.strip(PADDING) for name in schema.names)
            lists = frozenset(i for i, kind in enumerate(schema.types) if typed.is_list(kind))
            kinds = enumerate(getattr(kind, "value_type", kind) for kind in schema.types)
            fractions = frozenset(i for i, kind in kinds if pa.types.is_floating(kind) or pa.types.is_decimal(kind))
            return cls(path, names, is_empty=pq.read_metadata(path).num_rows == 0, lists=lists, fractions=fractions)
        except (pa.ArrowException, OSError) as error:
            raise RecsysError(f"{path} is cut off, or is not Parquet: {error}") from None

    def spans(self) -> list[Span]:
        metadata = pq.read_metadata(self.path)
        sizes = (metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        places = enumerate(itertools.accumulate(sizes))
        groups = ([i for i, _ in run] for _, run in itertools.groupby(places, lambda at: at[1] // fields.SPAN_BYTES))
        return [Span(run[0], run[-1] + 1) for run in groups] or [Span()]

    def chunks(self, span: Span, wanted: Wanted) -> Iterator[Chunk]:
        with pq.ParquetFile(self.path, **_STREAMED) as file:
            groups = range(span.start, span.stop or file.num_row_groups)
            described = [file.metadata.row_group(i) for i in groups]
            rows, done = sum(group.num_rows for group in described), 0
            if not rows:
                return
            values = sum(group.column(i).num_values for group in described for i in range(group.num_columns))
            names = [file.schema_arrow.names[self.position(name)] for name in wanted.names]
            try:
                for batch in self._batches(
                    file, groups, [*dict.fromkeys(names)], max(1, CHUNK_VALUES * rows // values)
                ):
                    done += len(batch)
                    yield Chunk(done / rows, functools.partial(self._split, batch, names, wanted))
            except (pa.ArrowException, OSError) as error:
                raise BrokenFile(0, f"the Parquet data is damaged, here or later ({error})") from None

    def _batches(self, file: pq.ParquetFile, groups: range, names: list[str], most: int) -> Iterator[pa.RecordBatch]:
        texts = [column.path for column in file.schema if column.physical_type == "BYTE_ARRAY"]
        with pq.ParquetFile(self.path, metadata=file.metadata, read_dictionary=texts, **_STREAMED) as coded:
            batches = (batch for group in groups for batch in sizes.batches_of(file, coded, group, names, most))
            yield from sizes.rechunked(batches, most)

    def _split(self, batch: pa.RecordBatch, names: list[str], wanted: Wanted) -> Fields:
        return as_fields([batch[name] for name in names], wanted, self.width)


def as_fields(arrays: Sequence[pa.Array], wanted: Wanted, width: int) -> Fields:
    """Takes an array for each of the wanted names."""
    texts = (_text(array, name, wanted) for array, name in zip(arrays, wanted.names, strict=True))
    table = pl.DataFrame({f"c{i}": text for i, text in enumerate(texts)})
    line = pl.int_range(pl.len(), dtype=pl.UInt32)
    return Fields(table.with_columns(line=line, count=width, open_ended=False), len(table))


class UnreadableType(BrokenFile):
    def __init__(self, name: str, holds: str) -> None:
        super().__init__(0, f"{name} holds {holds}", "To leave it out, name it in data.ignore")


def _text(values: pa.Array, name: str, wanted: Wanted) -> pl.Series:
    if wanted.as_format_1 and not pa.types.is_decimal256(values.type):
        return _text_of_format_1(pl.Series(values), name, wanted.missing_values)
    try:
        text = pl.Series(typed.as_text(values, name in wanted.ids, wanted.event_separators.get(name)))
    except ValueError as error:
        raise UnreadableType(name, str(error)) from None
    return text if text.dtype.is_nested() else bare_series(text, wanted.missing_values)


def _text_of_format_1(values: pl.Series, name: str, missing_values: Sequence[str]) -> pl.Series:
    """Returns the text whose keys an encoding of format 1 holds."""
    try:
        if isinstance(values.dtype, pl.List | pl.Array) and not values.dtype.inner.is_nested():
            return values.cast(pl.List(pl.String))
        if isinstance(values.dtype, pl.Datetime):  # as pandas writes it, whatever the unit
            return values.dt.to_string("%F %T%.f%:z" if values.dtype.time_zone else "%F %T%.f")
        if not values.dtype.is_nested():
            return bare_series(_inexact_marked(values), missing_values)
    except pl.exceptions.PolarsError:
        pass
    raise UnreadableType(name, f"{values.dtype}, not numbers, text or lists of them")


def _inexact_marked(values: pl.Series) -> pl.Series:
    text = values.cast(pl.String)
    if not values.dtype.is_float():
        return text
    inexact = values.abs() > (2**53 if values.dtype == pl.Float64 else 2**24)
    return text.str.replace(r"\.0$", "e+00").zip_with(inexact.fill_null(False), text)
