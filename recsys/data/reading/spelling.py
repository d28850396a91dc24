"""One spelling for each id, however a program wrote it.

The rules are written once, over the few operations of `TextOps`. Polars carries them out when files are read, and
TensorFlow inside an export. So the patterns keep to what both read alike, and to nine groups.
"""

import re
from collections.abc import Callable
from typing import Any, Protocol

import polars as pl

from recsys.data.columns import Category

DECIMAL_COMMA = r"^([-+]?[0-9]*),([0-9]+(?:[Ee][-+]?[0-9]+)?)$"
_FRACTION_WITH_ZEROS = r"^(-?[0-9]+\.[0-9]*[1-9])0+$"
WHOLE_WITH_ZEROS = r"^(-?[0-9]+)\.0+$"
_CASELESS = r"^(?:[0-9A-Fa-f]{8,}|[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}|True|TRUE|False|FALSE)$"
_MOMENT = (
    r"^([0-9]{4})-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    r"(?:[T ]([01][0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?"
    r"(?: ?(?:Z|UTC|([-+])([0-9]{2}):?([0-9]{2})?))?)?$"
)
_CLOCK = r"^[0-9]{2}:[0-5][0-9]:[0-5][0-9]\.[0-9]+$"
_TRAILING_ZEROS = r"\.0*$|(\.[0-9]*[1-9])0+$"
# Zeros at the end make a fraction text, as the version 1.10 is. Only a tiny one is a number however it is written.
_FRACTION = r"^-?(?:0|[1-9][0-9]{0,6})\.[0-9]{0,30}[1-9]$"
_TINY = r"^-?(?:0\.0000[0-9]{1,30}|[0-9](?:\.[0-9]+)?[Ee]-[0-3]?[0-9])$|^-0$"
RESPELT = "|".join([_MOMENT, _CLOCK, _FRACTION, _TINY])  # all that `of_times_and_fractions` may change
# Text of _CASELESS in which there is a capital, so that hexadecimal ids in lower case pass for what they are.
_WITH_CAPITALS = "|".join(
    [
        *(f"^[0-9a-f]{{{place}}}[A-F][0-9A-Fa-f-]{{{7 - place},}}$" for place in range(7)),
        "^[0-9a-f-]{7,}[A-F][0-9A-Fa-f-]*$|^(?:True|TRUE|False|FALSE)$",
    ]
)
MAY_CHANGE = "|".join([DECIMAL_COMMA, _FRACTION_WITH_ZEROS, WHOLE_WITH_ZEROS, _WITH_CAPITALS, RESPELT])


class TextOps(Protocol):
    """Operations on columns, which must also take Python's arithmetic and comparisons, and + between texts."""

    def matches(self, text: Any, pattern: str) -> Any: ...
    def replace(self, text: Any, pattern: str, rewrite: str) -> Any: ...
    def lower(self, text: Any) -> Any: ...
    def where(self, condition: Any, yes: Any, no: Any) -> Any: ...
    def to_integer(self, text: Any) -> Any: ...
    def from_integer(self, values: Any) -> Any: ...
    def to_float(self, text: Any) -> Any: ...

    def from_float(self, values: Any, digits: int) -> Any:
        """Writes as C's %g does."""

    def single(self, values: Any) -> Any:
        """Rounds float64 values to the nearest that float32 holds."""

    def change(self, text: Any, pattern: str, function: Callable[[Any], Any]) -> Any:
        """Puts the values that match through `function`, which gets no others."""


def of_numbers_and_case(text: Any, ops: TextOps, category: Category) -> Any:
    """260.0 becomes 260, and hexadecimal ids, UUIDs and truth values are put in lower case."""
    text = ops.replace(text, DECIMAL_COMMA, r"\1.\2") if category.decimal_comma else text
    text = ops.replace(text, _FRACTION_WITH_ZEROS, r"\1") if category.is_number else text
    text = ops.replace(text, WHOLE_WITH_ZEROS, r"\1")
    return ops.where(ops.matches(text, _CASELESS), ops.lower(text), text)


def of_times_and_fractions(text: Any, ops: TextOps) -> Any:
    """Respells what each program writes its own way. Encodings of format 1 do without it."""
    text = ops.change(text, _MOMENT, lambda found: _in_utc(found, ops))
    text = ops.change(text, _CLOCK, lambda found: ops.replace(found, _TRAILING_ZEROS, r"\1"))
    text = ops.change(text, _TINY, lambda found: _fewest_digits(found, ops))
    return ops.change(text, _FRACTION, lambda found: _as_float32(found, ops))


def _in_utc(text: Any, ops: TextOps) -> Any:
    """Returns 2024-01-02 03:04:05.5, or at midnight the date alone. A time without a zone counts as UTC."""
    year, month, day, hour, minute = (ops.to_integer(ops.replace(text, _MOMENT, rf"0\{i}")) for i in range(1, 6))
    hours, minutes = (ops.to_integer(ops.replace(text, _MOMENT, rf"\70\{i}")) for i in (8, 9))
    minute = 60 * (hour - hours) + minute - minutes
    is_same_day = (minute >= 0) & (minute < 1440)  # so that 30 February stays what it is
    date = ops.where(is_same_day, 10_000 * year + 100 * month + day, _date(year, month, day + minute // 1440))
    stamp = 10_000 * date + minute % 1440 // 60 * 100 + minute % 60
    written = ops.replace(ops.from_integer(10**12 + stamp), "^.(....)(..)(..)(..)(..)$", r"\1-\2-\3 \4:\5:")
    written += ops.replace(ops.replace(text, _MOMENT, r"\6"), "^$", "00")
    return ops.replace(ops.replace(written, _TRAILING_ZEROS, r"\1"), " 00:00:00$", "")


def _date(year: Any, month: Any, day: Any) -> Any:
    """Returns YYYYMMDD for a day that may lie outside its month. Years start in March, so that leap days end them."""

    def start_of(year: Any) -> Any:
        return 365 * year + year // 4 - year // 100 + year // 400

    months = 12 * year + month - 3
    days = start_of(months // 12) + (153 * (months % 12) + 2) // 5 + day - 1
    year = (400 * days + 591) // 146_097  # right, or one too many
    year += (days - start_of(year)) // 366
    days -= start_of(year)
    month = (5 * days + 2) // 153
    return 10_000 * (year + (month + 2) // 12) + 100 * ((month + 2) % 12 + 1) + days - (153 * month + 2) // 5 + 1


def _fewest_digits(text: Any, ops: TextOps) -> Any:
    value = ops.to_float(text)
    for digits in (17, 16, 15):
        written = ops.from_float(value, digits)
        text = ops.where(ops.to_float(written) == value, written, text)
    return ops.replace(_as_float32(text, ops), "^-0$", "0")


def _as_float32(text: Any, ops: TextOps) -> Any:
    """A float32 that was widened on its way, as 1.100000023841858, gets its own digits back: 1.1."""
    value = ops.to_float(text)
    for decimals in (10, 15):  # to which pandas cuts it in JSON
        is_cut = ops.matches(text, rf"^.*\.[0-9]{{{decimals - 2},{decimals}}}$")
        is_near = abs(ops.single(value) - value) <= 0.5 / 10**decimals + abs(value) / 10**15
        value = ops.where(is_cut & is_near, ops.single(value), value)
    for digits in (9, 8, 7, 6):
        written = ops.from_float(value, digits)
        text = ops.where(ops.single(ops.to_float(written)) == value, written, text)
    return text


class PolarsOps:
    def matches(self, text: pl.Series, pattern: str) -> pl.Series:
        return text.str.contains(pattern)

    def replace(self, text: pl.Series, pattern: str, rewrite: str) -> pl.Series:
        return text.str.replace(pattern, re.sub(r"\\(\d)", r"${\1}", rewrite))

    def lower(self, text: pl.Series) -> pl.Series:
        return text.str.to_lowercase()

    def where(self, condition: pl.Series, yes: pl.Series, no: pl.Series) -> pl.Series:
        return yes.zip_with(condition, no)

    def to_integer(self, text: pl.Series) -> pl.Series:
        return text.cast(pl.Int64)

    def from_integer(self, values: pl.Series) -> pl.Series:
        return values.cast(pl.String)

    def to_float(self, text: pl.Series) -> pl.Series:
        return text.cast(pl.Float64)

    def from_float(self, values: pl.Series, digits: int) -> pl.Series:
        return pl.Series(list(map(f"%.{digits}g".__mod__, values.to_list())))

    def single(self, values: pl.Series) -> pl.Series:
        return values.cast(pl.Float32).cast(pl.Float64)

    def change(self, text: pl.Series, pattern: str, function: Callable[[pl.Series], pl.Series]) -> pl.Series:
        places = self.matches(text, pattern).arg_true()
        return text.clone().scatter(places, function(text.gather(places))) if len(places) else text


def spelt(text: pl.Series, category: Category) -> pl.Series:
    """Returns each id's one spelling. Unless the category is `respelt`, it is that of format 1."""
    text = of_numbers_and_case(text, PolarsOps(), category)
    return (
        PolarsOps().change(text, RESPELT, lambda found: of_times_and_fractions(found, PolarsOps()))
        if category.respelt
        else text
    )
