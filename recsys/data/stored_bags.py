"""The files of jagged features.

A feature's values lie in one file for all splits, and each row has a span of it. The histories of one user's rows are
overlapping spans of that user's events, so an event is stored once however many rows see it. Where events are bags, a
row's span counts events, and a second file has each event's offset in the values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.jagged import Jagged, Spans, bag_of_each_event
from recsys.data.schema import Feature
from recsys.errors import RecsysError

FOLDER = "bags"  # beside the splits' folders


def values_path(parent: Path, number: int) -> Path:
    """`number` is the feature's place among the jagged ones."""
    return parent / FOLDER / f"values-{number}.bin"


def offsets_path(parent: Path, number: int) -> Path:
    return parent / FOLDER / f"offsets-{number}.bin"


@dataclass(frozen=True)
class StoredBags:
    parent: Path
    features: Sequence[Feature]
    dtype: np.dtype[Any]

    @property
    def paths(self) -> list[Path]:
        paths = [values_path(self.parent, i) for i in range(len(self.features))]
        return paths + [offsets_path(self.parent, i) for i, one in enumerate(self.features) if one.of_bags]

    @cached_property
    def _maps(self) -> dict[Path, NDArray[Any]]:
        def mapped(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
            if not path.is_file():
                raise RecsysError(f"{path} is missing; the folder {FOLDER} must stay beside those of the splits")
            count = path.stat().st_size // dtype.itemsize
            return np.asarray(np.memmap(path, dtype, "r", shape=count)) if count else np.empty(0, dtype)

        types = [self.dtype] * len(self.features) + [np.dtype("<i8")] * len(self.features)
        return {path: mapped(path, dtype) for path, dtype in zip(self.paths, types, strict=False)}

    def of(self, spans: Spans) -> list[Jagged]:
        """Returns each feature's bags, given some rows' stored spans."""
        spans, found = spans.reshape(len(spans), len(self.features), 2), []
        for i, feature in enumerate(self.features):
            own, path = spans[:, i : i + 1], values_path(self.parent, i)
            if feature.of_bags:
                offsets = self._reaching(offsets_path(self.parent, i), own.max(initial=0) + 1)
                own = bag_of_each_event(own[:, 0], offsets, feature.length)
            found.append(Jagged(self._reaching(path, own.max(initial=0)), own))
        return found

    def _reaching(self, path: Path, stop: int) -> NDArray[Any]:
        if len(self._maps[path]) < stop:
            raise RecsysError(f"{path} is cut off; remove {self.parent}, and it is prepared again")
        return self._maps[path]
