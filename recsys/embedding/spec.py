"""What a model declares: its tables, and which feature reads which."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from recsys.config.embedding import Dtype, EmbeddingSettings, HashPolicy, Initializer
from recsys.config.features import MAX_BAG_LENGTH
from recsys.config.model import MAX_EMBEDDING_DIM
from recsys.errors import RecsysError, did_you_mean

Pooling = Literal["sum", "mean", "none"]
MAX_ROWS = 2**32 - 1


def _check_choice(where: str, value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise RecsysError(f"{where} cannot be {value!r}" + did_you_mean(str(value), get_args(choices)))


@dataclass(frozen=True)
class TableSpec:
    """A static table of `rows` rows, or with `hash` a table that gives rows to the keys it meets.

    `initial_scale` is the uniform bound, the standard deviation or the constant. Unless it is given, it is
    √(1/rows), or 0.05 where `rows` is None.
    """

    name: str
    rows: int | None
    width: int
    initializer: Initializer = "uniform"
    initial_scale: float | None = None
    trainable: bool = True
    dtype: Dtype = "float32"
    hash: HashPolicy | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.width <= MAX_EMBEDDING_DIM:
            raise RecsysError(f"table {self.name}: the width must be 1 to {MAX_EMBEDDING_DIM}, got {self.width}")
        if self.rows is not None and self.rows < 1:
            raise RecsysError(f"table {self.name}: there must be at least one row, got {self.rows}")
        _check_choice(f"table {self.name}: the initializer", self.initializer, Initializer)
        _check_choice(f"table {self.name}: the dtype", self.dtype, Dtype)
        if not isinstance(self.hash, HashPolicy | None):
            raise RecsysError(f"table {self.name}: hash takes a HashPolicy, got {self.hash!r}")
        if self.initializer == "constant" and self.initial_scale is None:
            raise RecsysError(f"table {self.name}: a constant initializer needs its value in initial_scale")

    @property
    def scale(self) -> float:
        if self.initial_scale is not None:
            return self.initial_scale
        return math.sqrt(1 / self.rows) if self.rows else 0.05


@dataclass(frozen=True)
class Lookup:
    """Reads a feature's bag in a table, pooled by `sum` or `mean`, or with `none` side by side."""

    feature: str
    table: str
    pooling: Pooling = "sum"

    def __post_init__(self) -> None:
        _check_choice(f"feature {self.feature}: pooling", self.pooling, Pooling)

    def vectors(self, bag_length: int) -> int:
        return bag_length if self.pooling == "none" else 1


@dataclass(frozen=True)
class Part:
    """The keys of a static table, or the partitions of a hash table, that equal `index` modulo `count`."""

    index: int = 0
    count: int = 1

    def keys(self, rows: int) -> range:
        """Returns this part's keys in a static table."""
        return range(self.index, rows, self.count)


class Layout:
    """Where each lookup finds its ids in the [rows, columns] matrix, and puts its vectors in the [rows, width] one.

    Of a table named in `parts` only that part is held. Other keys read zeros, so that parts' vectors add up.

    The columns of a `jagged` feature hold no ids, but pairs of offsets, [start, stop), into a vector of values. Each
    pair is a bag, and gives one pooled vector.
    """

    def __init__(
        self,
        tables: Sequence[TableSpec],
        lookups: Sequence[Lookup],
        bag_lengths: Mapping[str, int],
        parts: Mapping[str, Part] | None = None,
        jagged: Collection[str] = (),
    ) -> None:
        self.tables = {table.name: table for table in tables}
        self.parts = {name: (parts or {}).get(name, Part()) for name in self.tables}
        self.lookups = tuple(lookups)
        self.bag_lengths = dict(bag_lengths)
        self.jagged = [name for name in bag_lengths if name in jagged]
        self._check(tables)
        self.columns = sum(bag_lengths.values())
        self.first_columns = dict(zip(bag_lengths, itertools.accumulate(bag_lengths.values(), initial=0), strict=False))
        self.widths = [self.tables[one.table].width * self.vectors(one) for one in lookups]
        self._readers: dict[str, list[int]] = {name: [] for name in self.tables}
        for number, lookup in enumerate(lookups):
            self._readers[lookup.table].append(number)

    def vectors(self, lookup: Lookup) -> int:
        length = self.bag_lengths[lookup.feature]
        return length // 2 if lookup.feature in self.jagged else lookup.vectors(length)

    def has_jagged(self, table: str) -> bool:
        return any(self.lookups[number].feature in self.jagged for number in self._readers[table])

    def lookups_of(self, tables: Iterable[str]) -> list[int]:
        """The numbers of the lookups that read these tables, table by table."""
        return [number for name in tables for number in self._readers[name]]

    def only(self, tables: Sequence[str], parts: Mapping[str, Part] | None = None) -> "Layout":
        """These tables, with their lookups in the order of `lookups_of`."""
        lookups = [self.lookups[number] for number in self.lookups_of(tables)]
        lengths = {lookup.feature: self.bag_lengths[lookup.feature] for lookup in lookups}
        return Layout([self.tables[name] for name in tables], lookups, lengths, parts, self.jagged)

    def columns_of(self, features: Iterable[str]) -> list[int]:
        return [self.first_columns[name] + j for name in features for j in range(self.bag_lengths[name])]

    def bags_of(self, lookups: Sequence[Lookup]) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        """Returns, for each column that these lookups read, which vector it goes into and whether that is a mean."""
        columns = [(lookup.pooling, j) for lookup in lookups for j in range(self.bag_lengths[lookup.feature])]
        bags = np.cumsum([pooling == "none" or j == 0 for pooling, j in columns], dtype=np.int32) - 1
        return bags, np.array([pooling == "mean" for pooling, _ in columns])

    def _check(self, tables: Sequence[TableSpec]) -> None:
        if not self.lookups:
            raise RecsysError("there must be at least one lookup")
        for name, count in collections.Counter(table.name for table in tables).items():
            if count > 1:
                raise RecsysError(f"{count} tables are named {name}")
        for table in tables:
            if table.hash is None and not (table.rows and table.rows <= MAX_ROWS):
                raise RecsysError(
                    f"table {table.name}: without `hash` it needs 1 to {MAX_ROWS:,} rows, got {table.rows}"
                )
        for lookup in self.lookups:
            if lookup.table not in self.tables:
                raise RecsysError(f"there is no table {lookup.table}" + did_you_mean(lookup.table, self.tables))
            if lookup.feature not in self.bag_lengths:
                raise RecsysError(
                    f"there is no feature {lookup.feature}" + did_you_mean(lookup.feature, self.bag_lengths)
                )
        for feature, length in self.bag_lengths.items():
            if not 1 <= length <= MAX_BAG_LENGTH:
                raise RecsysError(f"feature {feature}: a bag holds 1 to {MAX_BAG_LENGTH:,} ids, got {length:,}")


def configure(tables: Sequence[TableSpec], settings: EmbeddingSettings) -> list[TableSpec]:
    """The model's tables under the `embedding` settings. A table that states its own `initial_scale` starts its way."""
    names = [table.name for table in tables]
    for name in settings.frozen:
        if name not in names:
            raise RecsysError(f"embedding.frozen: there is no table {name}" + did_you_mean(name, names))
    configured = []
    for table in tables:
        if table.initial_scale is None and table.initializer == "uniform":
            table = dataclasses.replace(table, initializer=settings.initializer, initial_scale=settings.initial_scale)
        configured.append(
            dataclasses.replace(
                table,
                trainable=table.trainable and table.name not in settings.frozen,
                dtype=settings.dtype if table.dtype == "float32" else table.dtype,
                hash=table.hash or (settings.hash if settings.hash_tables else None),
            )
        )
        if configured[-1].hash and not configured[-1].trainable:
            raise RecsysError(f"table {table.name} is a frozen hash table, which would stay empty; make it static")
    return configured
