"""Hashes of rows that stay the same in every release, whatever the engines' own do."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.reading.keys import flattened
from recsys.randomness import draw, mix

Hashes = NDArray[np.uint64]


def hash_bags(values: NDArray[np.generic], lengths: NDArray[np.integer]) -> Hashes:
    """Returns a hash of each bag, of those whose values lie end to end."""
    stops = np.cumsum(lengths, dtype=np.int64)
    places = np.arange(len(values)) - np.repeat(stops - lengths, lengths)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(draw(values.astype(np.uint64), places))])
    hashes: Hashes = sums[stops] - sums[stops - lengths]
    return hashes


def hash_rows(frame: pl.DataFrame) -> Hashes:
    """Hashes the columns of numbers and of lists of numbers."""
    hashes = np.zeros(len(frame), np.uint64)
    for column in (frame[name] for name in sorted(frame.columns) if frame[name].dtype != pl.String):
        if column.dtype.is_nested():
            lengths = column.list.len().fill_null(0).to_numpy().astype(np.int64)
            own = hash_bags(_bits(flattened(column)), lengths)
        else:
            own = _bits(column)
        hashes = mix(hashes + draw(own, np.zeros(1, np.int64)))
    return hashes


def _bits(column: pl.Series) -> Hashes:
    if column.dtype.is_float():
        return np.asarray(column.cast(pl.Float64).fill_null(np.inf).to_numpy() + 0.0).view(np.uint64)
    return column.cast(pl.Int64).fill_null(-1).to_numpy().view(np.uint64)
