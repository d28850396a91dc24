"""Row-wise and table-wise tables: ids go to their owners, who pool them and send vectors back.

Three all-to-alls make a step. Their splits are equal, as TensorFlow's must be, so messages are padded to the longest.
An owner sees the global batch in its own order, and so sums gradients and admits keys just as one process would.
"""

from typing import Any

import tensorflow as tf

from recsys.distribute.communicator import Communicator
from recsys.embedding.group import CreateBackend, Pieces, TableGroup, id_pieces, split
from recsys.embedding.plan import Plan
from recsys.embedding.spec import Part
from recsys.runtime.copying import Rectangle, assemble


class Exchange(TableGroup):
    """`fused` packs the messages in our GPU kernel."""

    def __init__(self, plan: Plan, peers: Communicator, create: CreateBackend, fused: bool) -> None:
        self._peers, self._layout, self._fused = peers, plan.layout, fused
        self._served = [plan.served_by(rank) for rank in range(peers.size)]
        self._lookups = [plan.layout.lookups_of(tables) for tables in self._served]
        self._divided = plan.layout.lookups_of(plan.row_wise)
        self._widths = [plan.vector_width(*tables) for tables in self._served]
        self._dtype = tf.bfloat16 if plan.compress_vectors else tf.float32
        tables = [plan.layout.tables[name] for name in (*plan.row_wise, *plan.owners)]
        self._narrow_ids = fused and all(not table.hash and (table.rows or 0) < 2**31 for table in tables)
        parts = dict.fromkeys(plan.row_wise, Part(peers.rank, peers.size))
        self.backend = create(plan.layout.only(own, parts)) if (own := self._served[peers.rank]) else None

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[Pieces, Any]:
        rows, ranks, width = ids.shape[0], self._peers.size, max(self._widths)
        questions = [id_pieces(ids, self._layout, tables) for tables in self._served]
        asked = self._peers.all_to_all(
            assemble(questions, rows, tf.uint32 if self._narrow_ids else ids.dtype, self._fused)
        )
        if self.backend:
            own = self._leading(asked, self.backend.layout.columns, ids.dtype)
            vectors, route = self.backend.lookup(own, step, training, values=values)
        else:
            # Zeros that depend on the ids: an optimiser would try to run a collective of constants ahead of time.
            vectors, route = tf.cast(self._leading(asked, 1, ids.dtype) < -1, tf.float32), None
        dtype = self._dtype if training else tf.float32
        answers = self._peers.all_to_all(self._leading(vectors, vectors.shape[1], dtype, width))
        pieces: Pieces = {}
        for rank, lookups in enumerate(self._lookups):
            pieces |= split(answers, self._layout, lookups, rank * rows)
        return pieces | {number: pieces[number]._replace(first_row=0, terms=ranks) for number in self._divided}, route

    def reduce(self, route: Any, gradients: Pieces) -> Any:
        messages = [[gradients[number] for number in lookups] for lookups in self._lookups]
        received = self._peers.all_to_all(assemble(messages, gradients[0].matrix.shape[0], self._dtype, self._fused))
        if self.backend is None:
            return None
        return self.backend.reduce(route, self._leading(received, self._widths[self._peers.rank], tf.float32))

    def _leading(self, matrix: tf.Tensor, columns: int, dtype: tf.DType, padded_to: int = 0) -> tf.Tensor:
        return assemble([[Rectangle(matrix, 0, columns)]], matrix.shape[0], dtype, self._fused, padded_to)
