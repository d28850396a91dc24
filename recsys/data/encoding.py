"""How raw values become rows. It is data, stored with each run, and stock TensorFlow ops can repeat it.

An id is first made a key, a number that is 0 if the id is missing and never negative. The key then finds its table row.
"""

import dataclasses
import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from recsys.checksums import Damaged
from recsys.config.features import IdKind, Transform
from recsys.data.cache import digest_files
from recsys.data.columns import Columns
from recsys.data.schema import Feature, Schema, is_worth_jagged
from recsys.data.vocabulary import FOLDER as FOLDER
from recsys.data.vocabulary import Vocabulary
from recsys.data.vocabulary import remedy_for as remedy_for
from recsys.errors import RecsysError
from recsys.files import remove_partial, write_whole

FORMAT = 2  # the newest. An encoding that needs nothing of it is written as format 1, byte for byte
MOST_DEVIATIONS = 100.0  # so that one stray value cannot wreck a run
Vocabularies = Path | Mapping[int, Vocabulary]  # the folder that has them, or each by its number


@dataclass(frozen=True)
class NumberCode:
    """A transform, then standardising if there is a `mean`. With `boundaries`, the number becomes an id instead.

    With `knots` it becomes a value for each piece between two of them, which rises from −½ to ½ along that piece, and
    then one that is 1 if the number is missing. The pieces of a missing number are 0.
    """

    transform: Transform = "none"
    minimum: float = 0.0  # of log_from_min
    mean: float | None = None
    deviation: float = 1.0
    boundaries: tuple[float, ...] | None = None
    knots: Annotated[tuple[float, ...], Field(exclude_if=operator.not_)] = ()

    @property
    def width(self) -> int:
        """How many dense values it becomes."""
        return 0 if self.boundaries else len(self.knots) or 1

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
        """Encodes values in which NaN stands for a missing one, as [rows, width]."""
        values = values[:, None]
        missing = np.isnan(values)
        if self.knots:
            pieces = np.clip((values - self.knots[:-1]) / np.diff(self.knots), 0, 1) - 0.5
            return np.hstack([np.where(missing, 0, pieces), missing])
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
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            raise Damaged(path, "it is missing, or holds no encoding", remedy_for(parent)) from None

    def write(self, parent: Path, vocabularies_in: Path | None = None) -> None:
        (parent / FOLDER).mkdir(exist_ok=True)
        remove_partial(parent / FOLDER)  # the digest would count what a kill has left
        if vocabularies_in and vocabularies_in != parent:
            for number in set(self.vocabularies().values()):
                Vocabulary.read(vocabularies_in, number).write(parent, number)
        write_whole(parent / FOLDER / "encoding.json", TypeAdapter(Encoding).dump_json(self, indent=1).decode())

    @property
    def number_names(self) -> tuple[str, ...]:
        return self.columns.numbers if self.columns else tuple(f"I{i + 1}" for i in range(self.schema.dense_features))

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
        return self._with_features(features)

    def for_new_rows(self) -> "Encoding":
        """Returns the encoding in which every bag is jagged, and so may be longer than any in training."""
        bags = {one.name for one in self.columns.categories if one.is_bag} if self.columns else set()
        return self._with_features(dataclasses.replace(one, jagged=one.name in bags) for one in self.schema.features)

    def with_vocabularies(self, sizes: Mapping[int, int]) -> "Encoding":
        """Returns the encoding in which the vocabularies of these numbers have tables of these sizes."""
        own = {name: sizes[number] for name, number in self.vocabularies().items() if number in sizes}
        features = (dataclasses.replace(one, size=own.get(one.name, one.size)) for one in self.schema.features)
        return dataclasses.replace(self._with_features(features), format=FORMAT)

    def _with_features(self, features: Iterable[Feature]) -> "Encoding":
        return dataclasses.replace(self, schema=Schema(self.schema.dense_features, tuple(features)))

    def vocabulary_sizes(self) -> dict[str, int]:
        """Returns the rows of each category that has a vocabulary."""
        names = self.vocabularies()
        return {one.name: one.size or 0 for one in self.schema.features if one.name in names}

    def table_rows(self, number: int, keys: NDArray[np.integer], parent: Vocabularies) -> NDArray[np.integer]:
        """Returns the rows of the keys of category `number`. Key 0 always has row 0."""
        kind, size = self.id_kinds[number], self.schema.features[number].size or 0
        if kind == "hash":  # keys are hashes already, so they need no mixing
            return np.where(keys == 0, 0, 1 + keys % (size - 1))
        if kind == "vocabulary":
            owner = self.owner_of(number)
            return (Vocabulary.read(parent, owner) if isinstance(parent, Path) else parent[owner]).rows_of(keys)
        return keys


def encoding_digest(parent: Path) -> str:
    return digest_files(sorted((parent / FOLDER).glob("[!.]*")))
