"""The text of an id to its key."""

import binascii
import contextlib
import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from farmhash import Fingerprint64
from numpy.typing import NDArray

from recsys.data.columns import Category
from recsys.data.reading.fields import PADDING, bare, bare_series
from recsys.data.reading.spelling import MAY_CHANGE, spelt

LARGEST_KEY = 2**63 - 1
# The patterns are also used by TensorFlow's RE2, so they keep to what both engines read alike.
OWN_KEY = r"^[1-9][0-9]{0,17}$"
# What a spreadsheet, R or Java makes of a long number.
ROUNDED = r"^-?(?:[0-9]+(?:[.,][0-9]+)?[Ee]\+[0-9]+|[1-9]\.[0-9]+E[0-9]+)$"
# What pandas or DuckDB makes of a list in a CSV file.
PRINTED_LIST = r"""^\[(?:'.*'|".*"|[^\[\]|]*, [^\[\]|]*| *-?[0-9.]+(?:,? +-?[0-9.]+)+ *)\]$"""
# Any other text is hashed as it stands, so that a request need not go through the rules of spelling.
NOT_PLAIN = f"^[{PADDING}].*$|^.*[{PADDING}]$|{ROUNDED}|{MAY_CHANGE}"
_FEW_TEXTS = 16
_VIEW = np.dtype([("length", "<u4"), ("text", "<u8"), ("rest", "<u4")])


def expectation(category: Category) -> str:
    if category.form == "hexadecimal":
        return "expected up to 16 hexadecimal digits"
    if category.form == "decimal":
        return f"expected a row of its table, 0 to {(category.limit or 2**31 - 2) - 1:,}"
    return (
        "which looks like a long id that was written as a float and may be rounded; save the column as text or integers"
    )


def keys_of(text: pl.Series, category: Category, missing_values: Sequence[str] = ()) -> pl.Series:
    """Returns unsigned keys: 0 where the text is missing, and null where it is no id."""
    if category.form == "hexadecimal":
        with contextlib.suppress(binascii.Error):
            return _eight_digits(text)
        return text.fill_null("0").str.to_integer(base=16, dtype=pl.UInt64, strict=False) & LARGEST_KEY
    if category.form == "decimal":  # through a float, for 260.0
        number = text.fill_null("0").cast(pl.Float64, strict=False)
        fits = (number == number.floor()) & number.is_between(0, category.limit or 2**31 - 2, "left")
        return number.cast(pl.UInt32, strict=False).set(~fits.fill_null(False), None)
    return _fingerprints(text, category, missing_values)


def bag_keys(bags: pl.Series, category: Category, missing_values: Sequence[str]) -> pl.Series:
    """Returns lists of what `keys_of` gives, without the zeros. A history keeps them, and its events may be lists."""
    if category.is_history:
        return _history_keys(bags, category, missing_values)
    items = bag_items(bags, category, missing_values)
    present = pl.col("id").filter(pl.col("id").ne_missing(0)).head(category.keep_first or 2**31)
    items = items.with_columns(id=keys_of(items["id"], category, missing_values))
    return items.group_by("row", maintain_order=True).agg(present.tail(category.keep_last or 2**31))["id"]


def history_events(bags: pl.Series, category: Category) -> pl.Series:
    """Returns lists of the text of the events that count. Empty text is padding."""
    if bags.dtype == pl.String:
        bags = (
            bags.str.split(category.splits_text_at) if category.splits_text_at else bags_of_one(bags).list.drop_nulls()
        )
        if category.is_aligned and not (category.separator or "").isspace():
            bags = bags.list.eval(pl.element().replace("", None))
    elif category.separator and not category.is_aligned:  # as it would reach the export
        bags = bags.list.join(category.separator).str.split(category.separator)
    events = bags.fill_null([]).list.eval(pl.element().filter(pl.element().ne_missing("")))
    return events.list.head(category.keep_first or 2**31).list.tail(category.keep_last or 2**31)


def _history_keys(bags: pl.Series, category: Category, missing_values: Sequence[str]) -> pl.Series:
    events = history_events(bags, category)
    text = bare_series(flattened(events), missing_values)
    read = bag_keys if category.event else keys_of
    return as_lists(read(text, category.event or category, missing_values), events.list.len().to_numpy())


def flattened(lists: pl.Series) -> pl.Series:
    return pl.Series(lists.rechunk().to_arrow().flatten())


def as_lists(values: pl.Series, lengths: NDArray[np.integer]) -> pl.Series:
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.rechunk().to_arrow()))


def bag_items(bags: pl.Series, category: Category, missing_values: Sequence[str]) -> pl.DataFrame:
    """Returns the `row` and the text, `id`, of each item."""
    if bags.dtype != pl.String and category.separator and category.respelt:  # as it would reach the export
        bags = bags.list.join(category.separator)
    if bags.dtype == pl.String:
        bags = bags.str.split(category.separator) if category.separator else bags_of_one(bags)
    # Every bag gets a missing id, so that none vanishes when they are laid end to end.
    filled = pl.DataFrame({"id": bags.fill_null([])}).select(pl.concat_list("id", pl.lit(None, pl.String)))
    return filled.with_row_index("row").explode("id").with_columns(id=bare(pl.col("id"), missing_values))


def order_of(text: pl.Series, category: Category) -> tuple[pl.Series, pl.Series]:
    """Returns what values are sorted by: a whole number's size, and the text of anything else."""
    text = text.list.join(category.separator or "|") if text.dtype.is_nested() else text
    numbers = text.cast(pl.Int64, strict=False)
    if numbers.null_count() > text.null_count():
        distinct = text.unique().drop_nulls()
        text = text.replace(distinct, spelt(distinct, category))
        numbers = text.cast(pl.Int64, strict=False)
    return numbers, text.set(numbers.is_not_null(), None)


def spelt_marks(category: Category, missing_values: Sequence[str]) -> list[str]:
    """Returns the one spelling of each mark of missing values that has several, as 1970-01-01 does."""
    marks = _spellings(rules_of(category), frozenset(missing_values)).values() if category.respelt else ()
    return sorted(mark for mark in marks if re.fullmatch("true|false|[-+.: 0-9a-f]+", mark))


@functools.lru_cache(32)
def _spellings(rules: Category, texts: frozenset[str]) -> dict[str, str]:
    """Many columns have the same few texts that need the rules, such as True and False."""
    return dict(zip(texts, spelt(pl.Series(list(texts), dtype=pl.String), rules), strict=True))


def rules_of(category: Category) -> Category:
    """Returns no more of it than decides the key of one id."""
    own = {name: getattr(category, name) for name in ("respelt", "decimal_comma", "is_number")}
    return dataclasses.replace(Category("", category.form), **own)


def bags_of_one(text: pl.Series) -> pl.Series:
    return pl.select(pl.concat_list(pl.lit(text))).to_series()


def _eight_digits(text: pl.Series) -> pl.Series:
    """Reads Criteo's usual ids three times as fast: Arrow's string views hold short text in place, after its length."""
    views = text.to_arrow(compat_level=pl.CompatLevel.newest())
    present = text.is_not_null().to_numpy()
    places = np.frombuffer(views.buffers()[1] or b"", _VIEW, len(views), views.offset * _VIEW.itemsize)
    if (present & (places["length"] != 8)).any():
        raise binascii.Error
    digits = np.where(present, places["text"], int.from_bytes(b"0" * 8))
    return pl.Series(np.frombuffer(binascii.a2b_hex(digits.data), ">u4").astype(np.uint32))


def _fingerprints(values: pl.Series, category: Category, missing_values: Sequence[str]) -> pl.Series:
    """Returns 1 + Fingerprint64 mod (2⁶³ − 1), which is 1 + `tf.strings.to_hash_bucket_fast`."""
    distinct = values.unique().drop_nulls()
    if distinct.is_empty():
        return pl.zeros(len(values), pl.UInt64, eager=True)
    odd = distinct.str.contains(NOT_PLAIN).arg_true()  # the rules cost a wide table most of its time
    if is_plain := odd.is_empty():
        text = distinct
    elif len(odd) <= _FEW_TEXTS:
        own = distinct.gather(odd).to_list()
        text = distinct.clone().scatter(odd, list(map(_spellings(rules_of(category), frozenset(own)).get, own)))
    else:
        text = spelt(distinct, category)
    hashes = np.fromiter(map(Fingerprint64, text.to_list()), np.uint64, len(text))
    keys = pl.Series(hashes % np.uint64(LARGEST_KEY) + np.uint64(1))
    if category.form == "number_or_text":
        keys = text.cast(pl.UInt64, strict=False).zip_with(text.str.contains(OWN_KEY), keys)
    keys = keys if is_plain else keys.set(text.str.contains(ROUNDED), None)
    if marks := spelt_marks(category, missing_values):
        keys = keys.set(text.is_in(marks), 0)
    return values.replace_strict(distinct, keys, default=0, return_dtype=pl.UInt64)
