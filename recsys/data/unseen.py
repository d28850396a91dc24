"""Ids that training never met: a run's record of what it saw, and their count in new rows."""

import collections
import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from recsys.checksums import Damaged
from recsys.data.batch import Batch
from recsys.data.dataset import Dataset
from recsys.data.encoding import Encoding
from recsys.data.jagged import lengths_of, places_in
from recsys.data.schema import Schema
from recsys.data.splits import Splits
from recsys.data.vocabulary import UNSEEN_ROW
from recsys.files import whole_or_absent

FILE = "seen.npz"
MOST_IDS = 1 << 25  # that are read from a split
_BLOCKS = 64
FEWEST_ROWS = 50  # from which a column tells something of its source


@dataclass(frozen=True)
class SeenIds:
    """A vocabulary tells which ids it lacks. Under any other encoding, `ids` has the ones that training rows held."""

    encoding: Encoding
    ids: dict[str, NDArray[np.integer]] = field(default_factory=dict)  # by feature, ascending
    in_validation: dict[str, float] = field(default_factory=dict)  # each feature's unseen share

    @classmethod
    def of(cls, data: Splits, earlier: "SeenIds | None" = None) -> "SeenIds":
        """`earlier` is the record of the run whose weights this one starts from."""
        encoding, found = data.encoding, collections.defaultdict[str, list[NDArray[np.integer]]](list)
        names = _id_features(encoding).keys() - encoding.vocabularies().keys()
        for batch in _sample(data.datasets["train"]) if names else ():
            for name, ids in _by_feature(batch, encoding.schema):
                found[name] += [_distinct(ids)] if name in names else []
        for one in (one for one in encoding.schema.features if one.shares and one.name in names):
            found[one.name] = found[one.shares or ""] = found[one.name] + found[one.shares or ""]
        for name, ids in earlier.ids.items() if earlier else ():
            found[name].append(ids)
        seen = cls(encoding, {name: _distinct(np.concatenate(found[name])) for name in sorted(names)})
        if "valid" not in data.datasets:
            return replace(seen, in_validation=earlier.in_validation if earlier else {})
        count = UnseenCount(seen).over([data.datasets["valid"]], encoding.schema)
        return replace(
            seen, in_validation={name: share for name, share in count.shares().items() if count.present[name]}
        )

    @classmethod
    def read(cls, run: Path, encoding: Encoding | None = None) -> "SeenIds":
        """A run of format 1 has no record, so only its vocabularies tell."""
        encoding = encoding or Encoding.read(run)
        if not (run / FILE).exists():
            return cls(encoding)
        try:
            with np.load(run / FILE) as stored:
                places, arrays = _id_features(encoding), dict(stored)
                ids = {name: arrays[f"ids-{place}"] for name, place in places.items() if f"ids-{place}" in arrays}
                shares = zip(places, arrays["in_validation"].tolist(), strict=True)
                return cls(encoding, ids, {name: share for name, share in shares if not math.isnan(share)})
        except Exception:  # a flipped bit in a header makes `zipfile` and NumPy raise all kinds
            remedy = "remove it, which only weakens the check for unseen ids"
            raise Damaged(run / FILE, "it is cut off, or its checksum is wrong", remedy) from None

    def unseen(self, feature: str, ids: NDArray[np.integer]) -> NDArray[np.bool_] | None:
        """Returns which of these encoded ids are, or None if nothing tells."""
        if feature in self._vocabularies:
            return np.asarray(ids == UNSEEN_ROW)
        if (known := self.ids.get(feature)) is None or not len(known):
            return None
        return np.asarray((ids > 0) & (known.take(np.searchsorted(known, ids), mode="clip") != ids))

    @functools.cached_property
    def _vocabularies(self) -> dict[str, int]:
        return self.encoding.vocabularies()

    def write(self, run: Path) -> None:
        places = _id_features(self.encoding)
        arrays = {f"ids-{places[name]}": ids for name, ids in self.ids.items()}
        shares = np.array([self.in_validation.get(name, math.nan) for name in places])
        with whole_or_absent(run / FILE) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, in_validation=shares, **arrays)


class UnseenCount:
    """Missing values count neither as seen nor as unseen. Under `hash`, an id is seen if its bucket was."""

    def __init__(self, seen: SeenIds) -> None:
        self._seen = seen
        self.present, self._unseen = collections.Counter[str](), collections.Counter[str]()
        self._rows = 0
        self.examples: dict[str, str] = {}

    def add(self, batch: Batch, schema: Schema) -> dict[str, tuple[int, int]]:
        """Returns each feature's first unseen id, as its row and its place in the bag."""
        firsts, self._rows = {}, self._rows + batch.rows
        for name, ids in _by_feature(batch, schema):
            if (unseen := self._seen.unseen(name, ids)) is None:
                continue
            self.present[name] += int(np.count_nonzero(ids > 0))
            self._unseen[name] += int(np.count_nonzero(unseen))
            if unseen.any():
                firsts[name] = _row_and_place(int(unseen.argmax()), ids, batch, schema.places()[name])
        return firsts

    def over(self, datasets: Iterable[Dataset], schema: Schema) -> Self:
        for batch in (batch for dataset in datasets for batch in _sample(dataset)):
            self.add(batch, schema)
        return self

    def shares(self) -> dict[str, float]:
        return {name: self._unseen[name] / (present or 1) for name, present in self.present.items()}

    def warnings(self) -> Iterator[str]:
        for name, share in self.shares().items():
            usual = self._seen.in_validation.get(name)
            if usual is not None and not self.present[name] and self._rows >= FEWEST_ROWS:
                yield f"warning: {name} is missing in all {self._rows:,} rows, and was not in validation"
            if usual is None:
                excess, against = share - 0.5, ""
            else:  # it must have lost a fifth of the ids that were known, and more than chance explains
                chance = 3 * math.sqrt(usual * (1 - usual) / max(self.present[name], 1))
                excess, against = (
                    share - usual - max(0.1, (1 - usual) / 5, chance),
                    f", against {usual:.1%} in validation",
                )
            if excess > 0:
                example = f", such as {self.examples[name][:60]!r}" if name in self.examples else ""
                yield (
                    f"warning: {share:.1%} of the ids in {name} were not seen in training{example}{against}. "
                    "Unless they are new, check that they are written as they were then"
                )


def _id_features(encoding: Encoding) -> dict[str, int]:
    return {one.name: place for place, one in enumerate(encoding.columns.categories if encoding.columns else ())}


def _by_feature(batch: Batch, schema: Schema) -> Iterator[tuple[str, NDArray[np.integer]]]:
    """Yields each feature's ids as a matrix, or a jagged one's end to end."""
    for feature, own in zip(schema.features, schema.places().values(), strict=True):
        yield (
            feature.name,
            batch.bag_values[places_in(batch.bag_spans[:, own])] if feature.jagged else batch.ids[:, own],
        )


def _row_and_place(number: int, ids: NDArray[np.integer], batch: Batch, own: slice) -> tuple[int, int]:
    if ids.ndim == 2:
        return divmod(number, int(ids.shape[1]))
    starts = np.cumsum([0, *lengths_of(batch.bag_spans[:, own]).sum(axis=1)])
    row = int(np.searchsorted(starts, number, "right")) - 1
    return row, number - int(starts[row])


def _sample(dataset: Dataset) -> Iterator[Batch]:
    """Yields all rows, or evenly spaced stretches of them."""
    dataset = replace(dataset, expansion=None)
    size = max(1, MOST_IDS // _BLOCKS // dataset.schema.ids_in_a_row)
    for start in range(0, dataset.rows, max(size, dataset.rows // _BLOCKS)):
        yield dataset.take(np.arange(start, min(start + size, dataset.rows)))


def _distinct(ids: NDArray[np.integer]) -> NDArray[np.integer]:
    ascending = np.sort(ids, axis=None)  # several times faster than np.unique
    return ascending.compress(np.r_[True, ascending[1:] != ascending[:-1]][: len(ascending)])
