"""The Parquet files that we write ourselves: side tables, events, counts and vectors."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

_GROUP_BYTES = 32 << 20


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Takes the path as it stands: a * in it is no pattern, and a folder such as lr=0.1 no column."""
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


@contextlib.contextmanager
def parquet_writer(path: Path, compression: str = "none") -> Iterator[Any]:
    """Gives a function that appends a frame. There must be at least one."""
    with contextlib.ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []

        def write(frame: pl.DataFrame) -> None:
            table = frame.to_arrow()
            if not writers:
                options = {"compression": compression, "use_dictionary": False}
                writers.append(stack.enter_context(pq.ParquetWriter(path, table.schema, **options)))
            rows = max(1, min(1 << 17, len(frame) * _GROUP_BYTES // max(table.nbytes, 1)))
            writers[0].write_table(table, rows)

        yield write


def write_frames(path: Path, frames: Iterable[pl.DataFrame], compression: str = "none") -> None:
    with parquet_writer(path, compression) as write:
        for frame in frames:
            write(frame)
