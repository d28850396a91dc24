"""A look at the training rows, and the encodings that suit them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys.config.run import Settings
from recsys.config.sources import CriteoTsv, TextSource
from recsys.data.schema import Schema
from recsys.data.splits import Splits
from recsys.runs.opening import open_run_data
from recsys.runs.settling import given_encoding

Keys = dict[str, Any]  # of `data`

_OF_NUMBERS = {"dense_transform", "standardize", "buckets", "pieces"}
_FIRST_BUCKETS, _PIECES = 32, 16
_FEWEST_IN_A_BUCKET, _LOOKED_AT = 50, 100_000  # rows
_MOST_TO_ENCODE_AGAIN = 2_000_000  # rows. Each further encoding prepares the whole file


@dataclass(frozen=True)
class Shape:
    rows: int  # that a run trains on
    all_rows: int  # before data.negative_rate
    schema: Schema  # under the first encoding
    encodings: dict[str, Keys]  # by what they do to numbers, the likeliest first

    @property
    def table_rows(self) -> float:
        return sum(one.size or math.inf for one in self.schema.features if not one.shares)


def power_of_two(near: float, least: int, most: int) -> int:
    return int(min(max(2 ** round(math.log2(near)), least), most))


def look(settings: Settings, say: Callable[[str], None]) -> Shape:
    """It keeps whatever the settings say of the encoding."""
    if not isinstance(source := settings.data, TextSource):
        data = open_run_data(settings, say)
        return Shape(data.trained_on.rows, data.datasets["train"].rows, data.schema, {"": {}})
    given, ids = given_encoding(source), Keys()
    if isinstance(source, CriteoTsv) and not (source.preprocessed or given.keys() & {"encoding", "hash_buckets"}):
        ids["encoding"] = "vocabulary"
    if ids.get("encoding", source.id_kind) == "vocabulary" and "min_count" not in given:
        ids["min_count"] = 2  # so that the row for unseen ids is trained
    cuts_numbers = not given.keys() & _OF_NUMBERS
    first = ids | ({"buckets": _FIRST_BUCKETS} if cuts_numbers else {})
    data = open_run_data(settings.replace(data=first), say)
    rows = data.datasets["train"].rows
    if "min_count" in ids and rows > 1_000_000:
        ids["min_count"] = 5 if rows < 10_000_000 else 10
    numbers = [name for name in data.encoding.number_names if cuts_numbers and not _has_own_code(source, name)]
    encodings = {"": first | ids}
    if numbers:
        encodings = {"buckets": ids | _buckets(source, data, numbers)}
    if numbers and rows <= _MOST_TO_ENCODE_AGAIN:
        encodings |= {name: ids | own for name, own in _smooth_encodings(source, data, numbers).items()}
    data = open_run_data(settings.replace(data=next(iter(encodings.values()))), say)
    return Shape(data.trained_on.rows, rows, data.schema, encodings)


def _has_own_code(source: TextSource, name: str) -> bool:
    own = source.features.get(name)
    return bool(own and own.model_dump(exclude_none=True, exclude={"missing_values"}))


def _with_buckets(source: TextSource, buckets: dict[str, int]) -> Keys:
    features = source.model_dump(mode="json")["features"]
    return {"features": features | {name: features.get(name, {}) | {"buckets": n} for name, n in buckets.items()}}


def _buckets(source: TextSource, data: Splits, numbers: list[str]) -> Keys:
    """More rows can fill more buckets. Where one value is in most rows, the others get as many buckets as a column."""
    train = data.datasets["train"]
    count, places, finer = power_of_two(math.sqrt(train.rows) / 4, 8, 256), train.schema.places(), {}
    ids = train.take(np.arange(0, train.rows, 1 + train.rows // _LOOKED_AT)).ids
    for name in (name for name in numbers if name in places):
        present = np.bincount(ids[:, places[name].start], minlength=2)[1:]
        if 0 < (others := 1 - present.max() / max(present.sum(), 1)) < 0.5:
            finer[name] = power_of_two(min(count / others, train.rows / _FEWEST_IN_A_BUCKET), count, 4096)
    return {"buckets": count} | _with_buckets(source, {name: own for name, own in finer.items() if own > count})


def _smooth_encodings(source: TextSource, data: Splits, numbers: list[str]) -> dict[str, Keys]:
    """Buckets forget their order, and these do not. A table of numbers alone keeps one in buckets, for its ids."""
    sizes = {one.name: one.size or 0 for one in data.schema.features}
    kept = {} if sizes.keys() - set(numbers) else _with_buckets(source, {min(sizes, key=sizes.__getitem__): 16})
    return {"pieces": {"pieces": _PIECES} | kept, "standardized": {"standardize": True} | kept}
