"""The usual values of a request to cells and numbers, in plain Python, since a call of Polars takes too long.

Each reader returns None for a column that it is not sure of. That goes through data/reading/values.py, which has the
rules and the messages.
"""

import re
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from recsys.data.columns import Columns
from recsys.data.reading import typed
from recsys.data.reading.frames import FrameColumn, as_arrow

Cells = list[Any]

_NULL = type(None)
_NUMBERS_OF_POLARS = {pl.Float64, pl.Int64, pl.Int32, pl.UInt64, pl.UInt32}
_OF_POLARS = {*_NUMBERS_OF_POLARS, pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null}
_OF_ARROW = pa.large_string(), pa.string(), pa.float64(), pa.null()
_NUMPY = np.integer, np.str_, np.bool_, np.float64
_NUMBERS = re.compile(r"(?:-?[0-9]{1,40}(?:\.[0-9]{1,40})?(?:e[-+]?[0-9]{1,3})?\n)*")
_LARGEST = float(np.finfo(np.float32).max)


def cells_of(column: FrameColumn, is_id: bool, as_format_1: bool) -> Cells | None:
    """Returns Python's own values. Other types become their text, as those of a Parquet file do."""
    if isinstance(column, list):
        return [column[0].item()] if len(column) == 1 and isinstance(column[0], _NUMPY) else column
    if isinstance(column, pl.Series):
        if type(column.dtype) in _OF_POLARS:
            return column.to_list()
    elif _has_numpy_kind(column, "iubOU"):
        return list(column.tolist())
    try:
        array = as_arrow(column)
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        if array.type in _OF_ARROW or pa.types.is_integer(array.type):
            return list(array.to_pylist())
        return None if as_format_1 else list(typed.as_text(array, is_id).to_pylist())
    except ValueError:
        return None


def numbers_of(column: FrameColumn, name: str, columns: Columns) -> NDArray[np.float64] | None:
    """Returns NaN for a missing value."""
    if isinstance(column, pl.Series) and type(column.dtype) in _NUMBERS_OF_POLARS:
        values = column.to_numpy().astype(np.float64)
    elif _has_numpy_kind(column, "iub"):
        values = np.array(column.to_numpy() if hasattr(column, "to_numpy") else column, np.float64)
    elif (found := _parsed(cells_of(column, False, columns.reads_as_format_1), name, columns)) is not None:
        values = found
    else:
        return None
    is_sound = not np.fmax.reduce(np.abs(values)) > _LARGEST
    return values if is_sound and not (columns.counts and np.fmax.reduce(values - np.floor(values)) > 0) else None


def _has_numpy_kind(column: FrameColumn, kinds: str) -> bool:
    """Whether it is a plain vector of float64, or of one of these kinds. A float32 is read by its shortest digits."""
    if not isinstance(kind := getattr(column, "dtype", None), np.dtype) or isinstance(column, np.ma.MaskedArray):
        return False
    return column.ndim == 1 and (kind.kind in kinds or kind == np.float64)


def _parsed(cells: Cells | None, name: str, columns: Columns) -> NDArray[np.float64] | None:
    if cells is None:
        return None
    kinds = set(map(type, cells))
    if str in kinds and kinds <= {str, _NULL} and not columns.counts:
        marks = {None, "", *columns.missing_in(name)}
        present = [cell for cell in cells if cell not in marks]
        if not _NUMBERS.fullmatch(text := "\n".join([*present, ""])) or text.count("\n") != len(present):
            return None
        return np.array([None if cell in marks else float(cell) for cell in cells], np.float64)
    try:
        return np.array(cells, np.float64) if kinds <= {int, float, bool, _NULL} else None
    except OverflowError:
        return None


def vectors_of(column: FrameColumn, length: int) -> NDArray[np.float32] | None:
    try:
        array = as_arrow(column)
    except ValueError:
        return None
    if not typed.is_list(array.type) or array.null_count or array.type.value_type not in (pa.float32(), pa.float64()):
        return None
    values = array.flatten().to_numpy(zero_copy_only=False)
    fits = (np.asarray(pc.list_value_length(array)) == length).all() and (np.abs(values) <= _LARGEST).all()
    return values.astype(np.float32).reshape(-1, length) if fits else None
