"""A table in memory, read as the Parquet file with the same columns would be."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.reading import typed
from recsys.data.reading.fields import PADDING, Chunk, Fields, SourceFile, Span, Wanted
from recsys.data.reading.parquet import CHUNK_VALUES, UnreadableType, as_fields
from recsys.data.reading.sizes import spans_of
from recsys.errors import RecsysError, counted

FrameColumn = Any  # a pandas or Polars series, an Arrow or NumPy array, or a list
UNREADABLE = pa.struct({"unreadable": pa.bool_()})
_EXPECTED = "a pandas, Polars or Arrow table, a dict of columns or a list of dicts"
_AS_TEXT = "IntervalDtype", "PeriodDtype"
_TOGETHER = {int, float}, {list, tuple}, {list, np.ndarray}  # Arrow gives these what each would get alone


@dataclass(frozen=True)
class Frame(SourceFile):
    """Its `path` is what messages call it, and they count its rows from 0. A column is converted once it is read."""

    rows: int
    column_at: Callable[[int], FrameColumn]
    unit: ClassVar[str] = "row"
    is_stored: ClassVar[bool] = False

    @classmethod
    def of(cls, table: Any, title: str = "the frame") -> "Frame":
        names, rows, column_at = _opened(table, title)
        if not rows or not names:
            raise RecsysError(f"{title} is empty: it has no {'columns' if rows else 'rows'}")
        return cls(_path(title), _stripped(tuple(names)), rows, column_at, first_line=0)

    @classmethod
    def of_one_row(cls, values: Any, title: str) -> "Frame":
        """Takes a dict of values, a pandas series, or a table of one row."""
        if isinstance(values, Mapping) or _is_pandas(values, "Series"):
            names, cells = _stripped(tuple(values.keys())), [v for _, v in values.items()]
            return cls(_path(title), names, 1, lambda place: [cells[place]], first_line=0)
        if not (hasattr(values, "__arrow_c_stream__") or isinstance(values, list | pl.LazyFrame)):
            raise RecsysError(f"{title} must be a dict of values or a table of one row, got {type(values).__name__}")
        if (frame := cls.of(values, title)).rows > 1:
            raise RecsysError(f"{title} must be one row, and has {frame.rows:,}")
        return frame

    def column(self, name: str) -> FrameColumn:
        return self.column_at(self.position(name))

    def spans(self) -> list[Span]:
        return [Span()]

    def chunks(self, span: Span, wanted: Wanted) -> Iterator[Chunk]:
        arrays = [_arrow_named(self.column(name), name) for name in wanted.names]
        most = max(1, CHUNK_VALUES * self.rows // max(sum(array.nbytes for array in arrays) // 8, 1))
        for start, size in spans_of(arrays, wanted.names, most):
            yield Chunk(min(1, (start + size) / self.rows), functools.partial(self._split, arrays, start, size, wanted))

    def _split(self, arrays: Sequence[pa.Array], start: int, size: int, wanted: Wanted) -> Fields:
        return as_fields([array.slice(start, size) for array in arrays], wanted, self.width)

    def to_arrow(self) -> tuple[pa.Table, dict[str, str]]:
        """Also returns what is wrong with columns that no file could hold. Only reading those is refused."""
        arrays, faults = [], {}
        for place, name in enumerate(self.names):
            try:
                arrays.append(as_arrow(self.column_at(place)))
            except ValueError as error:
                arrays.append(pa.nulls(self.rows, UNREADABLE))
                faults[name] = str(error)
        return pa.table(arrays, list(self.names)), faults


_path = functools.lru_cache(Path)


@functools.lru_cache
def _stripped(names: tuple[Any, ...]) -> tuple[str, ...]:
    return tuple(str(name).strip(PADDING) for name in names)


def as_arrow(column: FrameColumn) -> pa.Array:
    """Python objects of several types become the text that each would have alone. Raises ValueError."""
    if isinstance(column, pl.Series):
        if column.dtype == pl.Object:
            return _of_objects(column.to_list())
        return (column.cast(pl.String) if column.dtype in (pl.Int128, pl.UInt128) else column).to_arrow()
    if isinstance(column, np.ndarray) and column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(as_arrow(column.ravel()), column.shape[1])
    if _is_pandas(column, "Series"):
        return _of_series(column)
    return _in_one_piece(column if isinstance(column, pa.Array | pa.ChunkedArray) else _of_objects(column))


def _in_one_piece(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return pc.run_end_decode(array) if isinstance(array, pa.RunEndEncodedArray) else array


def _of_series(column: Any) -> pa.Array:
    """Intervals, as `pd.cut` makes, and periods are their text, as in a CSV file."""
    kind = column.dtype
    if type(kind.categories.dtype if type(kind).__name__ == "CategoricalDtype" else kind).__name__ in _AS_TEXT:
        codes, distinct = column.factorize()
        return pa.array(list(map(str, distinct)), pa.large_string()).take(pa.array(codes, mask=codes < 0))
    convert = getattr(column.array, "__arrow_array__", None)  # which `pa.array` is slow to find
    return _in_one_piece(convert() if convert else _of_objects(column))


def _of_objects(column: FrameColumn) -> pa.Array:
    is_typed = getattr(column, "dtype", np.dtype(object)) != np.dtype(object)
    kinds = set() if is_typed else {typed.kind_of(cell) for cell in column if not _is_null(cell)}
    try:
        if len(kinds) <= 1 or {kind for kind, _ in kinds} in _TOGETHER:
            return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    try:
        return pa.array(typed.objects_as_text(list(column), is_id=False))
    except pa.ArrowException:
        raise ValueError("lists in some rows and single values in others") from None


def _is_null(cell: Any) -> bool:
    return cell is None or (type(cell) is float and cell != cell) or type(cell).__name__ in ("NAType", "NaTType")


def _arrow_named(column: FrameColumn, name: str) -> pa.Array:
    try:
        return as_arrow(column)
    except ValueError as error:
        raise UnreadableType(name, str(error)) from None


def _is_pandas(value: Any, kind: str) -> bool:
    return (pandas := sys.modules.get("pandas")) is not None and isinstance(value, getattr(pandas, kind))


def _opened(table: Any, title: str) -> tuple[Sequence[Any], int, Callable[[int], FrameColumn]]:
    """Returns the names of its columns, the number of its rows, and what gives the column at a place."""
    if _is_pandas(table, "DataFrame"):
        return _of_pandas(table)
    table = table.collect() if isinstance(table, pl.LazyFrame) else table
    if isinstance(table, pl.DataFrame):
        return table.columns, len(table), table.to_series
    if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):
        names = list(dict.fromkeys(name for row in table for name in row))
        return names, len(table), lambda place: [row.get(names[place]) for row in table]
    if isinstance(table, Mapping):
        return _of_columns(table, title)
    try:
        if hasattr(table, "__arrow_c_stream__"):
            table = table if isinstance(table, pa.Table) else pa.RecordBatchReader.from_stream(table).read_all()
            return table.column_names, table.num_rows, table.column
    except pa.ArrowException:  # it is one column
        pass
    raise RecsysError(f"{title} must be {_EXPECTED}, got {type(table).__name__}")


def _of_pandas(table: Any) -> tuple[Sequence[Any], int, Callable[[int], FrameColumn]]:
    """An index with a name is a column too, as it is in the file that pandas writes."""
    names, is_unique = table.columns.tolist(), table.columns.is_unique
    own, levels = len(names), [name for name in table.index.names if name is not None and name not in names]

    def column_at(place: int) -> FrameColumn:
        if place >= own:
            return table.index.get_level_values(levels[place - own]).to_series()
        return table[names[place]] if is_unique else table.iloc[:, place]

    return names + levels, len(table), column_at


def _of_columns(table: Mapping[Any, Any], title: str) -> tuple[Sequence[Any], int, Callable[[int], FrameColumn]]:
    columns, rows = list(table.values()), 0
    for place, (name, column) in enumerate(table.items()):
        if type(column) is not list and (
            isinstance(column, str | bytes | Mapping | set)
            or not hasattr(column, "__len__")
            or getattr(column, "ndim", 1) not in (1, 2)
        ):
            raise RecsysError(f"{title}: {name} must be a list with a value for each row, got {type(column).__name__}")
        if place and len(column) != rows:
            raise RecsysError(f"{title}: {name} has {counted(len(column), 'row')}, and {next(iter(table))} {rows:,}")
        rows = len(column)
    return list(table), rows, columns.__getitem__
