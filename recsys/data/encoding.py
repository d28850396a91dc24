"""How raw values become rows. It is data, stored with each run, and stock TensorFlow ops can repeat it.

An id is first made a key, a number that is 0 if the id is missing and never negative. The key then finds its table row.
"""

import dataclasses
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from recsys.config.features import IdKind, Transform
from recsys.data.cache import digest_files
from recsys.data.columns import Category as Category
from recsys.data.columns import Columns as Columns
from recsys.data.columns import KeyForm as KeyForm
from recsys.data.columns import Label as Label
from recsys.data.schema import Schema, is_worth_jagged
from recsys.errors import RecsysError
from recsys.files import sync

FOLDER = "encoding"
FORMAT = 2  # the newest. An encoding that needs nothing of it is written as format 1, byte for byte
UNSEEN_ROW = 1
MOST_DEVIATIONS = 100.0  # so that one stray value cannot wreck a run


@dataclass(frozen=True)
class NumberCode:
    """A transform, then standardising if there is a `mean`. With `boundaries`, the number becomes an id instead."""

    transform: Transform = "none"
    minimum: float = 0.0  # of log_from_min
    mean: float | None = None
    deviation: float = 1.0
    boundaries: tuple[float, ...] | None = None

    @property
    def log_shift(self) -> float | None:
        shifts = {"log1p": 1, "log_plus_3": 3, "log_plus_3_missing_0": 3, "log_plus_4": 4}
        return {**shifts, "log_from_min": 2 - self.minimum}.get(self.transform)

    @property
    def missing_ends_as_0(self) -> bool:
        """Whether a missing value is 0 after the transform. Otherwise it is 0 before it."""
        return self.mean is not None or self.transform == "log_plus_3_missing_0"

    def transformed(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return values if self.log_shift is None else np.log(np.maximum(values + self.log_shift, 1))

    def dense(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Encodes values in which NaN stands for a missing one."""
        missing = np.isnan(values)
        result = self.transformed(np.where(missing, 0, values))
        if self.mean is not None:
            result = np.clip((result - self.mean) / self.deviation, -MOST_DEVIATIONS, MOST_DEVIATIONS)
        return np.where(missing, 0, result) if self.missing_ends_as_0 else result

    def rows(self, values: NDArray[np.float64]) -> NDArray[np.int64]:
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.boundaries or (), values, "right"))


@dataclass(frozen=True)
class Encoding:
    """`schema` lists the categories, then the numbers with boundaries. Binary and generated rows have no `columns`."""

    source: str
    schema: Schema
    columns: Columns | None = None
    numbers: tuple[NumberCode, ...] = ()  # one for each of columns.numbers, or of binary rows' dense values
    id_kinds: tuple[IdKind, ...] = ()  # one for each of columns.categories
    format: int = 1

    @classmethod
    def read(cls, parent: Path) -> "Encoding":
        path = parent / FOLDER / "encoding.json"
        try:
            stored = path.read_bytes()
            if (found := json.loads(stored)["format"]) > FORMAT:
                raise RecsysError(
                    f"{path} has format {found}, which a newer recsys wrote; this one reads up to {FORMAT}"
                )
            return TypeAdapter(cls).validate_json(stored)
        except (ValueError, KeyError, TypeError):
            raise RecsysError(f"{path} is damaged") from None

    def write(self, parent: Path, vocabularies_in: Path | None = None) -> None:
        (parent / FOLDER).mkdir(exist_ok=True)
        if vocabularies_in and vocabularies_in != parent:
            for number in set(self.vocabularies().values()):
                shutil.copyfile(vocabulary_path(vocabularies_in, number), vocabulary_path(parent, number))
        (parent / FOLDER / "encoding.json").write_bytes(TypeAdapter(Encoding).dump_json(self, indent=1))
        for path in (parent / FOLDER).iterdir():
            sync(path)

    def vocabularies(self) -> dict[str, int]:
        """Returns the number of each category's vocabulary, if it has one, by the category's name."""
        features = enumerate(zip(self.schema.features, self.id_kinds, strict=False))
        return {one.name: self.owner_of(i) for i, (one, kind) in features if kind == "vocabulary"}

    def owner_of(self, number: int) -> int:
        """Returns the number of the category whose vocabulary this one has."""
        shares = self.schema.features[number].shares
        return self.columns.number_of(shares) if shares and self.columns else number

    def with_bags(self, lengths: Sequence[int], pad: bool = True) -> "Encoding":
        """Returns the encoding with room for bags of these lengths, one for each category.

        Unless `pad` is set, bags that have grown far longer become jagged.
        """
        features = list(self.schema.features)
        for i, (length, one) in enumerate(zip(lengths, self.schema.features, strict=False)):
            jagged = one.jagged or (not pad and is_worth_jagged(length, one.length))
            features[i] = dataclasses.replace(one, length=max(one.length, length), jagged=jagged)
        return dataclasses.replace(self, schema=Schema(self.schema.dense_features, tuple(features)))

    def table_rows(self, number: int, keys: NDArray[np.integer], parent: Path) -> NDArray[np.integer]:
        """Returns the rows of the keys of category `number`. Key 0 always has row 0."""
        kind, size = self.id_kinds[number], self.schema.features[number].size or 0
        if kind == "hash":  # keys are hashes already, so they need no mixing
            return np.where(keys == 0, 0, 1 + keys % (size - 1))
        if kind == "vocabulary":
            return _vocabulary_rows(keys, np.load(vocabulary_path(parent, self.owner_of(number)), "r"))
        return keys


def encoding_digest(parent: Path) -> str:
    return digest_files(sorted((parent / FOLDER).iterdir()))


def vocabulary_path(parent: Path, number: int) -> Path:
    """Returns the file that holds a category's keys, in ascending order."""
    return parent / FOLDER / f"vocabulary-{number}.npy"


def _vocabulary_rows(keys: NDArray[np.integer], vocabulary: NDArray[np.int64]) -> NDArray[np.integer]:
    import pyarrow as pa  # slow to import, and a cached run does not need it

    coded = pa.array(keys).dictionary_encode()
    distinct = coded.dictionary.to_numpy().astype(np.int64)
    order = np.argsort(distinct)  # searches in ascending order walk through the vocabulary once
    places = np.empty_like(order)
    places[order] = np.searchsorted(vocabulary, distinct[order])
    known = vocabulary.take(places, mode="clip") == distinct if len(vocabulary) else False
    rows: NDArray[np.int32] = np.where(distinct == 0, 0, np.where(known, 2 + places, UNSEEN_ROW)).astype(np.int32)
    return rows[np.asarray(coded.indices, np.intp)]
