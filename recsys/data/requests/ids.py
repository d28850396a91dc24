"""The usual ids of a request to their keys. As in cells.py, None leaves a column to data/reading/values.py."""

import binascii
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from farmhash import Fingerprint64
from numpy.typing import NDArray

from recsys.config.features import MAX_BAG_LENGTH
from recsys.data.columns import Category
from recsys.data.reading import keys
from recsys.data.reading.fields import PADDING, bare_series
from recsys.data.reading.frames import FrameColumn, as_arrow
from recsys.data.requests.cells import Cells

BagKeys = tuple[NDArray[np.int64], NDArray[np.int64]]  # keys end to end, and how many each row has

_NULL, _MOST_REMEMBERED = type(None), 1 << 16
_NOT_PLAIN, _OWN_KEY = re.compile(keys.NOT_PLAIN, re.DOTALL), re.compile(keys.OWN_KEY.rstrip("$"))
_HEXADECIMAL, _DECIMAL = re.compile("[0-9A-Fa-f]{1,16}"), re.compile(r"[0-9]{1,15}(?:\.0)?")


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

    def bags(self, cells: Cells) -> BagKeys | None:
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
            is_padded = category.is_history and any(
                type(item) is str and not item for cell in cells for item in cell or ()
            )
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
            text = bare_series(pl.Series(new), self._missing_values)
            known.update(zip(new, keys.keys_of(text, self._category, self._missing_values), strict=True))
        self._respelt = known if len(known) < _MOST_REMEMBERED else {}
        return {one: known[one] for one in texts}


def _hexadecimal(text: str) -> int | None:
    return int(text, 16) & keys.LARGEST_KEY if _HEXADECIMAL.fullmatch(text) else None


def _decimal(text: str, limit: int) -> int | None:
    return int(float(text)) if _DECIMAL.fullmatch(text) and float(text) < limit else None
