"""Settings of the `data` group."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from recsys.config.section import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    OneOrMore,
    Section,
    Text,
    execution,
    mathematics,
)

MAX_BAG_LENGTH = 65536
CRITEO_DENSE, CRITEO_CATEGORICAL = 13, 26

Paths = Annotated[tuple[Text, ...], Field(min_length=1), OneOrMore]
TableSize = Annotated[Count, Field(lt=2**31 - 2)]
TableSizes = Annotated[tuple[TableSize, ...], Field(min_length=1), OneOrMore]
BagLengths = Annotated[tuple[Annotated[Count, Field(le=MAX_BAG_LENGTH)], ...], Field(min_length=1), OneOrMore]
CacheFolder = Annotated[Text, execution("Where generated and encoded data is kept.")]


def per_feature(values: tuple[int, ...], features: int, key: str) -> tuple[int, ...]:
    """One value for each feature, from one for all or one for each."""
    if len(values) not in (1, features):
        raise ValueError(f"{key} needs one value, or one for each of the {features} features; got {len(values)}")
    return values * (features // len(values))


def _shapes(data: "Synthetic | ExpectedData", group: str) -> list[tuple[int, int]]:
    """Each feature's table size and ids per row."""
    count = data.categorical_features or len(data.table_sizes)
    sizes = per_feature(data.table_sizes, count, f"{group}.table_sizes")
    return list(zip(sizes, per_feature(data.ids_per_row, count, f"{group}.ids_per_row"), strict=True))


class _Source(Section):
    shuffle: Annotated[bool, mathematics("Visit the training rows in a new order each epoch.")] = True


class Synthetic(_Source):
    kind: Literal["synthetic"] = "synthetic"
    rows: Annotated[Count, mathematics("Training rows.")]
    valid_rows: Annotated[Count, mathematics("Validation rows.")]
    test_rows: Annotated[CountOrZero, mathematics("Test rows.")]
    table_sizes: Annotated[TableSizes, mathematics("Distinct ids: one number, or one per feature.")]
    ids_per_row: Annotated[BagLengths, mathematics("Ids in a row: one number, or one per feature.")] = (1,)
    categorical_features: Annotated[Count | None, mathematics("How many; null: as many as `table_sizes`.")] = None
    dense_features: Annotated[CountOrZero, mathematics("How many numeric features.")] = CRITEO_DENSE
    skew: Annotated[NonNegative, mathematics("Zipf exponent of the ids; 0 is uniform.", le=10)] = 1.0
    missing_rate: Annotated[Fraction, mathematics("Share of values that are missing.")] = 0.05
    seed: Annotated[CountOrZero, mathematics("Fixes the rows and the planted rule, whatever the run's seed.")] = 0
    cache_dir: CacheFolder = "outputs/cache"

    def shapes(self) -> list[tuple[int, int]]:
        return _shapes(self, "data")

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        self.shapes()
        return self


class FileSource(_Source):
    path: Annotated[Paths | None, mathematics("Training data: a file, glob or folder, or a list of them.")] = None
    valid_path: Annotated[Paths | None, mathematics("Validation data; null: held out from `path`.")] = None
    test_path: Annotated[Paths | None, mathematics("Test data.")] = None
    valid_fraction: Annotated[Fraction, mathematics("Share held out when there is no validation data.", gt=0)] = 0.1
    test_fraction: Annotated[Fraction, mathematics("Share held out when there is no test data either.")] = 0.1

    @model_validator(mode="after")
    def _rows_remain(self) -> Self:
        if self.path is None and (self.valid_path or self.test_path):
            raise ValueError("data.path is not set; add data.path=...")
        if self.valid_fraction + self.test_fraction >= 1:
            raise ValueError("data.valid_fraction and data.test_fraction leave no rows to train on")
        return self


class CriteoTsv(FileSource):
    kind: Literal["criteo_tsv"] = "criteo_tsv"
    encoding: Annotated[Literal["hash", "vocabulary", "raw"], mathematics("How an id finds its row.")]
    hash_buckets: Annotated[TableSizes, mathematics("With `hash`: one number, or one per feature.")]
    min_count: Annotated[Count, mathematics("With `vocabulary`: rarer ids share the row for unseen ids.")] = 1
    max_vocabulary_size: Annotated[TableSize | None, mathematics("With `vocabulary`: ids kept per feature.")] = None
    cache_dir: CacheFolder = "outputs/cache"

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        per_feature(self.hash_buckets, CRITEO_CATEGORICAL, "data.hash_buckets")
        if self.encoding != "vocabulary" and (self.min_count > 1 or self.max_vocabulary_size):
            raise ValueError(
                "data.min_count and data.max_vocabulary_size need data.encoding=vocabulary; "
                "choose that, or set them to 1 and null"
            )
        return self


class Binary(FileSource):
    kind: Literal["binary"] = "binary"
    encoding: Annotated[
        Literal["rows", "raw"], mathematics("Stored ids are table rows, or raw keys for hash tables.")
    ] = "rows"


class ExpectedData(Section):
    """The shape of the data that an experiment is meant for. `plan` and rehearsals use it when there is no path."""

    rows: Annotated[Count, execution("Training rows.")]
    table_sizes: Annotated[TableSizes, execution("Rows of a table: one number, or one per feature.")]
    ids_per_row: Annotated[BagLengths, execution("Ids in a row: one number, or one per feature.")] = (1,)
    categorical_features: Annotated[Count | None, execution("How many; null: as many as `table_sizes`.")] = None
    dense_features: Annotated[CountOrZero, execution("How many numeric features.")] = CRITEO_DENSE

    def shapes(self) -> list[tuple[int, int]]:
        return _shapes(self, "expected_data")

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        self.shapes()
        return self


DataSettings = Synthetic | CriteoTsv | Binary
