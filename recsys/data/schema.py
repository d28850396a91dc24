"""What a row holds."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field


@dataclass(frozen=True)
class Feature:
    """A categorical feature: `length` ids a row, each below `size`. Raw keys have no size."""

    name: str
    size: int | None
    length: int = 1


@dataclass(frozen=True)
class Schema:
    """The number of numeric features, and the categorical ones in the order of their columns.

    The schema that a model gets also has the names of any `tasks`, and of those that are not trained.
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

    @property
    def id_columns(self) -> int:
        return sum(feature.length for feature in self.features)
