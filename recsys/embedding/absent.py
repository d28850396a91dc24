"""The tables of a rank that holds none, as a pipeline's later stages do."""

from typing import Any

import numpy as np
import tensorflow as tf

from recsys.embedding.backend import Backend, TableRows
from recsys.embedding.spec import Layout, TableSpec


class AbsentTables(Backend):
    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, weights: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, None]:
        return tf.zeros([ids.shape[0], 0]), None

    def reduce(self, route: Any, gradients: tf.Tensor) -> None:
        return None

    def squared_norm(self, row_gradients: Any) -> tf.Tensor:
        return tf.constant(0, tf.float64)

    def apply(self, row_gradients: Any, step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None = None) -> None:
        pass

    def _read(self, table: TableSpec, first: int, count: int, state: bool) -> TableRows:
        return TableRows(np.empty(0, np.int64), np.empty((0, table.width), np.float32))

    def write(self, table: str, rows: TableRows) -> None:
        pass
