"""Fields of text to checked values. Each value has a short name, its slot, so that no name of the user's is needed.

label, or t0, t1, ...      the one label, or that of each task
n0, ...  k0, ...  v0, ...  each of `Columns.numbers`, the keys of each of its `categories`, and its `vectors`
weights, offsets, groups   as in `Batch`
time                       nanoseconds since 1970
x0, ...                    the keys that joins and histories match rows by (`Columns.keys`)
w0, ...                    whether the row meets a history's `where` (`Columns.marks`)
o0, s0, ...                a number and a text, by which events of one time are sorted (`Columns.ordered`)
"""

import functools
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from recsys.config.features import MAX_BAG_LENGTH
from recsys.data.columns import Category, Columns, Label
from recsys.data.reading import keys, times
from recsys.data.reading.fields import BrokenFile, Fault, Fields, SourceFile, bare_series
from recsys.data.reading.spelling import DECIMAL_COMMA
from recsys.data.reading.typed import ONE_ID
from recsys.data.reading.vectors import items_of, read_vectors
from recsys.tasks import BINARY
from recsys.tasks.binary import CLICK

_LARGEST = float(np.finfo(np.float32).max)
_SHOWN_FAULTS = 3
_A_NUMBER = "expected a number"
_ONE_NUMBER = "save it without thousands separators, or for decimal commas set data.decimal_comma=true"


class _CheckedColumn(NamedTuple):
    column: str
    values: pl.Series
    good: pl.Series
    expected: str


@dataclass(frozen=True)
class Values:
    table: pl.DataFrame  # the good rows, with their `line`, `count` and `open_ended`
    bad_rows: int
    faults: list[Fault]  # the first few
    negatives: dict[str, dict[str, int]]  # by task, the first line of each way in which its label says "no click"


def with_decimal_point(text: pl.Series, file: SourceFile) -> pl.Series:
    if not file.decimal_comma or text.dtype != pl.String:
        return text
    return text.str.replace(DECIMAL_COMMA, "$1.$2")


def convert(fields: Fields, file: SourceFile, columns: Columns) -> Values:
    bags = {category.name for category in columns.categories if category.is_bag} | {one.name for one in columns.vectors}
    texts = dict(zip(columns.names, fields.table, strict=False))
    for name, text in texts.items():
        if text.dtype.is_nested() and name not in bags:
            raise BrokenFile(0, f"{name} holds lists, but it is read as one value a row")
        if text.dtype == pl.String and columns.own_missing_values:
            texts[name] = bare_series(text, columns.missing_in(name))
    plain = {name: text if name in bags else with_decimal_point(text, file) for name, text in texts.items()}
    readings = {
        f"t{i}": _read_number_label(one, plain[one.column], columns)
        for i, one in enumerate(columns.labels)
        if one.is_number
    }
    readings |= _read_features(plain, columns)
    readings |= _read_events(plain, columns)
    numbers = [key for key, reading in readings.items() if reading.values.dtype == pl.Float64 and file.decimal_comma]
    if any(texts[readings[key].column].str.contains(",", literal=True).any() for key in numbers):
        readings |= {key: _without_points(readings[key], texts[readings[key].column]) for key in numbers}
    classes = {f"t{i}": one for i, one in enumerate(columns.labels) if not one.is_number}
    if columns.label is not None:
        classes["label"] = Label("", columns.label, positive_label=columns.positive_label)
    meanings = {
        key: {text: BINARY.read_label(text, one.positive_label) for text in plain[one.column].drop_nulls().unique()}
        for key, one in classes.items()
    }
    readings = {key: _read_class(one, plain[one.column], meanings[key]) for key, one in classes.items()} | readings

    lines, counts = fields.table["line"], fields.table["count"]
    fits = (counts <= file.width) | ((counts == len(file.names)) & fields.table["open_ended"])
    good = functools.reduce(operator.and_, (reading.good for reading in readings.values()), fits).fill_null(False)
    faults, bad = [], (~good).arg_true()
    for row in bad[:_SHOWN_FAULTS]:
        what = [] if fits[row] and counts[row] >= file.width else [f"{counts[row]} fields, expected {file.width}"]
        failed = (one for one in readings.values() if fits[row] and not one.good[row])
        what += [_describe(one, texts[one.column][row], one.values[row]) for one in failed][:1]
        faults.append(Fault(lines[row], ", and ".join(what)))

    negatives: dict[str, dict[str, int]] = {}
    for key, label in classes.items():
        spelt, own = plain[label.column].set(~good, None), negatives.setdefault(label.task, {})
        for row in spelt.arg_unique().sort():
            if (meaning := meanings[key].get(spelt[row])) and len(own) < 2:
                own.setdefault(meaning, lines[row])
    table = pl.DataFrame(
        [lines, counts, fields.table["open_ended"], *(r.values.rename(k) for k, r in readings.items())]
    )
    return Values(table.filter(good) if faults else table, len(bad), faults, negatives)


def check_bags(fields: Fields, columns: Columns, separator_key: str) -> None:
    """Refuses text that would be split otherwise than its writer joined it. A {} in the key stands for the column."""
    for one in (one for one in columns.categories if one.is_bag):
        if (text := fields.table.to_series(columns.names.index(one.name))).dtype != pl.String:
            continue
        what = "a list as Python prints it; join its ids with a separator, or save it as Parquet"
        odd = text.str.contains(keys.PRINTED_LIST) & one.respelt
        if one.event and one.separator == one.event.separator:
            what = f"where {one.separator!r} joins the ids of one event; join the events by something else"
            odd = text.is_not_null()
        elif not one.separator and not odd.any():
            key = separator_key.format(one.name)
            what = f"""text, where the other rows had lists; say what joins its ids, as in "{key}='|'\""""
            is_joined = ~text.str.contains(ONE_ID) if one.respelt else text.str.contains(r"[|,;\[]")
            if one.splits_text_at:
                is_joined &= ~text.str.contains_any([one.splits_text_at, (one.event and one.event.separator) or "|"])
            odd = is_joined & ~text.is_in(columns.missing_in(one.name))
        for row in odd.arg_true()[:1]:
            raise BrokenFile(fields.table["line"][row], f"{one.name} is {text[row][:40]!r}, {what}")


def _without_points(reading: _CheckedColumn, text: pl.Series) -> _CheckedColumn:
    """Beside decimal commas, 1.234 may be a thousand and more."""
    if not (pointed := text.str.contains(".", literal=True).fill_null(False)).any():
        return reading
    return reading._replace(
        good=reading.good & ~pointed, expected=f"{_A_NUMBER} without a point, beside decimal commas"
    )


def _read_class(label: Label, text: pl.Series, meanings: dict[str, str | None]) -> _CheckedColumn:
    clicks = [word for word, meaning in meanings.items() if meaning == CLICK]
    good = text.is_in([word for word, meaning in meanings.items() if meaning is not None])
    if not label.task:
        expected = "expected 0 or 1; of two other words, name the click in data.positive_label"
        return _CheckedColumn(label.column, text.is_in(clicks), good, expected)
    key = f"+tasks.{label.task}"
    expected = (
        f"expected 0 or 1; for a number add {key}.at_least or {key}.kind=regression, for words {key}.positive_label"
    )
    return _CheckedColumn(label.column, text.is_in(clicks), good | text.is_null(), expected)


def _read_number_label(label: Label, text: pl.Series, columns: Columns) -> _CheckedColumn:
    expected = (
        f"expected a number{' of 0 or more, for the log1p' if label.is_log else ', as the label'} of tasks.{label.task}"
    )
    reading = _read_number(label.column, text, 0 if label.is_log else -_LARGEST, expected)
    missing = text.is_null() | reading.values.is_in(columns.missing_numbers(label.column)).fill_null(False)
    values = reading.values if label.at_least is None else (reading.values >= label.at_least).cast(pl.Float64)
    return reading._replace(values=values.set(missing, None), good=reading.good | missing)


def _read_features(texts: dict[str, pl.Series], columns: Columns) -> Iterator[tuple[str, _CheckedColumn]]:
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
        if marks := columns.missing_numbers(name):
            values = values.set(values.cast(pl.Float64).is_in(marks).fill_null(False), None)
        yield f"n{i}", reading._replace(values=values, good=reading.good | texts[name].is_null())
    for i, category in enumerate(columns.categories):
        yield f"k{i}", _read_ids(category, texts[category.name], columns)
    for i, vector in enumerate(columns.vectors):
        values, good = read_vectors(texts[vector.name], vector)
        lengths = items_of(texts[vector.name].filter(~good)[:1], vector.separator).list.len()
        found = "".join(f", not {length:,}" for length in lengths if length != vector.length)
        yield f"v{i}", _CheckedColumn(vector.name, values, good, f"expected {vector.length:,} finite numbers{found}")
    if columns.weight:
        yield "weights", _read_number(columns.weight, texts[columns.weight], 0, "expected a weight of 0 or more")
    if columns.offset:
        yield "offsets", _read_number(columns.offset, texts[columns.offset])
    if columns.group:
        yield (
            "groups",
            _read_ids(
                Category(columns.group, "text", respelt=not columns.reads_as_format_1), texts[columns.group], columns
            ),
        )


def _read_events(texts: dict[str, pl.Series], columns: Columns) -> Iterator[tuple[str, _CheckedColumn]]:
    if clock := columns.time:
        values = times.parse_times(text := texts[clock.column], clock)
        good = values.is_not_null() | (text.is_null() & clock.may_lack)
        yield "time", _CheckedColumn(clock.column, values, good, times.expectation(clock))
    for i, name in enumerate(columns.keys):
        yield f"x{i}", _read_ids(key_category(name), texts[name].cast(pl.String), columns)
    for i, mark in enumerate(columns.marks):
        text = texts[mark.column].cast(pl.String)
        if mark.is_number:
            reading = _read_number_label(mark, text, columns)
        else:
            meanings = {word: BINARY.read_label(word, mark.positive_label) for word in text.drop_nulls().unique()}
            reading = _read_class(mark, text, meanings)
            expected = "expected 0 or 1, since the `where` of a history names it; for other values name a task there"
            reading = reading._replace(good=reading.good | text.is_null(), expected=expected)
        yield f"w{i}", reading._replace(values=reading.values.cast(pl.Boolean).fill_null(False))
    for i, name in enumerate(columns.ordered):
        numbers, rest = keys.order_of(texts[name], columns.categories[columns.number_of(name)])
        yield f"o{i}", _CheckedColumn(name, numbers, good := pl.repeat(True, len(numbers), eager=True), "")
        yield f"s{i}", _CheckedColumn(name, rest, good, "")


def key_category(name: str) -> Category:
    """Returns how a column that rows are matched or grouped by is read, whatever its encoding as a feature."""
    return Category(name, "text", respelt=True)


def _read_number(column: str, text: pl.Series, lowest: float = -_LARGEST, expected: str = _A_NUMBER) -> _CheckedColumn:
    if text.dtype != pl.String:
        return _CheckedColumn(column, text, text >= int(max(lowest, -(2**31))), expected)
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        values = text.str.to_lowercase().replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
    return _CheckedColumn(column, values, values.is_between(lowest, _LARGEST), expected)


def _read_ids(category: Category, text: pl.Series, columns: Columns) -> _CheckedColumn:
    if category.is_bag:
        values = keys.bag_keys(text, category, columns.missing_in(category.name))
        is_id = pl.element().list.eval(pl.element().is_not_null()).list.all() if category.event else None
        are_ids = values.list.eval(pl.element().is_not_null() if is_id is None else is_id).list.all()
        good = (values.list.len() <= MAX_BAG_LENGTH) & are_ids
    else:
        values = keys.keys_of(text, category, columns.missing_in(category.name))
        good = values.is_not_null()
    return _CheckedColumn(category.name, values, good, keys.expectation(category))


def _describe(reading: _CheckedColumn, text: object, value: object) -> str:
    if isinstance(value, pl.Series) and len(value) > MAX_BAG_LENGTH:
        remedy = f"+data.features.{reading.column}.keep_first=N cuts it, as does keep_last"
        return f"{reading.column} has {len(value):,} ids, past the limit of {MAX_BAG_LENGTH:,} in a bag; {remedy}"
    if text is None:
        return f"{reading.column} is missing, {reading.expected.partition(';')[0]}"
    text = str(text.to_list() if isinstance(text, pl.Series) else text)
    what = f"{reading.column} is {text[:40]!r}, {reading.expected}"
    if re.fullmatch(r"[0-9]+e\+00", text) and "since 1970" in reading.expected:
        return f"{reading.column} is {text!r}, a float too narrow to hold its time; save the column as integers"
    if reading.expected != _A_NUMBER:
        return what
    if re.fullmatch(r"[0-9]+(, ?[0-9]+)+", text):
        bag = f"""if it is a bag of ids, add "+data.features.{reading.column}.separator=','\""""
        return f"{what}; {bag}. If it is one number, {_ONE_NUMBER}"
    if "," in text:
        return f"{what}; {_ONE_NUMBER}"
    if any(map(str.isdigit, text)):
        return f"{what}; save plain numbers, or name the column in data.categorical or data.ignore"
    return f"{what}; if it means none, add it to the list data.missing_values"
