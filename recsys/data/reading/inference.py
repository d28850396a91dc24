"""Roles for the columns that the user has not declared, from the first rows of a table."""

import re
from typing import Literal

import polars as pl

from recsys.data.reading.keys import ROUNDED

Role = Literal["dense", "categorical", "bag", "unique", "rounded"]
BAG_SEPARATOR = "|"
_FEWEST_ROWS = 20  # below it, values may well all differ by chance
_MOSTLY = 0.9
_WHOLE = r"^[-+]?[0-9]+(\.0*)?$"
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([Ee][-+][0-9]+)?$"
# 1,5 and $1,200.00 and 12%: they are meant as numbers, and to read them as ids would hide that they cannot be read.
_DRESSED = (
    r"^[-+(]?[$€£¥]?\s?-?[0-9]{1,3}([,.\s'][0-9]{3})*([,.][0-9]+)?\s?[%$€£)]?$|^[-+$€£¥]*[0-9]+([,.][0-9]+)?\s?[%€]?$"
)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|code|hash))$|[a-z](Id|ID)$")


def role_of(name: str, values: pl.Series) -> Role:
    """Whole numbers are ids unless most of them differ: a table can learn a count, but no weight can learn a code."""
    if values.dtype != pl.String:
        return "bag"
    present = values.drop_nulls()
    if present.is_empty():
        return "categorical"

    def share(pattern: str) -> float:
        return int(present.str.contains(pattern).sum()) / len(present)

    if share(ROUNDED) > 0.5:
        return "rounded"
    whole, named_as_id = share(_WHOLE), _ID_NAME.search(name)
    numeric = share(f"{_NUMBER}|{_DRESSED}")
    if numeric >= _MOSTLY and numeric > whole and not named_as_id:
        return "dense"
    if share(re.escape(BAG_SEPARATOR)) >= 0.01:
        return "bag"
    distinct = present.str.replace(r"\.0*$", "").n_unique()
    if distinct == len(values) >= _FEWEST_ROWS:
        return "unique"
    measured = whole >= _MOSTLY and distinct > max(_FEWEST_ROWS, len(present) / 2) and not named_as_id
    return "dense" if measured else "categorical"
