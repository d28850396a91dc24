"""Settings of the options of `data` that read the user's files."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from recsys.config.data import (
    CRITEO_CATEGORICAL,
    CRITEO_DENSE,
    BagLengths,
    CacheFolder,
    Source,
    Synthetic,
    TableSizes,
    per_feature,
)
from recsys.config.dialect import Delimiter as Delimiter
from recsys.config.dialect import Paths as Paths
from recsys.config.dialect import Quotes as Quotes
from recsys.config.events import HistorySettings, JoinSettings, TimeFeatures, TimeFormat, TimeZone
from recsys.config.features import (
    OF_IDS,
    OF_NUMBERS,
    OF_TABLES,
    Buckets,
    FeatureSettings,
    IdKind,
    Name,
    Names,
    Pieces,
    TableSize,
    Transform,
)
from recsys.config.section import Count, CountOrZero, Fraction, NonNegative, OneOrMore, execution, mathematics
from recsys.errors import did_you_mean

CRITEO_NUMBERS = tuple(f"I{i}" for i in range(1, CRITEO_DENSE + 1))
CRITEO_IDS = tuple(f"C{i}" for i in range(1, CRITEO_CATEGORICAL + 1))
NO_PATH = "data.path is not set; add data.path=..."
MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N")

OF_TIME = "time_zone", "time_format", "time_features", "valid_from", "test_from", "histories"

RecordLayout = Literal["facebook_dlrm", "hugectr_raw", "hugectr_dcnv2", "nvidia_raw"]
Layout = Literal["sok", "sok_columns", "torchrec", "torchrec_multi_hot", "feature_spec", RecordLayout]


def _start_and_stop(rows: tuple[int | None, ...]) -> tuple[int | None, ...]:
    if len(rows) != 2 or (rows[1] is not None and (rows[0] or 0) >= rows[1]):
        raise ValueError(f"a range of rows is [start,stop] with start below stop, or [start,null]; got {list(rows)}")
    return rows


def _address(text: str) -> str:
    if not re.fullmatch(r"(\w+://)?[^/\s]+:\d{1,5}", text):
        raise ValueError(f"data.dask_scheduler must be an address like tcp://host:8786, got {text!r}")
    return text


RowRange = Annotated[tuple[CountOrZero | None, ...], OneOrMore, AfterValidator(_start_and_stop)]


class FileSource(Source):
    path: Annotated[
        Paths | None,
        mathematics(
            "Training data: a file, glob or folder, or a list of them. Only the rows count, so files may move."
        ),
    ] = None
    valid_path: Annotated[Paths | None, mathematics("Validation data; null: held out from `path`.")] = None
    test_path: Annotated[Paths | None, mathematics("Test data.")] = None
    split: Annotated[
        Literal["last", "random", "time", "kaggle", "terabyte"] | None,
        mathematics("Which rows are held out; null: as the layout has it, or else the last."),
    ] = None
    split_seed: Annotated[CountOrZero, mathematics("Fixes a random split, whatever the run's seed.")] = 0
    valid_fraction: Annotated[Fraction, mathematics("Share held out when there is no validation data.")] = 0.1
    test_fraction: Annotated[Fraction, mathematics("Share held out when there is no test data either.")] = 0.1
    train_range: Annotated[RowRange | None, mathematics("Rows [start, stop) of `path` to train on.")] = None
    valid_range: Annotated[RowRange | None, mathematics("Rows to validate on, of `valid_path` or else `path`.")] = None
    test_range: Annotated[RowRange | None, mathematics("Rows to test on, of `test_path` or else `path`.")] = None
    table_sizes: Annotated[
        TableSizes | None,
        mathematics("Rows of the tables where ids are rows; null: as the files say, or the largest id + 1."),
    ] = None
    multi_hot: Annotated[BagLengths | None, mathematics("MLPerf's expansion of each id into a bag this long.")] = None
    cache_dir: CacheFolder = "outputs/cache"

    @property
    def has_raw_keys(self) -> bool:
        raise NotImplementedError

    @property
    def asks_for_validation(self) -> bool:
        named = self.valid_path or self.valid_range or getattr(self, "valid_from", None)
        return bool(self.valid_fraction or named or self.split in ("kaggle", "terabyte"))

    @model_validator(mode="after")
    def _rows_remain(self) -> Self:
        if self.path is None and (self.valid_path or self.test_path):
            raise ValueError(NO_PATH)
        if self.valid_fraction + self.test_fraction >= 1:
            raise ValueError("data.valid_fraction and data.test_fraction leave no rows to train on")
        if self.split and (self.valid_path or self.valid_range):
            given = "valid_path" if self.valid_path else "valid_range"
            raise ValueError(f"data.{given} leaves data.split={self.split} nothing to choose; set data.split=null")
        if self.split == "time" and not getattr(self, "time", None):
            raise ValueError("data.split=time needs data.time, the column of a table that says when each row happened")
        if self.multi_hot and self.has_raw_keys:
            raise ValueError("data.multi_hot draws rows of tables of known sizes, which raw keys do not have")
        return self


class TextSource(FileSource):
    """Files that are parsed and encoded into the cache."""

    encoding: Annotated[IdKind | None, mathematics("How an id finds its row; null: as suits the kind of file.")] = None
    hash_buckets: Annotated[TableSizes, mathematics("With `hash`: one number, or one per feature.")] = (100_000,)
    min_count: Annotated[Count, mathematics("With `vocabulary`: rarer ids share the row for unseen ids.")] = 1
    max_vocabulary_size: Annotated[TableSize | None, mathematics("With `vocabulary`: ids kept per feature.")] = None
    unseen_rate: Annotated[Fraction, mathematics("With `vocabulary`: share of ids that training reads as unseen.")] = (
        0.0
    )
    dense_transform: Annotated[
        Transform | None, mathematics("What is done to numbers; null: `log1p` for raw Criteo, or else `none`.")
    ] = None
    standardize: Annotated[bool, mathematics("Then scale numbers to mean 0 and deviation 1.")] = False
    buckets: Annotated[Buckets | None, mathematics("Makes each number a category: one of this many quantiles.")] = None
    pieces: Annotated[Pieces | None, mathematics("Encodes each number in this many linear pieces.")] = None
    features: Annotated[dict[Name, FeatureSettings], mathematics("Exceptions for single columns.")] = Field({})
    positive_label: Annotated[Name | None, mathematics("The label of a click, if it is not a usual one.")] = None
    missing_values: Annotated[Names, mathematics("Text that means the same as an empty field.")] = MISSING
    max_bad_rows: Annotated[CountOrZero, mathematics("Skip up to this many rows that cannot be read.")] = 0
    threads: Annotated[Count | None, execution("Shards prepared at once; null: the cores + 1, up to 8.", le=1024)] = (
        None
    )
    dask_scheduler: Annotated[
        Annotated[str, AfterValidator(_address)] | None,
        execution("Prepare on this Dask cluster, as in tcp://host:8786."),
    ] = None

    def _defaults(self) -> tuple[IdKind, Transform]:
        raise NotImplementedError

    @property
    def id_kind(self) -> IdKind:
        return self.encoding or self._defaults()[0]

    @property
    def has_raw_keys(self) -> bool:
        return "raw" in self._id_kinds()

    def feature(self, name: str) -> FeatureSettings:
        """Returns a column's own settings, filled up with those of all columns, except for the lists."""
        shared = {
            "encoding": self.id_kind,
            "dense_transform": self.dense_transform or self._defaults()[1],
            **self.model_dump(include={"min_count", "max_vocabulary_size", "standardize", "buckets", "pieces"}),
        }
        own = self.features.get(name, FeatureSettings()).model_dump(exclude_none=True)
        if own.keys() & {"dense_transform", "standardize", "boundaries", "buckets", "pieces"}:
            shared |= {"buckets": None, "pieces": None}
        return FeatureSettings(**shared | own)

    def missing_in(self, name: str) -> tuple[str, ...]:
        own = self.features.get(name, FeatureSettings()).missing_values
        return self.missing_values if own is None else own

    def check_features(self, numbers: tuple[str, ...], ids: tuple[str, ...], vectors: tuple[str, ...] = ()) -> None:
        """Checks the settings of single features, once the columns are known."""
        per_feature(self.hash_buckets, len(ids), "data.hash_buckets")
        per_feature(self.table_sizes or (1,), len(ids), "data.table_sizes")
        for name, feature in self.features.items():
            if name in vectors:
                for key in sorted(feature.model_dump(exclude_none=True).keys() - {"separator"}):
                    raise ValueError(f"data.features.{name}.{key} does not apply, since {name} is a vector")
                continue
            if name not in numbers + ids:
                raise ValueError(f"data.features: there is no feature {name}" + did_you_mean(name, numbers + ids))
            kind, others = ("dense", OF_IDS) if name in numbers else ("categorical", OF_NUMBERS)
            if wrong := sorted(others & feature.model_dump(exclude_none=True).keys()):
                raise ValueError(f"data.features.{name}.{wrong[0]} does not apply, since {name} is {kind}")
            if name in numbers and feature.embedding_dim and not (self.feature(name).buckets or feature.boundaries):
                raise ValueError(f"data.features.{name}.embedding_dim does not apply, since {name} is dense")

    @property
    def widths(self) -> dict[str, int]:
        return {name: own.embedding_dim for name, own in self.features.items() if own.embedding_dim}

    def _id_kinds(self) -> set[IdKind | None]:
        return {self.id_kind, *(feature.encoding for feature in self.features.values())}

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if "vocabulary" not in self._id_kinds() and (self.min_count > 1 or self.max_vocabulary_size):
            raise ValueError(
                "data.min_count and data.max_vocabulary_size need data.encoding=vocabulary; "
                "choose that, or set them to 1 and null"
            )
        if "vocabulary" not in self._id_kinds() and self.unseen_rate:
            raise ValueError("data.unseen_rate needs data.encoding=vocabulary, the only one with a row for unseen ids")
        if "rows" not in self._id_kinds() and self.table_sizes:
            raise ValueError("data.table_sizes needs data.encoding=rows; for `hash`, set data.hash_buckets")
        if self.pieces and self.buckets:
            raise ValueError("numbers take only one of data.buckets and data.pieces")
        needs = {"hash_buckets": "hash", "min_count": "vocabulary", "max_vocabulary_size": "vocabulary"}
        for name, own in self.features.items():
            self._check_sharing(name, own)
            if own.keep_first and own.keep_last:
                raise ValueError(f"data.features.{name} takes only one of keep_first and keep_last")
            for key, kind in needs.items():
                if getattr(own, key) and (own.encoding or self.id_kind) != kind:
                    raise ValueError(f"data.features.{name}.{key} needs data.features.{name}.encoding={kind}")
            if sum(map(bool, (own.buckets, own.boundaries, own.dense_transform or own.standardize))) > 1:
                raise ValueError(f"data.features.{name} takes only one of buckets, boundaries and a transform")
            if own.pieces and (own.buckets or own.boundaries or own.dense_transform or own.standardize):
                raise ValueError(f"data.features.{name}.pieces takes the place of buckets, boundaries and a transform")
        return self

    def _check_sharing(self, name: str, own: FeatureSettings) -> None:
        if not (owner := own.shares):
            return
        if further := self.features.get(owner, FeatureSettings()).shares:
            remedy = f"; name {further} in its place" if further != name else ""
            raise ValueError(f"data.features.{name}.shares: {owner} has no table of its own{remedy}")
        if wrong := sorted(OF_TABLES & own.model_dump(exclude_none=True).keys()):
            raise ValueError(f"{name} has the table of {owner}, so set data.features.{owner}.{wrong[0]}, not its own")


class CriteoTsv(TextSource):
    kind: Literal["criteo_tsv"] = "criteo_tsv"
    preprocessed: Annotated[bool, mathematics("Numbers are transformed already, and ids are decimal rows.")] = False

    def _defaults(self) -> tuple[IdKind, Transform]:
        return ("rows", "none") if self.preprocessed else ("hash", "log1p")

    @model_validator(mode="after")
    def _features_are_criteos(self) -> Self:
        self.check_features(CRITEO_NUMBERS, CRITEO_IDS)
        if sharing := [name for name, own in self.features.items() if own.shares or own.keep_last]:
            raise ValueError(f"data.features.{sharing[0]}: shares and keep_last need data=table")
        if "rows" in self._id_kinds() and not self.preprocessed:
            raise ValueError("raw Criteo ids are hashes, not rows; the encoding `rows` needs data.preprocessed=true")
        return self


class Table(TextSource):
    kind: Literal["table"] = "table"
    label: Annotated[Name | None, mathematics("The column to predict.")] = None
    categorical: Annotated[Names | None, mathematics("Columns of ids; null: infer the undeclared columns.")] = None
    dense: Annotated[Names, mathematics("Columns of numbers.")] = ()
    ignore: Annotated[Names, mathematics("Columns that inference leaves out.")] = ()
    weight: Annotated[Name | None, mathematics("The column that weighs a row in the loss and the metrics.")] = None
    offset: Annotated[Name | None, mathematics("The column that is added to a row's logit.")] = None
    group: Annotated[Name | None, mathematics("The column within whose groups GAUC is measured.")] = None
    columns: Annotated[Names | None, mathematics("The names of all columns, for text without a header.")] = None
    delimiter: Annotated[
        Delimiter | None, mathematics("Separates fields; null: a tab, comma, semicolon, `::` or Ctrl-A.")
    ] = None
    decimal_comma: Annotated[bool | None, mathematics("Read 1,5 as 1.5; null: only between semicolons.")] = None
    quotes: Annotated[Quotes, mathematics("Whether fields may be quoted; `backslash`: with Spark's escapes.")] = True
    vectors: Annotated[Names, mathematics("Columns that hold lists of numbers, all of one length.")] = ()
    pad_bags: Annotated[bool, mathematics("Pad every bag but a history to its longest, whatever that costs.")] = False
    time: Annotated[Name | None, mathematics("The column that says when each row happened.")] = None
    time_zone: Annotated[TimeZone, mathematics("The zone of time features, and of times that name none.")] = "UTC"
    time_format: Annotated[TimeFormat | None, mathematics("strptime's codes, for text that is not ISO 8601.")] = None
    time_features: Annotated[TimeFeatures, mathematics("Features made from the time.")] = ()
    valid_from: Annotated[Name | None, mathematics("Splits by time: validation starts at this date or time.")] = None
    test_from: Annotated[Name | None, mathematics("Splits by time: the test starts at this date or time.")] = None
    join: Annotated[dict[Name, JoinSettings], mathematics("Side tables, each under a name of your choice.")] = Field({})
    histories: Annotated[dict[Name, HistorySettings], mathematics("Features that hold earlier events.")] = Field({})
    max_lateness_hours: Annotated[
        NonNegative, mathematics("Store enough events to give a history to rows that arrive this late.", le=1e6)
    ] = 24.0

    @property
    def splits_by_time(self) -> bool:
        return self.split == "time" or bool(self.valid_from or self.test_from)

    def _defaults(self) -> tuple[IdKind, Transform]:
        return "vocabulary", "none"

    @model_validator(mode="after")
    def _each_column_has_one_role(self) -> Self:
        if self.categorical == ():
            raise ValueError("data.categorical is empty; name a column, or set it to null to infer them")
        roles: dict[str, str] = {}
        for key in ("label", "weight", "offset", "dense", "categorical", "vectors", "ignore"):
            given = getattr(self, key) or ()
            for name in [given] if isinstance(given, str) else given:
                # A weight or an offset may be a feature too. A label that is one would predict itself.
                if name in roles and (roles[name] not in ("weight", "offset") or key == "ignore"):
                    raise ValueError(f"the column {name} is named in data.{roles[name]}, and again in data.{key}")
                roles[name] = key
        return self

    @model_validator(mode="after")
    def _events_fit(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        if not self.time and (key := next((key for key in OF_TIME if key in given), None)):
            raise ValueError(f"data.{key} needs data.time, the column that says when each row happened")
        if "max_lateness_hours" in given and not self.histories:
            raise ValueError("data.max_lateness_hours says which events to store, so it needs data.histories")
        if self.splits_by_time:
            how = next(f"data.{key}" for key in ("valid_from", "test_from", "split") if key in given)
            others = {"valid_path", "train_range", "valid_range", "test_range"} | {"test_path" * bool(self.test_from)}
            if key := "split" if self.split not in (None, "time") else min(others & given.keys(), default=None):
                raise ValueError(f"{how} splits the rows by time, so set data.{key}=null")
        for name, join in self.join.items():
            if len(join.right_key or join.key) != len(join.key):
                raise ValueError(f"data.join.{name}.right_key needs one column for each of data.join.{name}.key")
        for name in self.histories.keys() & self.features.keys():
            raise ValueError(
                f"data.features.{name}: the history takes its encoding and table from {self.histories[name].of}, and "
                f"its length from data.histories.{name}.keep_last"
            )
        return self


class Binary(FileSource):
    kind: Literal["binary"] = "binary"
    layout: Annotated[Layout | None, mathematics("Who wrote the files; null: as their names show.")] = None
    encoding: Annotated[
        Literal["rows", "raw"], mathematics("Stored ids are table rows, or raw keys for hash tables.")
    ] = "rows"

    @property
    def has_raw_keys(self) -> bool:
        return self.encoding == "raw"

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.has_raw_keys and self.table_sizes:
            raise ValueError("data.table_sizes needs data.encoding=rows")
        return self


DataSettings = Synthetic | CriteoTsv | Binary | Table
