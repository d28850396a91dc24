"""What a row holds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Feature:
    """A categorical feature: `length` ids a row, each below `size`. Raw keys have no size."""

    name: str
    size: int | None
    length: int = 1


@dataclass(frozen=True)
class Schema:
    """The number of numeric features, and the categorical ones in the order of their columns."""

    dense_features: int
    features: tuple[Feature, ...]

    @classmethod
    def numbered(cls, dense_features: int, shapes: list[tuple[int | None, int]]) -> "Schema":
        """Features named C1, C2, ... as Criteo's are, from their sizes and lengths."""
        return cls(dense_features, tuple(Feature(f"C{i}", *shape) for i, shape in enumerate(shapes, 1)))

    @property
    def bag_lengths(self) -> dict[str, int]:
        return {feature.name: feature.length for feature in self.features}

    @property
    def id_columns(self) -> int:
        return sum(feature.length for feature in self.features)


class Rows(NamedTuple):
    """The last three are None unless the data has them."""

    labels: NDArray[np.float32]  # [rows]
    dense: NDArray[np.float32]  # [rows, dense features]
    ids: NDArray[np.integer]  # [rows, id columns]
    weights: NDArray[np.float32] | None = None  # [rows]
    offsets: NDArray[np.float32] | None = None  # [rows], added to the logits
    groups: NDArray[np.int64] | None = None  # [rows], a key each


class Truth(NamedTuple):
    """What scores are measured against."""

    clicked: NDArray[np.bool_]
    weights: NDArray[np.float32] | None = None
    groups: NDArray[np.int64] | None = None
