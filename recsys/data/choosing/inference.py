"""The role of a column that the user has not declared, from its name and its values."""

import re
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from recsys.data.choosing.column_samples import ColumnSample
from recsys.data.reading.spelling import DECIMAL_COMMA


class Role(NamedTuple):
    kind: Literal["dense", "categorical", "unique", "empty"]
    separator: str | None = None  # of a bag
    is_whole: bool = False  # the numbers could serve as ids


_FEWEST_ROWS = 20  # below it, values may well all differ by chance
_MOSTLY = 0.9
_WHOLE = r"^[-+]?[0-9]+(\.0*)?$|^[1-9]e\+[0-9]+$"  # R writes 100000 as 1e+05
_NUMBER = r"^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([Ee][-+][0-9]+)?$|^-?[0-9]\.[0-9]+E[0-9]+$"
# 1,5 and $1,200.00 and 12%: they are meant as numbers, and to read them as ids would hide that they cannot be read.
_SIGNS, _DIGITS = r"[-+($€£¥\s]*", r"([0-9]{1,3}([,.\s'][0-9]{3})+|[0-9]+)([,.][0-9]+)?"
_DRESSED = rf"^{_SIGNS}{_DIGITS}\s?[%$€£)]?$"
_UNIX_SECONDS = 6e8, 2.5e9  # 1989 to 2049

# What the words of a name say. Each pattern must match a whole word, with or without a plural's s.
_ID = "id|key|code|hash|zip|zipcode|postcode|sku|phone|version|ver"
_KIND = (
    r"(?!bid)\w*(?<!pa|br|gr|al)id|index|idx|no|user|item|type|category|cat|class|kind|group|bucket|bin|range|status|level"
    "|channel|country|city|region|model|brand|cluster|segment|feat|weekday|onehot|flag|tag|genre"
    "|movie|film|video|song|product|article|ad|campaign|customer|client|member|account|author|seller|store|shop|device"
    "|artist|track|album|book|merchant|vendor|publisher|advertiser|creator|session|visitor|game|app|site|page|query"
)
_TIME = "time|timestamp|ts|date|datetime|epoch|at|created|updated|ns|us"
_MEASURE = (
    "age|count|cnt|num|total|sum|mean|avg|amount|price|cost|revenue|income|salary|wage|gain|loss|losses|dividend"
    "|balance|spend|duration|length|distance|weight|height|width|size|score|quantity|qty|ms|millis|sec|seconds|minutes"
    "|hours|days|weeks|months|years|bytes|views|clicks|likes|visits|followers|purchases|impressions|dense"
    "|bid|discount|temperature"
)
_CALENDAR = "hour|day|week|month|year|dow"
_BAG = "tag|genre|keyword|ids|categories|items|labels|topics|interests|list|history"


def doubt_about(sample: ColumnSample) -> str | None:
    """Returns what a column seems to hold, with an example, where any guess at its role would be likely to mislead."""
    doubts = [
        (sample.items, r"^-?[0-9]+\.[0-9]*[1-9]", 0.5, "lists of measurements"),
        (sample.counts, r"^[1-9](\.[0-9]+)?[Ee]\+[1-9][0-9]$", 0.5, "long ids that a spreadsheet has rounded"),
        (sample.counts, r"^\[.*\]$", _MOSTLY, "lists written as text, not as a|b"),
    ]
    for counts, pattern, most, what in doubts:
        if _share(counts, pattern) > most:
            example = counts["value"].filter(counts["value"].str.contains(pattern)).min()
            return f"values such as {str(example)[:40]}, which look like {what}"
    return None


def role_of(name: str, sample: ColumnSample) -> Role:
    if sample.is_empty:
        return Role("empty")
    counts, words = sample.counts, _words(name)
    if len(sample.items):
        return Role("categorical", "|" if _share(counts, r"\|") else None)
    if _is_joined_by_commas(counts, words):
        return Role("categorical", ",")
    if sample.decimal_comma:
        counts = counts.with_columns(pl.col("value").str.replace(DECIMAL_COMMA, "$1.$2"))
    numeric = counts["value"].str.contains(f"{_NUMBER}|{_DRESSED}")
    numbers, whole = _weight(counts, numeric), counts["value"].str.contains(_WHOLE)
    # One word among many different numbers, such as ? or -, is a mark for missing values that is yet to be declared.
    is_marked = (~numeric).sum() == 1 and numeric.sum() > _FEWEST_ROWS
    is_numeric = (is_marked or numbers >= _MOSTLY) and not _says(words[-1:], _ID)
    if is_numeric and (numeric & ~whole).any():
        return Role("dense")
    if _share(counts, r"\|") >= 0.01:
        return Role("categorical", "|")
    present = int(counts["count"].sum())
    distinct = counts["value"].str.replace(r"\.0*$", "").n_unique()
    is_unique = distinct == present >= max(_FEWEST_ROWS, _MOSTLY * sample.rows)
    # A stray word would stop a run, so whole numbers with one stay ids unless they are too many for that.
    if is_numeric and (whole.all() or distinct > present / 2) and _is_measured(counts.filter(whole), words, is_unique):
        return Role("dense", is_whole=not is_unique)
    return Role("unique" if is_unique else "categorical")


def _is_measured(counts: pl.DataFrame, words: list[str], is_unique: bool) -> bool:
    """Tells whole numbers that count or measure from those that name something."""
    if counts["value"].str.contains(r"^[-+]?0[0-9]").any():
        return False
    numbers = counts.group_by(pl.col("value").cast(pl.Float64)).sum().sort("value")
    values, weights = numbers["value"].to_numpy(), numbers["count"].to_numpy()
    is_kind = _says(words[-1:], _KIND) and not _says(words[-2:-1], "per|on")  # unlike time_on_site
    if len(values) < 3 or is_kind or re.fullmatch(r"c \d+", " ".join(words)):
        return False
    low, high = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
    low = low if low > 0 else values[np.searchsorted(values, 0, "right").clip(max=len(values) - 1)]  # 0 may mean never
    # Ids of 16 digits and more are as often made from a clock as not, so there the name decides.
    is_serial = is_unique and values[-1] - values[0] < len(values)
    units = (1, 1e3, 1e6, 1e9) if _says(words, _TIME) else () if is_serial else (1, 1e3)
    if any(_UNIX_SECONDS[0] * unit <= low and high <= _UNIX_SECONDS[1] * unit for unit in units):
        return True
    if np.abs(values).max() >= 1e15:
        return False
    if _says(words[-1:], "num|number"):  # as often a store's as a count
        return _is_graded(values, weights)
    if _says(words, _MEASURE + "|time" * (len(values) > 100)) or re.fullmatch(
        r"(i|int) \d+", " ".join(words)
    ):  # Criteo's counts
        return True
    if is_unique or _says(words, f"{_KIND}|{_CALENDAR}"):
        return False
    is_one_width = values[0] >= 1e6 and values[-1] < 10 * values[0]
    return (len(values) > max(_FEWEST_ROWS, weights.sum() / 2) and not is_one_width) or _is_graded(values, weights)


def _is_graded(values: np.ndarray, weights: np.ndarray) -> bool:
    """Whether values thin out gradually, as a count's do. How often a code occurs says nothing of its neighbour."""
    if len(values) < 8:  # too few to tell, unless they start at 0 and each is far rarer than the last
        return len(values) >= 5 and values[:5].tolist() == [0, 1, 2, 3, 4] and all(weights[2:5] < weights[1:4] / 2)
    # The bulk lies low: evenly dealt codes have their median halfway up.
    low, median, high = np.quantile(values, [0.001, 0.5, 0.999], weights=weights, method="inverted_cdf")
    if median - low > 0.4 * (high - low):
        return False
    # Each value is held against its neighbours, less what chance explains. Zero often has a meaning of its own.
    touching = np.diff(values) == 1
    expected = (np.r_[0, weights[:-1] * touching] + np.r_[weights[1:] * touching, 0]) / 2
    excess = np.maximum(weights - expected - 2 * np.sqrt(weights), 0)
    inner = values > max(values[0], 1)
    return bool(excess[inner].sum() < 0.1 * weights[inner].sum())


def _is_joined_by_commas(counts: pl.DataFrame, words: list[str]) -> bool:
    """39,43 may be two ids or one number. In a bag, what follows a comma also comes first in other rows."""
    if _share(counts, ",") < 0.01 or _share(counts, r"\|") >= 0.01:
        return False
    parts = counts["value"].str.split(",").list.eval(pl.element().str.strip_chars())
    later = parts.list.slice(1).explode().drop_nulls()
    if _share(counts, r"^[0-9]+(, ?[0-9]+)*$") >= _MOSTLY:
        if _says(words[-1:], _BAG) or _share(counts, r",[0-9]+,") > _share(counts, r"^[0-9]{1,3}(,[0-9]{3}){2,}$"):
            return True
        is_repeated = (parts.list.n_unique() < parts.list.len()).any()
        if is_repeated or later.str.contains("^0[0-9]").any() or (later.str.len_bytes() == 3).all():
            return False
        if later.n_unique() < 5:
            return False
    elif _share(counts, _DRESSED) >= 0.5:
        return False
    return later.n_unique() > 1 and int(later.is_in(parts.list.first().implode()).sum()) >= 0.8 * len(later)


def _words(name: str) -> list[str]:
    """Splits userID, user_id and C14 alike."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", name)]


def _says(words: list[str], pattern: str) -> bool:
    return any(re.fullmatch(f"({pattern})s?", word) for word in words)


def _share(counts: pl.DataFrame, pattern: str) -> float:
    return _weight(counts, counts["value"].str.contains(pattern)) if len(counts) else 0.0


def _weight(counts: pl.DataFrame, chosen: pl.Series) -> float:
    if not chosen.any():
        return 0.0
    return int(counts["count"].filter(chosen).sum()) / int(counts["count"].sum())
