"""Fields to checked values: `label`, numbers n0, n1, ..., keys k0, k1, ..., and `weights`, `offsets` and `groups`."""

import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from recsys.config.features import MAX_BAG_LENGTH
from recsys.data.encoding import Category, Columns
from recsys.data.reading import keys, labels
from recsys.data.reading.fields import BrokenFile, Fault, Fields, SourceFile

_LARGEST = float(np.finfo(np.float32).max)
_SHOWN_FAULTS = 3
_A_NUMBER = "expected a number"


class _Reading(NamedTuple):
    column: str
    values: pl.Series
    good: pl.Series
    expected: str


@dataclass(frozen=True)
class Values:
    table: pl.DataFrame  # the good rows, with their `line`, `count` and `open_ended`
    bad_rows: int
    faults: list[Fault]  # the first few
    negatives: dict[str, int]  # the first line of each way in which a label says "no click"


def with_decimal_point(text: pl.Series, file: SourceFile) -> pl.Series:
    if not file.decimal_comma or text.dtype != pl.String:
        return text
    return text.str.replace(r"^([-+]?[0-9]*),([0-9]+(?:[Ee][-+]?[0-9]+)?)$", "$1.$2")


def convert(fields: Fields, file: SourceFile, columns: Columns) -> Values:
    bags = {category.name for category in columns.categories if category.is_bag}
    texts = dict(zip(columns.names, fields.table, strict=False))
    for name in texts.keys() - bags:
        if texts[name].dtype.is_nested():
            raise BrokenFile(0, f"{name} holds lists, but it is read as one value a row")
    plain = {name: text if name in bags else with_decimal_point(text, file) for name, text in texts.items()}
    readings, meanings = dict(_read_features(plain, columns)), {}
    numbers = [key for key, reading in readings.items() if reading.values.dtype == pl.Float64 and file.decimal_comma]
    if any(texts[readings[key].column].str.contains(",", literal=True).any() for key in numbers):
        readings |= {key: _without_points(readings[key], texts[readings[key].column]) for key in numbers}
    if columns.label is not None:
        text = plain[columns.label]
        meanings = {one: labels.meaning(one, columns.positive_label) for one in text.drop_nulls().unique()}
        readings = {"label": _read_label(columns.label, text, meanings), **readings}

    lines, counts = fields.table["line"], fields.table["count"]
    fits = (counts <= file.width) | ((counts == len(file.names)) & fields.table["open_ended"])
    good = functools.reduce(operator.and_, (reading.good for reading in readings.values()), fits).fill_null(False)
    faults, bad = [], (~good).arg_true()
    for row in bad[:_SHOWN_FAULTS]:
        what = [] if fits[row] and counts[row] >= file.width else [f"{counts[row]} fields, expected {file.width}"]
        failed = (one for one in readings.values() if fits[row] and not one.good[row])
        what += [_describe(one, texts[one.column][row], one.values[row]) for one in failed][:1]
        faults.append(Fault(lines[row], ", and ".join(what)))

    negatives: dict[str, int] = {}
    if columns.label is not None:
        spelt = plain[columns.label].set(~good, None) if faults else plain[columns.label]
        for row in spelt.arg_unique().sort():
            if (meaning := meanings.get(spelt[row])) and len(negatives) < 2:
                negatives.setdefault(meaning, lines[row])
    table = pl.DataFrame(
        [lines, counts, fields.table["open_ended"], *(r.values.rename(k) for k, r in readings.items())]
    )
    return Values(table.filter(good) if faults else table, len(bad), faults, negatives)


def _without_points(reading: _Reading, text: pl.Series) -> _Reading:
    """Beside decimal commas, 1.234 may be a thousand and more."""
    if not (pointed := text.str.contains(".", literal=True).fill_null(False)).any():
        return reading
    return reading._replace(
        good=reading.good & ~pointed, expected=f"{_A_NUMBER} without a point, beside decimal commas"
    )


def _read_label(column: str, text: pl.Series, meanings: dict[str, str | None]) -> _Reading:
    clicks = [label for label, meaning in meanings.items() if meaning == labels.CLICK]
    known = [label for label, meaning in meanings.items() if meaning is not None]
    expected = "expected 0 or 1; of two other words, name the click in data.positive_label"
    return _Reading(column, text.is_in(clicks), text.is_in(known), expected)


def _read_features(texts: dict[str, pl.Series], columns: Columns) -> Iterator[tuple[str, _Reading]]:
    for i, name in enumerate(columns.numbers):
        reading = _read_number(name, texts[name])
        if columns.counts and texts[name].dtype == pl.String:
            whole = (
                reading.good
                & (reading.values == reading.values.floor())
                & ~texts[name].str.contains(r"[1-9][0-9]{0,2}\.000$")
            )
            reading = reading._replace(good=whole, expected=f"{_A_NUMBER} that is whole")
        values = reading.values
        if marks := columns.missing_numbers:
            values = values.set(values.cast(pl.Float64).is_in(marks).fill_null(False), None)
        yield f"n{i}", reading._replace(values=values, good=reading.good | texts[name].is_null())
    for i, category in enumerate(columns.categories):
        yield f"k{i}", _read_ids(category, texts[category.name], columns)
    if columns.weight:
        yield "weights", _read_number(columns.weight, texts[columns.weight], 0, "expected a weight of 0 or more")
    if columns.offset:
        yield "offsets", _read_number(columns.offset, texts[columns.offset])
    if columns.group:
        yield "groups", _read_ids(Category(columns.group, "text"), texts[columns.group], columns)


def _read_number(column: str, text: pl.Series, lowest: float = -_LARGEST, expected: str = _A_NUMBER) -> _Reading:
    if text.dtype != pl.String:
        return _Reading(column, text, text >= int(max(lowest, -(2**31))), expected)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        values = text.str.to_lowercase().replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
    return _Reading(column, values, values.is_between(lowest, _LARGEST), expected)


def _read_ids(category: Category, text: pl.Series, columns: Columns) -> _Reading:
    if category.is_bag:
        values = keys.bag_keys(text, category, columns.missing_values)
        good = (values.list.len() <= MAX_BAG_LENGTH) & (values.list.len() == values.list.drop_nulls().list.len())
    else:
        values = keys.keys_of(text, category)
        good = values.is_not_null()
    return _Reading(category.name, values, good, keys.expectation(category))


def _describe(reading: _Reading, text: object, value: object) -> str:
    if isinstance(value, pl.Series) and len(value) > MAX_BAG_LENGTH:
        remedy = f"+data.features.{reading.column}.keep_first=N cuts it"
        return f"{reading.column} has {len(value):,} ids, past the limit of {MAX_BAG_LENGTH:,} in a bag; {remedy}"
    if text is None:
        return f"{reading.column} is missing, {reading.expected.partition(';')[0]}"
    text = str(text.to_list() if isinstance(text, pl.Series) else text)
    what = f"{reading.column} is {text[:40]!r}, {reading.expected}"
    if reading.expected != _A_NUMBER:
        return what
    if "," in text:
        return f"{what}; save it without thousands separators, or for decimal commas set data.decimal_comma=true"
    return what if any(map(str.isdigit, text)) else f"{what}; if it means none, add it to the list data.missing_values"
