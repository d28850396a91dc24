"""Fields to checked values: `label`, numbers n0, n1, ..., keys k0, k1, ..., and `weights`, `offsets` and `groups`."""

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
_BOOLEANS = {
    form(word): str(number) for number, word in enumerate(("false", "true")) for form in (str, str.title, str.upper)
}


class _Reading(NamedTuple):
    """One value from one column."""

    name: str  # of the column
    value: pl.Expr
    good: pl.Expr
    expected: str


@dataclass(frozen=True)
class Values:
    table: pl.DataFrame  # the good rows, with all that Fields has besides the text
    bad_rows: int
    faults: list[Fault]  # the first few
    negatives: dict[str, int]  # the first line of each way in which a label says "no click"


def with_decimal_points(fields: pl.DataFrame, names: list[str], file: SourceFile) -> pl.DataFrame:
    """Of the columns with these names, where the file has decimal commas."""
    texts = [name for name in names if fields.schema[name] == pl.String and file.decimal_comma]
    return fields.with_columns(pl.col(texts).str.replace(r"^([-+]?[0-9]*),([0-9]+(?:[Ee][-+]?[0-9]+)?)$", "$1.$2"))


def convert(fields: Fields, file: SourceFile, columns: Columns) -> Values:
    alias = {name: f"c{i}" for i, name in enumerate(columns.names)}
    bags = {category.name for category in columns.categories if category.is_bag}
    single = [alias[name] for name in alias if name not in bags]
    for name in alias:
        if name not in bags and fields.table.schema[alias[name]] != pl.String:
            raise BrokenFile(0, f"{name} holds lists, but it is read as one value a row")
    text = with_decimal_points(fields.table, single, file)
    meanings = {}
    if columns.label is not None:
        meanings = {one: labels.meaning(one, columns.positive_label) for one in text["c0"].drop_nulls().unique()}
    readings = _readings(columns, alias, meanings)
    others = pl.exclude(alias.values())
    values = text.select(others, **{key: reading.value for key, reading in readings.items()})
    fits = (pl.col("count") <= file.width) | ((pl.col("count") == len(file.names)) & pl.col("open_ended"))
    checks = {key: reading.good.fill_null(False) for key, reading in readings.items()}
    good = pl.concat([values, text.select(alias.values())], how="horizontal").select(fits=fits, **checks)
    is_good = good.select(pl.all_horizontal(pl.all())).to_series()
    faults = []
    for row in (~is_good).arg_true()[:_SHOWN_FAULTS]:
        key = next(key for key, passed in good.row(row, named=True).items() if not passed)
        what = f"{values['count'][row]} fields, expected {file.width}"
        if key != "fits" and values["count"][row] >= file.width:
            what = _describe(readings[key], fields.table[alias[readings[key].name]][row], values[key][row])
        elif key != "fits":
            what += ", and " + _describe(readings[key], fields.table[alias[readings[key].name]][row], values[key][row])
        faults.append(Fault(values["line"][row], what))
    negatives: dict[str, int] = {}
    if meanings:
        for label, line in (
            text.select("c0", "line").filter(is_good).unique("c0", keep="first", maintain_order=True).rows()
        ):
            if meanings[label] and len(negatives) < 2:
                negatives.setdefault(meanings[label] or "", line)
    return Values(values.filter(is_good) if faults else values, len(values) - int(is_good.sum()), faults, negatives)


def _readings(columns: Columns, alias: dict[str, str], meanings: dict[str, str | None]) -> dict[str, _Reading]:
    readings = {}
    if columns.label is not None:
        clicks = [text for text, meaning in meanings.items() if meaning == labels.CLICK]
        known = [text for text, meaning in meanings.items() if meaning is not None]
        expected = "expected 0 or 1; of two other words, name the click in data.positive_label"
        readings["label"] = _Reading(columns.label, pl.col("c0").is_in(clicks), pl.col("c0").is_in(known), expected)

    def number(key: str, name: str, lowest: float, may_miss: bool, expected: str) -> None:
        text = pl.col(alias[name])
        value = text.cast(pl.Float64, strict=False)
        if columns.categories[0].form != "hexadecimal":
            value = value.fill_null(text.replace_strict(_BOOLEANS, default=None).cast(pl.Float64))
        good = pl.col(key).is_between(lowest, _LARGEST)
        readings[key] = _Reading(name, value, good | text.is_null() if may_miss else good, expected)

    for i, name in enumerate(columns.numbers):
        number(f"n{i}", name, -_LARGEST, True, "expected a number")
    for i, category in enumerate(columns.categories):
        readings[f"k{i}"] = _ids(f"k{i}", category, alias, columns)
    if columns.weight:
        number("weights", columns.weight, 0, False, "expected a weight of 0 or more")
    if columns.offset:
        number("offsets", columns.offset, -_LARGEST, False, "expected a number")
    if columns.group:
        readings["groups"] = _ids("groups", Category(columns.group, "text"), alias, columns)
    return readings


def _ids(key: str, category: Category, alias: dict[str, str], columns: Columns) -> _Reading:
    value, good = (
        keys.keys_of(pl.col(alias[category.name]), category, columns.missing_values),
        pl.col(key).is_not_null(),
    )
    if category.is_bag:
        bag = pl.col(key).list
        good = (bag.len() <= MAX_BAG_LENGTH) & (bag.len() == bag.drop_nulls().list.len())
    return _Reading(category.name, value, good, keys.expectation(category))


def _describe(reading: _Reading, text: str | pl.Series | None, value: object) -> str:
    if isinstance(value, pl.Series) and len(value) > MAX_BAG_LENGTH:
        remedy = f"+data.features.{reading.name}.keep_first=N cuts it"
        return f"{reading.name} has {len(value):,} ids, past the limit of {MAX_BAG_LENGTH:,} in a bag; {remedy}"
    if text is None:
        return f"{reading.name} is missing, {reading.expected.partition(';')[0]}"
    text = text if isinstance(text, str) else " ".join(map(str, text))
    comma = reading.expected == "expected a number" and "," in text
    hint = "; for decimal commas set data.decimal_comma=true, and save numbers without thousands separators" * comma
    return f"{reading.name} is {text[:40]!r}, {reading.expected}{hint}"
