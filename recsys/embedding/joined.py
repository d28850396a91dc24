"""Tables that are held apart, behind one interface."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.embedding.backend import TableRows, Tables
from recsys.embedding.spec import Layout


class JoinedTables(Tables):
    """Each part has some of the layout's tables. With none the vectors are empty, as in a pipeline's later stages."""

    def __init__(self, layout: Layout, parts: Sequence[Tables]) -> None:
        self.layout, self._parts = layout, parts
        self._holders = {name: part for part in parts for name in part.layout.tables}

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, list[Any]]:
        pieces: dict[int, tf.Tensor] = {}
        routes = []
        for part in self._parts:
            own = tf.gather(ids, self.layout.columns_of(part.layout.bag_lengths), axis=1)
            vectors, route = part.lookup(own, step, training, values=values)
            lookups = self.layout.lookups_of(part.layout.tables)
            pieces.update(
                zip(lookups, tf.split(vectors, [self.layout.widths[i] for i in lookups], axis=1), strict=True)
            )
            routes.append(route)
        return tf.concat([pieces[number] for number in sorted(pieces)] or [tf.zeros([ids.shape[0], 0])], axis=1), routes

    def reduce(self, route: list[Any], gradients: tf.Tensor) -> list[Any]:
        pieces = tf.split(gradients, self.layout.widths, axis=1) if self._parts else []
        return [
            part.reduce(own, tf.concat([pieces[i] for i in self.layout.lookups_of(part.layout.tables)], axis=1))
            for part, own in zip(self._parts, route, strict=True)
        ]

    def squared_norm(self, row_gradients: list[Any]) -> tf.Tensor:
        norms = (part.squared_norm(own) for part, own in zip(self._parts, row_gradients, strict=True))
        return sum(norms, tf.constant(0, tf.float64))

    def apply(self, row_gradients: list[Any], step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None) -> None:
        for part, own in zip(self._parts, row_gradients, strict=True):
            part.apply(own, step, rate, scale)

    def read(self, table: str, state: bool = False) -> Iterator[TableRows]:
        return self._holders[table].read(table, state) if table in self._holders else iter(())

    def write(self, table: str, rows: TableRows) -> None:
        if table in self._holders:
            self._holders[table].write(table, rows)

    def read_history(self, table: str) -> Iterator[NDArray[np.int64]]:
        return self._holders[table].read_history(table)

    def write_history(self, table: str, history: NDArray[np.int64]) -> None:
        self._holders[table].write_history(table, history)

    def forget_keys(self) -> None:
        for part in self._parts:
            part.forget_keys()

    def hash_counts(self) -> dict[str, dict[str, int]]:
        return {name: counts for part in self._parts for name, counts in part.hash_counts().items()}
