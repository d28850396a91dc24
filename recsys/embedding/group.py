"""Some tables of a sharded model that are reached the same way."""

import abc
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from recsys.embedding.backend import Backend
from recsys.embedding.spec import Layout

# Vectors or their gradients, [this rank's rows, width], by the number of their lookup in the whole model.
Pieces = dict[int, tf.Tensor]
CreateBackend = Callable[[Layout], Backend]


class TableGroup(abc.ABC):
    """Its collectives do not grow in number with its tables. Every rank must make the same calls."""

    backend: Backend | None  # None where this rank holds none of the tables

    @abc.abstractmethod
    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[Pieces, Any]:
        """Looks up this rank's ids, given in all of the model's columns. `values` are those of all ranks."""

    @abc.abstractmethod
    def reduce(self, route: Any, gradients: Pieces) -> Any:
        """The row gradients of the global batch, for `backend`."""


def split(matrix: tf.Tensor, layout: Layout, lookups: list[int]) -> Pieces:
    """The leading columns of `matrix` as these lookups' pieces."""
    widths = [layout.widths[number] for number in lookups]
    return dict(zip(lookups, tf.split(matrix, [*widths, matrix.shape[1] - sum(widths)], axis=1), strict=False))
