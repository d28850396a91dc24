"""The usual values of a request to keys and numbers, in plain Python, since a call of Polars takes too long.

Each reader returns None for a column that it is not sure of. That goes through data/reading/values.py, which has the
rules and the messages.
"""

import binascii
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from farmhash import Fingerprint64
from numpy.typing import NDArray

from recsys.config.features import MAX_BAG_LENGTH
from recsys.data.columns import Category, Columns
from recsys.data.reading import keys, typed
from recsys.data.reading.fields import PADDING, bare
from recsys.data.reading.frames import FrameColumn, as_arrow

Cells = list[Any]
Bags = tuple[NDArray[np.int64], NDArray[np.int64]]  # keys end to end, and how many each row has

_NULL = type(None)
_NUMBERS_OF_POLARS = {pl.Float64, pl.Int64, pl.Int32, pl.UInt64, pl.UInt32}
_OF_POLARS = {*_NUMBERS_OF_POLARS, pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null}
_OF_ARROW = pa.large_string(), pa.string(), pa.float64(), pa.null()
_NUMPY = np.integer, np.str_, np.bool_, np.float64
_NOT_PLAIN, _OWN_KEY = re.compile(keys.NOT_PLAIN, re.DOTALL), re.compile(keys.OWN_KEY.rstrip("$"))
_HEXADECIMAL, _DECIMAL = re.compile("[0-9A-Fa-f]{1,16}"), re.compile(r"[0-9]{1,15}(?:\.0)?")
_NUMBERS = re.compile(r"(?:-?[0-9]{1,40}(?:\.[0-9]{1,40})?(?:e[-+]?[0-9]{1,3})?\n)*")
_LARGEST, _MOST_REMEMBERED = float(np.finfo(np.float32).max), 1 << 16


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


def eight_digits_of(column: FrameColumn) -> NDArray[np.int64] | None:
    """Returns the keys of Criteo's usual ids, which are decoded all at once."""
    try:
        return _digits_of_list(column) if isinstance(column, list) else _digits_of_array(as_arrow(column))
    except (ValueError, TypeError):
        return None


def _digits_of_list(cells: Cells) -> NDArray[np.int64] | None:
    try:
        text = " ".join(cells)
    except TypeError:
        text = " ".join(["00000000" if cell is None else cell for cell in cells])
    digits, are_whole = bytes.fromhex(text), len(text) == 9 * len(cells) - 1 and text[8::9].isspace()
    return np.frombuffer(digits, ">u4").astype(np.int64) if are_whole and len(digits) == 4 * len(cells) else None


def _digits_of_array(array: pa.Array) -> NDArray[np.int64] | None:
    if array.type != pa.large_string():
        return None
    _, offsets, text = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    digits = np.frombuffer(binascii.a2b_hex(memoryview(text)[ends[0] : ends[-1]]), ">u4")
    is_given = ends[1:] - ends[:-1] == 8
    if not len(digits) == np.count_nonzero(is_given) == len(array) - array.null_count:
        return None
    found = np.zeros(len(array), np.int64)
    found[is_given] = digits
    return found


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


class KeyReader:
    """Reads the ids of one column. It remembers the keys of those that took the rules of spelling."""

    def __init__(self, category: Category, missing_values: Sequence[str]) -> None:
        self._category, self._missing_values = category, missing_values
        self._marks = {"", *missing_values}
        if category.form in ("text", "number_or_text"):
            self._marks |= {*keys.spelt_marks(category, missing_values)}
        self._respelt: dict[str, int | None] = {}

    def keys(self, cells: Cells) -> NDArray[np.int64] | None:
        kinds = set(map(type, cells))
        if not (kinds <= {str, float, _NULL} or kinds <= {int, float, _NULL} or kinds <= {bool, _NULL}):
            return None
        distinct = list(set(cells))
        texts = distinct if kinds == {str} else list(map(str if kinds == {int} else self._text, distinct))
        if None in texts or None in (own := self._keys_of_texts(texts, may_be_odd=kinds != {int})):
            return None
        return np.fromiter(map(dict(zip(distinct, own, strict=True)).__getitem__, cells), np.int64, len(cells))

    def bags(self, cells: Cells) -> Bags | None:
        """A history keeps its missing ids, and any other bag drops them."""
        category, items = self._category, self._items(cells)
        if items is None or (found := self.keys(list(itertools.chain.from_iterable(items)))) is None:
            return None
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        if not category.is_history and not found.all():
            owners = np.repeat(np.arange(len(items)), lengths)
            found, lengths = found[found != 0], np.bincount(owners[found != 0], minlength=len(items))
        if (most := category.keep_first or category.keep_last) and lengths.max() > most:
            places = np.arange(len(found)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
            kept = places < most if category.keep_first else places >= np.repeat(lengths, lengths) - most
            found, lengths = found[kept], np.minimum(lengths, most)
        return (found, lengths) if lengths.max() <= MAX_BAG_LENGTH else None

    def _items(self, cells: Cells) -> list[Cells] | None:
        category, kinds, separator = self._category, set(map(type, cells)), self._category.separator
        if category.event:
            return None
        if kinds <= {list, _NULL} and not separator:
            is_padded = category.is_history and any("" in cell for cell in cells if cell)
            return None if is_padded else [cell or [] for cell in cells]
        if not separator or category.is_history or not kinds <= {str, float, _NULL}:
            return None
        split = {cell: self._split(cell, separator) for cell in set(cells)}
        return None if None in split.values() else [split[cell] or [] for cell in cells]

    def _split(self, cell: Any, separator: str) -> Cells | None:
        if not isinstance(cell, str):
            return [] if cell is None or cell != cell else None
        if "[" in cell or cell != cell.strip(PADDING):
            return None
        return [] if cell in self._missing_values else list(cell.split(separator))

    def _text(self, cell: Any) -> str | None:
        if cell is None or cell != cell:
            return ""
        if isinstance(cell, bool):
            return str(cell).lower()
        if not isinstance(cell, float):
            return str(cell)
        # A whole number's text has .0, which only these rules are known to drop whatever else is set.
        if cell.is_integer() and abs(cell) < 2**53 and self._category.respelt and self._category.form != "hexadecimal":
            return "" if f"{int(cell)}.0" in self._marks else str(int(cell))
        return repr(cell) if self._category.respelt and 1e-4 < abs(cell) < 1e10 else None

    def _keys_of_texts(self, texts: Cells, may_be_odd: bool) -> list[int | None]:
        category, marks = self._category, self._marks
        if category.form == "hexadecimal":
            return [0 if one in marks else _hexadecimal(one) for one in texts]
        if category.form == "decimal":
            return [0 if one in marks else _decimal(one, category.limit or 2**31 - 2) for one in texts]
        try:
            found: list[int | None] = [
                0 if one in marks else Fingerprint64(one) % keys.LARGEST_KEY + 1 for one in texts
            ]
        except UnicodeError:
            return [None]
        if category.form == "number_or_text":
            found = [
                key and (int(one) if _OWN_KEY.fullmatch(one) else key) for one, key in zip(texts, found, strict=True)
            ]
        if may_be_odd and (odd := [one for one in texts if _NOT_PLAIN.match(one)]):
            exact = self._by_all_rules(odd)
            found = [exact.get(one, key) for one, key in zip(texts, found, strict=True)]
        return found

    def _by_all_rules(self, texts: list[str]) -> dict[str, int | None]:
        known = self._respelt  # other threads may hold it too, so it is replaced and never emptied
        if new := [one for one in texts if one not in known]:
            text = pl.select(bare(pl.lit(pl.Series(new)), self._missing_values)).to_series()
            known.update(zip(new, keys.keys_of(text, self._category, self._missing_values), strict=True))
        self._respelt = known if len(known) < _MOST_REMEMBERED else {}
        return {one: known[one] for one in texts}


def _hexadecimal(text: str) -> int | None:
    return int(text, 16) & keys.LARGEST_KEY if _HEXADECIMAL.fullmatch(text) else None


def _decimal(text: str, limit: int) -> int | None:
    return int(float(text)) if _DECIMAL.fullmatch(text) and float(text) < limit else None
