"""What a row holds."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

MOST_PADDED = 32  # a bag whose longest is within it is always padded
_IF_SET = Field(exclude_if=operator.not_)


def is_worth_jagged(longest: int, usual: float) -> bool:
    """Padding is the faster way until it takes most of the room."""
    return longest > max(MOST_PADDED, 2 * usual)


@dataclass(frozen=True)
class Feature:
    """A categorical feature, with a `name` and up to `length` ids a row, each below `size`. Raw keys have no size."""

    name: str
    size: int | None
    length: int = 1
    # The fingerprint hashes the repr, so it must not show what format 1 lacked.
    jagged: Annotated[bool, _IF_SET] = field(default=False, repr=False)  # values and offsets, not padded columns
    shares: Annotated[str | None, _IF_SET] = field(default=None, repr=False)  # whose vocabulary and table it has
    history: Annotated[str | None, _IF_SET] = field(default=None, repr=False)  # the first of those aligned with it
    of_bags: Annotated[bool, _IF_SET] = field(default=False, repr=False)  # a history of `length` bags
    width: Annotated[int | None, Field(exclude=True)] = field(default=None, repr=False)  # its own `embedding_dim`

    @property
    def bags(self) -> int:
        """How many pairs of offsets it has in a row of a batch."""
        return self.length if self.of_bags else int(self.jagged)


@dataclass(frozen=True)
class Schema:
    """Describes the data: the number of `dense_features`, the categorical `features`, and the names of any `tasks`.

    Features are in the order of their columns. Only the schema that a model gets has `tasks`, and the `idle_tasks` that
    are not trained.
    """

    dense_features: int
    features: tuple[Feature, ...]
    # They are no part of the rows, so neither the fingerprint, which hashes the repr, nor the encoding has them.
    tasks: Annotated[tuple[str, ...], Field(exclude=True)] = field(default=(), repr=False)
    idle_tasks: Annotated[tuple[str, ...], Field(exclude=True)] = field(default=(), repr=False)

    @classmethod
    def numbered(cls, dense_features: int, shapes: list[tuple[int | None, int]]) -> "Schema":
        """Returns features named C1, C2, ... as Criteo's are, from their sizes and lengths."""
        return cls(dense_features, tuple(Feature(f"C{i}", *shape) for i, shape in enumerate(shapes, 1)))

    @property
    def task_names(self) -> tuple[str, ...]:
        """One for each logit, also without `tasks`."""
        return self.tasks or ("label",)

    @property
    def task_suffixes(self) -> list[str]:
        """What the names of each task's own parts end in. Those of the first trained one are as if it were alone."""
        first = next(name for name in self.task_names if name not in self.idle_tasks)
        return ["" if name == first else f".{name}" for name in self.task_names]

    @property
    def task_parts(self) -> dict[str, str]:
        """The name of each task's own part of a block."""
        return {name: f"task{suffix}" for name, suffix in zip(self.task_names, self.task_suffixes, strict=True)}

    @property
    def bag_lengths(self) -> dict[str, int]:
        return {feature.name: feature.length for feature in self.features}

    @functools.cached_property
    def id_columns(self) -> int:
        return sum(feature.length for feature in self.features if not feature.jagged)

    @property
    def jagged(self) -> list[Feature]:
        return [feature for feature in self.features if feature.jagged]

    @property
    def ids_in_a_row(self) -> int:
        """A guess, by which chunks are sized. Most of a jagged feature's bags are far below its longest."""
        guesses = (one.length * (1 + 3 * one.of_bags) if one.history else one.length // 8 for one in self.jagged)
        return max(1, self.id_columns + sum(guesses))

    def places(self) -> Mapping[str, slice]:
        """Each feature's columns of a batch's `ids`, or a jagged one's of its `bag_spans`."""
        return self._places

    @functools.cached_property
    def _places(self) -> dict[str, slice]:
        places, ends = {}, {False: 0, True: 0}
        for one in self.features:
            first, ends[one.jagged] = ends[one.jagged], ends[one.jagged] + (one.bags or one.length)
            places[one.name] = slice(first, ends[one.jagged])
        return places

    def with_widths(self, widths: Mapping[str, int]) -> "Schema":
        features = (replace(one, width=widths.get(one.shares or one.name)) for one in self.features)
        return replace(self, features=tuple(features)) if widths else self
