"""Checked values to what a batch holds of them, one slot at a time. data/reading/values.py names the slots."""

from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.by_feature import Rows
from recsys.data.encoding import Encoding
from recsys.data.events.histories import NO_TIME
from recsys.data.jagged import Jagged, end_to_end
from recsys.data.reading.rows import encode_jagged, id_type_of
from recsys.data.reading.vectors import as_matrix
from recsys.data.vocabulary import Vocabulary


def is_scored(slot: str) -> bool:
    """Whether a score may depend on it."""
    return slot[0] in "knvx" or slot in ("offsets", "time")


class SlotEncoder:
    def __init__(self, encoding: Encoding, run: Path) -> None:
        assert encoding.columns is not None
        self.encoding, self.columns, self.id_type = encoding, encoding.columns, id_type_of(encoding)
        self.vocabularies = {number: Vocabulary.read(run, number) for number in {*encoding.vocabularies().values()}}

    def of_series(self, slot: str, values: pl.Series) -> Rows:
        """Keys that rows are matched by, times and offsets stay vectors."""
        if slot == "offsets":
            return values.cast(pl.Float32).to_numpy()
        if slot == "time" or slot[0] == "x":
            return values.cast(pl.Int64).fill_null(NO_TIME if slot == "time" else 0).to_numpy()
        number = int(slot[1:])
        if slot[0] == "n":
            return self.numbers(number, values.cast(pl.Float64).to_numpy())
        if slot[0] == "v":
            return as_matrix(values, self.columns.vectors[number].length)
        if self.encoding.schema.features[number].jagged:
            return encode_jagged(values.fill_null([]), number, self.encoding, self.vocabularies)
        return self.ids(number, values.cast(pl.Int64).fill_null(0).to_numpy())[:, None]

    def numbers(self, number: int, values: NDArray[np.float64]) -> NDArray[np.generic]:
        code = self.encoding.numbers[number]
        return code.rows(values)[:, None] if code.boundaries else code.dense(values)

    def ids(self, number: int, keys: NDArray[np.int64]) -> NDArray[np.integer]:
        return self.encoding.table_rows(number, keys, self.vocabularies).astype(self.id_type, copy=False)

    def bags(self, number: int, keys: NDArray[np.int64], lengths: NDArray[np.int64]) -> Jagged:
        """An empty bag reads the row for missing ids, unless it is a history."""
        rows, spans = self.ids(number, keys), end_to_end(lengths)
        if not self.encoding.schema.features[number].history and not lengths.all():
            spans[lengths == 0], rows = (len(rows), len(rows) + 1), np.append(rows, self.id_type(0))
        return Jagged(rows, spans[:, None])
