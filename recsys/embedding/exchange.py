"""Row-wise and table-wise tables: ids go to their owners, who pool them and send vectors back.

Three all-to-alls make a step. Their splits are equal, as TensorFlow's must be, so messages are padded to the longest.
An owner sees the global batch in its own order, and so sums gradients and admits keys just as one process would.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from recsys.distribute.communicator import Communicator
from recsys.embedding.group import CreateBackend, Pieces, TableGroup, split
from recsys.embedding.plan import Plan
from recsys.embedding.spec import Part


class Exchange(TableGroup):
    def __init__(self, plan: Plan, peers: Communicator, create: CreateBackend) -> None:
        self._peers, self._layout = peers, plan.layout
        served = [plan.served_by(rank) for rank in range(peers.size)]
        self._lookups = [plan.layout.lookups_of(tables) for tables in served]
        self._divided = plan.layout.lookups_of(plan.row_wise)
        self._divided_width = plan.vector_width(*plan.row_wise)
        self._widths = [plan.vector_width(*tables) for tables in served]
        columns = [plan.layout.columns_of(plan.layout.only(tables).bag_lengths) if tables else [] for tables in served]
        self._columns = np.array([own + [0] * (max(map(len, columns)) - len(own)) for own in columns])
        parts = dict.fromkeys(plan.row_wise, Part(peers.rank, peers.size))
        self.backend = create(plan.layout.only(served[peers.rank], parts)) if served[peers.rank] else None

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[Pieces, Any]:
        ranks, rows, width = self._peers.size, ids.shape[0], max(self._widths)
        asked = tf.reshape(tf.transpose(tf.gather(ids, self._columns, axis=1), [1, 0, 2]), [ranks * rows, -1])
        asked = self._peers.all_to_all(asked)
        if self.backend:
            vectors, route = self.backend.lookup(asked[:, : self.backend.layout.columns], step, training, values=values)
        else:
            # Zeros that depend on the ids: an optimiser would try to run a collective of constants ahead of time.
            vectors, route = tf.cast(asked[:, :1] < -1, tf.float32), None
        answers = tf.split(self._peers.all_to_all(_widen(vectors, width)), ranks)
        pieces: Pieces = {}
        for answer, lookups in zip(answers, self._lookups, strict=True):
            if len(lookups) > len(self._divided):
                pieces |= split(answer[:, self._divided_width :], self._layout, lookups[len(self._divided) :])
        if self._divided:
            whole = tf.add_n([answer[:, : self._divided_width] for answer in answers])
            pieces |= split(whole, self._layout, self._divided)
        return pieces, route

    def reduce(self, route: Any, gradients: Pieces) -> Any:
        rows, width = gradients[0].shape[0], max(self._widths)
        messages = [
            tf.concat([*(gradients[number] for number in lookups), tf.zeros([rows, width - used])], axis=1)
            for lookups, used in zip(self._lookups, self._widths, strict=True)
        ]
        received = self._peers.all_to_all(tf.concat(messages, axis=0))
        return self.backend.reduce(route, received[:, : self._widths[self._peers.rank]]) if self.backend else None


def _widen(matrix: tf.Tensor, width: int) -> tf.Tensor:
    spare = width - matrix.shape[1]
    return tf.concat([matrix, tf.zeros([matrix.shape[0], spare])], axis=1) if spare else matrix
