"""Roles for the columns that the user has not declared, from the first rows of a table."""

import re
from typing import Literal

import polars as pl

Role = Literal["dense", "categorical", "bag", "unique"]
BAG_SEPARATOR = "|"
_FEWEST_ROWS = 20  # below it, values may well all differ by chance
_MOSTLY = 0.9
_WHOLE = r"^[-+]?[0-9]+(\.0*)?$|^[1-9]e\+[0-9]+$"  # R writes 100000 as 1e+05
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([Ee][-+][0-9]+)?$|^-?[0-9]\.[0-9]+E[0-9]+$"
# 1,5 and $1,200.00 and 12%: they are meant as numbers, and to read them as ids would hide that they cannot be read.
_SIGNS, _DIGITS = r"[-+($€£¥\s]*", r"([0-9]{1,3}([,.\s'][0-9]{3})+|[0-9]+)([,.][0-9]+)?"
_DRESSED = rf"^{_SIGNS}{_DIGITS}\s?[%$€£)]?$"
_ID_WORD = re.compile(r"(^|[\W_])(id|key|code|hash)$", re.IGNORECASE)


def doubt_about(values: pl.Series) -> str | None:
    """What a column seems to hold, where any guess at its role would be likely to mislead."""
    if values.dtype != pl.String:
        return "lists of measurements" if _share(values.explode(), r"^-?[0-9]+\.[0-9]*[1-9]") > 0.5 else None
    if _share(values, r"^[1-9](\.[0-9]+)?[Ee]\+[1-9][0-9]$") > 0.5:
        return "long ids that a spreadsheet has rounded"
    return "lists written as text, not as a|b" if _share(values, r"^\[.*\]$") > _MOSTLY else None


def role_of(name: str, values: pl.Series) -> Role:
    """Whole numbers are ids unless most of them differ: a table can learn a count, but no weight can learn a code."""
    if values.dtype != pl.String:
        return "bag"
    present = values.drop_nulls()
    numeric = present.str.contains(f"{_NUMBER}|{_DRESSED}")
    # One word among many different numbers, such as ? or -, is a mark for missing values that is yet to be declared.
    marked = present.filter(~numeric).n_unique() == 1 and present.filter(numeric).n_unique() > _FEWEST_ROWS
    whole = _share(present, _WHOLE) * len(present)
    if (
        (marked or numeric.sum() >= _MOSTLY * len(present))
        and numeric.sum() > round(whole)
        and not _ID_WORD.search(name)
    ):
        return "dense"
    if _share(present, re.escape(BAG_SEPARATOR)) >= 0.01:
        return "bag"
    distinct = present.str.replace(r"\.0*$", "").n_unique()
    if distinct == len(present) >= max(_FEWEST_ROWS, _MOSTLY * len(values)):
        return "unique"
    named_as_id = _ID_WORD.search(name) or name.lower().endswith("id")
    measured = whole >= _MOSTLY * len(present) and distinct > max(_FEWEST_ROWS, len(present) / 2) and not named_as_id
    return "dense" if measured else "categorical"


def _share(values: pl.Series, pattern: str) -> float:
    return int(values.str.contains(pattern).sum()) / (values.count() or 1)
