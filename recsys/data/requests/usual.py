"""A fast reader for each slot. It encodes a column of the usual kinds of value, and returns None for any other."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from recsys.data.by_feature import Rows
from recsys.data.columns import Columns
from recsys.data.reading.frames import FrameColumn
from recsys.data.reading.values import key_category
from recsys.data.requests.cells import Cells, cells_of, numbers_of, vectors_of
from recsys.data.requests.clock import times_of
from recsys.data.requests.ids import KeyReader, eight_digits_of
from recsys.data.requests.recent import RecentRows
from recsys.data.requests.slots import SlotEncoder

Reader = Callable[[FrameColumn], Any]
_FEWEST_FOR_ARROW = 8  # rows


def usual_readers(whole: Columns, encoder: SlotEncoder) -> dict[str, Reader]:
    readers = {f"k{i}": _of_ids(i, whole, encoder) for i in range(len(whole.categories))}
    readers |= {f"n{i}": _of_numbers(i, whole, encoder) for i in range(len(whole.numbers))}
    for i, vector in enumerate(whole.vectors):
        readers[f"v{i}"] = functools.partial(vectors_of, length=vector.length)
    for i, name in enumerate(whole.keys):
        readers[f"x{i}"] = _of_cells(KeyReader(key_category(name), whole.missing_in(name)).keys, whole)
    if whole.time:
        readers["time"] = _of_cells(functools.partial(times_of, clock=whole.time), whole)

    def offsets(column: FrameColumn) -> Rows | None:
        if (values := numbers_of(column, name := whole.offset or "", whole)) is None:
            return None
        return None if np.isnan(values).any() or whole.missing_numbers(name) else values.astype(np.float32)

    return readers | {"offsets": offsets}


def _of_cells(read: Callable[[Cells], Any], whole: Columns) -> Reader:
    as_format_1 = whole.reads_as_format_1
    return lambda column: None if (cells := cells_of(column, True, as_format_1)) is None else read(cells)


def _of_ids(number: int, whole: Columns, encoder: SlotEncoder) -> Reader:
    category = whole.categories[number]
    reader = KeyReader(category, marks := whole.missing_in(category.name))

    def single(cells: Cells) -> Rows | None:
        return None if (keys := reader.keys(cells)) is None else encoder.ids(number, keys)[:, None]

    def bags(cells: Cells) -> Rows | None:
        return None if (found := reader.bags(cells)) is None else encoder.bags(number, *found)

    read = bags if category.is_bag else single
    by_cells = _of_cells(read if category.is_history else RecentRows(read, encoder.id_type, category.is_bag), whole)

    def hexadecimal(column: FrameColumn) -> Any:
        keys = eight_digits_of(column) if len(column) >= _FEWEST_FOR_ARROW else None
        return by_cells(column) if keys is None else encoder.ids(number, keys)[:, None]

    has_fixed_digits = category.form == "hexadecimal" and not category.is_bag and all(len(mark) != 8 for mark in marks)
    return hexadecimal if has_fixed_digits else by_cells


def _of_numbers(number: int, whole: Columns, encoder: SlotEncoder) -> Reader:
    marks = whole.missing_numbers(name := whole.numbers[number])

    def read(column: FrameColumn) -> Rows | None:
        if (values := numbers_of(column, name, whole)) is None:
            return None
        for mark in marks:
            values[values == mark] = np.nan
        return encoder.numbers(number, values)

    return read
