"""DuckDB, within a limit of memory, over Parquet files. No query holds a name or a value of the user's."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from recsys.data.cache import Unavailable
from recsys.files import remove

_MEMORY = "1GB"


class Engine:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def view(self, name: str, path: Path) -> None:
        """The view's `file_row_number` counts the file's rows."""
        pattern = glob.escape(str(path))  # DuckDB takes a path for a pattern
        self._connection.read_parquet(pattern, file_row_number=True, hive_partitioning=False).create_view(name)

    def frames(self, query: str, rows: int = 1 << 18) -> Iterator[pl.DataFrame]:
        """Yields the result in order, as one empty frame if it has no rows."""
        reader, is_empty = self._connection.sql(query).to_arrow_reader(rows), True
        for batch in reader:
            is_empty = False
            yield pl.DataFrame(batch)
        if is_empty:
            yield pl.DataFrame(reader.schema.empty_table())

    def whole(self, query: str) -> pl.DataFrame:
        return pl.concat(self.frames(query))


@contextlib.contextmanager
def open_engine(spill: Path, threads: int | None = None) -> Iterator[Engine]:
    """What does not fit goes to the folder `spill`. A lack of memory or disk is `Unavailable`."""
    import duckdb  # slow to import, and few runs need it

    options: dict[str, Any] = {
        "memory_limit": _MEMORY,
        "temp_directory": str(spill),
        "autoinstall_known_extensions": False,
    }
    try:
        with duckdb.connect(config=options | ({"threads": threads} if threads else {})) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield Engine(connection)
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise Unavailable(str(error).splitlines()[0]) from error
    finally:
        remove(spill)
