"""How raw values become rows. It is data, stored with each run, and stock TensorFlow ops can repeat it.

An id is first made a key, a number that is 0 if the id is missing and never negative. The key then finds its table row.
"""

import dataclasses
import json
import operator
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from recsys.config.features import IdKind, Transform
from recsys.config.tasks import TaskSettings, given_chain
from recsys.data.cache import digest_files
from recsys.data.schema import Schema
from recsys.errors import RecsysError
from recsys.files import sync

FOLDER = "encoding"
FORMAT = 2  # the newest. An encoding that needs nothing of it is written as format 1, byte for byte
UNSEEN_ROW = 1
MOST_DEVIATIONS = 100.0  # so that one stray value cannot wreck a run

KeyForm = Literal["hexadecimal", "decimal", "text", "number_or_text"]
_OF_FORMAT_2 = Field(exclude_if=operator.not_)


@dataclass(frozen=True)
class Category:
    """How a categorical column's text becomes keys."""

    name: str
    form: KeyForm
    is_bag: bool = False
    separator: str | None = None
    keep_first: int | None = None
    limit: int | None = None  # keys must be below it
    respelt: Annotated[bool, _OF_FORMAT_2] = False  # times and fractions get one spelling
    decimal_comma: Annotated[bool, _OF_FORMAT_2] = False  # 38,5 is 38.5, wherever it comes from
    is_number: Annotated[bool, _OF_FORMAT_2] = False  # its files had it as floats or decimals, so 1.10 is 1.1


@dataclass(frozen=True)
class Label:
    """How a column's text becomes a task's label."""

    task: str
    column: str
    is_number: bool = False
    is_log: bool = False  # it must not be negative
    at_least: float | None = None
    positive_label: str | None = None
    given: tuple[str, ...] = ()  # the tasks before it, the nearest first. Where that is 0, a missing label is too

    @classmethod
    def of(cls, tasks: Mapping[str, TaskSettings]) -> tuple["Label", ...]:
        return tuple(
            cls(
                name,
                task.label,
                task.kind == "regression" or task.at_least is not None,
                task.transform == "log1p",
                task.at_least,
                task.positive_label,
                tuple(given_chain(tasks, name)[1:]),
            )
            for name, task in tasks.items()
        )


@dataclass(frozen=True)
class Columns:
    """What is read from a file."""

    label: str | None
    numbers: tuple[str, ...]
    categories: tuple[Category, ...]
    missing_values: tuple[str, ...]
    positive_label: str | None = None
    weight: str | None = None
    offset: str | None = None
    group: str | None = None
    counts: bool = False  # the numbers must be whole: 1.696 would be a thousand and more, written another way
    own_missing_values: Annotated[dict[str, tuple[str, ...]], _OF_FORMAT_2] = dataclasses.field(default_factory=dict)
    labels: Annotated[tuple[Label, ...], _OF_FORMAT_2] = ()  # of `tasks`, in place of `label`

    @property
    def label_names(self) -> list[str]:
        return [self.label] if self.label else [*dict.fromkeys(one.column for one in self.labels)]

    @property
    def reads_as_format_1(self) -> bool:
        """Whether typed values and escapes are read as they were when format 1 was written."""
        return not any(category.respelt for category in self.categories)

    def missing_in(self, name: str) -> tuple[str, ...]:
        return self.own_missing_values.get(name, self.missing_values)

    def missing_numbers(self, name: str) -> list[float]:
        """A mark such as -999 is one however it is written, also where it comes as a number."""
        return [float(mark) for mark in self.missing_in(name) if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", mark)]

    @property
    def names(self) -> list[str]:
        ids = (category.name for category in self.categories)
        names = (*self.label_names, *self.numbers, *ids, self.weight, self.offset, self.group)
        return [name for name in dict.fromkeys(names) if name is not None]

    def without_truth(self) -> "Columns":
        """Returns only what a score depends on."""
        return dataclasses.replace(self, label=None, labels=(), weight=None, group=None)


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
            for number in self.vocabularies().values():
                shutil.copyfile(vocabulary_path(vocabularies_in, number), vocabulary_path(parent, number))
        (parent / FOLDER / "encoding.json").write_bytes(TypeAdapter(Encoding).dump_json(self, indent=1))
        for path in (parent / FOLDER).iterdir():
            sync(path)

    def vocabularies(self) -> dict[str, int]:
        """Returns the number of each category that has a vocabulary, by its name."""
        names = (feature.name for feature in self.schema.features)
        return {
            name: i for i, (name, kind) in enumerate(zip(names, self.id_kinds, strict=False)) if kind == "vocabulary"
        }

    def with_bags(self, lengths: Sequence[int]) -> "Encoding":
        """Returns the encoding with room for bags of these lengths, one for each category."""
        features = list(self.schema.features)
        for i, length in enumerate(lengths):
            features[i] = dataclasses.replace(features[i], length=max(features[i].length, length))
        return dataclasses.replace(self, schema=Schema(self.schema.dense_features, tuple(features)))

    def table_rows(self, number: int, keys: NDArray[np.integer], parent: Path) -> NDArray[np.integer]:
        """Returns the rows of the keys of category `number`. Key 0 always has row 0."""
        kind, size = self.id_kinds[number], self.schema.features[number].size or 0
        if kind == "hash":  # keys are hashes already, so they need no mixing
            return np.where(keys == 0, 0, 1 + keys % (size - 1))
        if kind == "vocabulary":
            return _vocabulary_rows(keys, np.load(vocabulary_path(parent, number), "r"))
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
