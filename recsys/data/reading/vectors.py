"""Lists of numbers, as they are stored or as text."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.columns import Vector
from recsys.data.reading.typed import NOT_BY_COMMAS

MAX_VECTOR_LENGTH = 16384


def items_of(text: pl.Series, separator: str | None) -> pl.Series:
    """Returns lists of text, and null for an empty one. Brackets, as Python and PostgreSQL print, are dropped."""
    if not text.dtype.is_nested():
        text = text.cast(pl.String).str.strip_chars("[]{}() \t\n")
        text = text.set((text == "").fill_null(False), None)
        if separator is None or separator.isspace():
            by_commas = text.str.replace_all(r"\s*,\s*", " ").set(
                text.str.contains(NOT_BY_COMMAS).fill_null(True), None
            )
            text, separator = by_commas.fill_null(text.str.replace_all(r"\s*[;|]\s*|\s+", " ")), " "
        text = text.str.split(separator)
    return pl.select(pl.when(text.list.len() > 0).then(text)).to_series()


def read_vectors(text: pl.Series, vector: Vector) -> tuple[pl.Series, pl.Series]:
    """Returns the vectors, with null for one that is missing or all NaN, and whether each is missing or sound."""
    items = items_of(text, vector.separator)
    values = items.list.eval(pl.element().str.strip_chars().cast(pl.Float32, strict=False))
    is_missing = (
        items.list.eval(pl.element().str.contains(r"^\s*(?i:nan)\s*$").fill_null(True)).list.all().fill_null(True)
    )
    values = pl.select(pl.when(~is_missing).then(values)).to_series()
    finite = values.list.eval(pl.element().is_finite().fill_null(False)).list.all()
    return values, (finite & (values.list.len() == vector.length)) | is_missing


def as_matrix(values: pl.Series, length: int) -> NDArray[np.float32]:
    """A missing vector becomes zeros."""
    matrix = np.zeros((len(values), length), np.float32)
    matrix[values.is_not_null().to_numpy()] = values.drop_nulls().list.to_array(length).to_numpy().reshape(-1, length)
    return matrix + np.float32(0)  # no -0
