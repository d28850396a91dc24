"""How each feature was spread over a run's training rows, and how far other rows have drifted from that."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from recsys.checksums import Damaged, read_checked, write_checked
from recsys.data.by_feature import Rows, dense_places, taken_apart
from recsys.data.dataset import Dataset
from recsys.data.encoding import Encoding
from recsys.data.jagged import Jagged, lengths_of, places_in

FILE = "profile.json"
_MOST_ROWS, _MOST_VALUES = 20_000, 1 << 21
_COMMON_SHARE, _MOST_COMMON, _VECTOR_PLACES = 0.005, 30, 8


class Drift(NamedTuple):
    psi: float  # the population stability index
    by_chance: float  # what it would be for rows like the training rows, given how few there are


class Histogram(BaseModel):
    """Numbers are counted between `edges`. Ids are counted for each of the `common` table rows, and then the rest."""

    edges: list[float] | None = None
    common: list[int] = []
    counts: list[int] = []

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Histogram":
        if values.dtype.kind == "f":
            bins = cls(edges=np.unique(np.quantile(values, np.arange(1, 10) / 10, method="lower")).tolist())
        else:
            distinct, counts = np.unique(values, return_counts=True)
            most = np.argsort(-counts, kind="stable")[:_MOST_COMMON]
            common = distinct[most[counts[most] >= _COMMON_SHARE * len(values)]].tolist()
            bins = cls(common=sorted({0, 1, *common}))  # those of missing and of unseen ids always count apart
        return bins.model_copy(update={"counts": bins._count(values).tolist()})

    def _count(self, values: NDArray[Any]) -> NDArray[np.intp]:
        if self.edges is not None:
            return np.bincount(np.searchsorted(self.edges, values), minlength=len(self.edges) + 1)
        places = np.searchsorted(self.common, values)
        places[np.take(self.common, places, mode="clip") != values] = len(self.common)
        return np.bincount(places, minlength=len(self.common) + 1)

    def drift(self, values: NDArray[Any]) -> Drift:
        """Returns Σ (p − q) ln(p / q) over the bins. A share counts as 0.1% or more, to keep it finite."""
        counts = np.array([self.counts, self._count(values)])
        before, now = np.maximum(counts / counts.sum(axis=1, keepdims=True), 0.001)
        bins = np.count_nonzero(counts.sum(axis=0))
        return Drift(
            float(np.sum((now - before) * np.log(now / before))), (bins - 1) * float(np.sum(1 / counts.sum(axis=1)))
        )


class Profile(BaseModel):
    features: dict[str, list[Histogram]]  # a vector has one for some of its places

    @classmethod
    def of(cls, training: Dataset, encoding: Encoding) -> "Profile":
        training = dataclasses.replace(training, expansion=None)
        schema = training.schema
        count = min(training.rows, _MOST_ROWS, max(1000, _MOST_VALUES // (schema.ids_in_a_row + schema.dense_features)))
        sample = taken_apart(training.take(np.arange(count) * training.rows // count), schema, dense_places(encoding))
        return cls(features={name: [*map(Histogram.of, _values(rows))] for name, rows in sample.items()})

    @classmethod
    def read(cls, run: Path) -> "Profile | None":
        remedy = "remove it, and the run's data is read in its place"
        try:
            return cls.model_validate(read_checked(run / FILE, remedy)) if (run / FILE).exists() else None
        except ValueError:
            raise Damaged(run / FILE, "it holds no profile", remedy) from None

    def write(self, run: Path) -> None:
        write_checked(run / FILE, self.model_dump(exclude_defaults=True), indent=None)

    def drift(self, features: Mapping[str, Rows]) -> dict[str, Drift]:
        found = {}
        for name in (name for name in features if name in self.features):
            parts = [
                one.drift(values) for one, values in zip(self.features[name], _values(features[name]), strict=True)
            ]
            found[name] = Drift(*np.array(parts).mean(axis=0).tolist())
        return found


def _values(rows: Rows) -> list[NDArray[Any]]:
    """Returns columns of numbers, or all ids end to end. A row without any counts as a missing one."""
    if isinstance(rows, Jagged):
        empty = np.count_nonzero(lengths_of(rows.spans).sum(axis=1) == 0)
        return [np.append(rows.values[places_in(rows.spans)], np.zeros(empty, np.int64))]
    if rows.dtype.kind == "f":
        return list(rows.T[:: -(-rows.shape[1] // _VECTOR_PLACES)])
    return [np.append(rows[rows >= 0], np.zeros(np.count_nonzero(rows.max(axis=1) < 0), np.int64))]
