"""Settings of data that is described by its shape: generated, or expected. sources.py has those of files."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recsys.config.dialect import LocalPath
from recsys.config.features import BagLength, TableSize
from recsys.config.section import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    OneOrMore,
    Section,
    execution,
    mathematics,
)

CRITEO_DENSE, CRITEO_CATEGORICAL = 13, 26

TableSizes = Annotated[tuple[TableSize, ...], Field(min_length=1), OneOrMore]
BagLengths = Annotated[tuple[BagLength, ...], Field(min_length=1), OneOrMore]
HistoryLength = Annotated[CountOrZero, Field(le=1024)]
CacheFolder = Annotated[LocalPath, execution("Where generated and encoded data is kept.")]


def per_feature(values: tuple[int, ...], features: int, key: str) -> tuple[int, ...]:
    """Returns one value for each feature, from one for all or one for each."""
    if len(values) not in (1, features):
        raise ValueError(f"{key} needs one value, or one for each of the {features} features; got {len(values)}")
    return values * (features // len(values))


def _shapes(data: "Synthetic | ExpectedData", group: str) -> list[tuple[int, int]]:
    """Returns each feature's table size and ids per row."""
    count = data.categorical_features or len(data.table_sizes)
    sizes = per_feature(data.table_sizes, count, f"{group}.table_sizes")
    return list(zip(sizes, per_feature(data.ids_per_row, count, f"{group}.ids_per_row"), strict=True))


class Source(Section):
    shuffle: Annotated[bool, mathematics("Visit the training rows in a new order each epoch.")] = True
    negative_rate: Annotated[
        float, mathematics("Train on this share of the rows that no binary task marks, each weighing more.", gt=0, le=1)
    ] = 1.0
    sample_rows: Annotated[
        Count | None, mathematics("Train on a random sample of this many rows, and validate on at most as many.")
    ] = None


class Synthetic(Source):
    kind: Literal["synthetic"] = "synthetic"
    rows: Annotated[Count, mathematics("Training rows.")]
    valid_rows: Annotated[Count, mathematics("Validation rows.")]
    test_rows: Annotated[CountOrZero, mathematics("Test rows.")]
    table_sizes: Annotated[TableSizes, mathematics("Distinct ids: one number, or one per feature.")]
    ids_per_row: Annotated[BagLengths, mathematics("Ids in a row: one number, or one per feature.")] = (1,)
    categorical_features: Annotated[Count | None, mathematics("Their number; null: as many as `table_sizes`.")] = None
    dense_features: Annotated[CountOrZero, mathematics("How many numeric features.")] = CRITEO_DENSE
    history_length: Annotated[HistoryLength, mathematics("Adds a history of C1, of up to this many ids.")] = 0
    skew: Annotated[NonNegative, mathematics("Zipf exponent of the ids; 0 is uniform.", le=10)] = 1.0
    missing_rate: Annotated[Fraction, mathematics("Share of values that are missing.")] = 0.05
    task_correlation: Annotated[float, mathematics("How closely other tasks follow the click.", ge=-1, le=1)] = 0.7
    seed: Annotated[CountOrZero, mathematics("Fixes the rows and their labels, whatever the run's seed.")] = 0
    cache_dir: CacheFolder = "outputs/cache"

    def shapes(self) -> list[tuple[int, int]]:
        return _shapes(self, "data")

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        self.shapes()
        return self


class ExpectedData(Section):
    """The shape of the data that an experiment is meant for. `plan` and rehearsals use it when there is no path."""

    rows: Annotated[Count, execution("Training rows.")]
    table_sizes: Annotated[TableSizes, execution("Rows of a table: one number, or one per feature.")]
    ids_per_row: Annotated[BagLengths, execution("Ids in a row: one number, or one per feature.")] = (1,)
    categorical_features: Annotated[Count | None, execution("Their number; null: as many as `table_sizes`.")] = None
    dense_features: Annotated[CountOrZero, execution("How many numeric features.")] = CRITEO_DENSE
    history_length: Annotated[HistoryLength, execution("Length of the first feature's history; 0: none.")] = 0

    def shapes(self) -> list[tuple[int, int]]:
        return _shapes(self, "expected_data")

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        self.shapes()
        return self
