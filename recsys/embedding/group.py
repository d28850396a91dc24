"""Some tables of a sharded model that are reached the same way."""

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from recsys.embedding.backend import Backend
from recsys.embedding.spec import Layout
from recsys.runtime.copying import Rectangle

# Where vectors or their gradients lie, for this rank's rows, by the number of their lookup in the whole model.
Pieces = dict[int, Rectangle]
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


def split(matrix: tf.Tensor, layout: Layout, lookups: Sequence[int], first_row: int = 0) -> Pieces:
    """Returns the leading columns of `matrix` as these lookups' pieces."""
    starts = itertools.accumulate((layout.widths[number] for number in lookups), initial=0)
    return {n: Rectangle(matrix, start, layout.widths[n], first_row) for n, start in zip(lookups, starts, strict=False)}


def id_pieces(ids: tf.Tensor, layout: Layout, tables: Sequence[str]) -> list[Rectangle]:
    """Returns the columns of the whole model's ids that `layout.only(tables)` takes."""
    features = dict.fromkeys(layout.lookups[number].feature for number in layout.lookups_of(tables))
    return [Rectangle(ids, layout.first_columns[name], layout.bag_lengths[name]) for name in features]
