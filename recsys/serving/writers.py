"""Files that `predict` fills a chunk at a time."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

_FORMULA = r"^(?:[=@\t\r]|[-+](?:[^0-9]|[0-9].*[^0-9.]))"  # what a spreadsheet would run; the id -5 is safe


@contextlib.contextmanager
def _csv(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    def inert(column: pl.Series) -> pl.Series:
        column = column.list.join("|") if column.dtype == pl.List else column
        return column.str.replace(f"(?s)({_FORMULA})", "'$1") if column.dtype == pl.String else column

    def write(table: pl.DataFrame) -> None:
        names = inert(pl.Series(table.columns))
        columns = {name: inert(column) for name, column in zip(names, table, strict=True)}
        pl.DataFrame(columns).write_csv(file, include_header=file.tell() == 0)

    with path.open("wb", buffering=0) as file:
        yield write


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    writers: list[pq.ParquetWriter] = []

    def write(table: pl.DataFrame) -> None:
        writers[:] = writers or [stack.enter_context(pq.ParquetWriter(path, table.to_arrow().schema))]
        writers[0].write_table(table.to_arrow())

    with contextlib.ExitStack() as stack:
        yield write


WRITERS = {".csv": _csv, ".parquet": _parquet}
