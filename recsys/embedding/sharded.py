"""A model's tables spread over the ranks, on top of either backend.

Owners pool before they send. Messages are padded to the longest, so traffic follows the rank with the widest vectors,
and a lone table-wise table costs as much as a row-wise one. A step makes three all-to-alls (ids, vectors, gradients),
whatever the number of tables.
"""

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from recsys.distribute.communicator import Communicator
from recsys.embedding.exchange import Exchange
from recsys.embedding.group import CreateBackend, Pieces, TableGroup, split
from recsys.embedding.joined import JoinedTables
from recsys.embedding.plan import Plan
from recsys.embedding.replicas import GatheredReplicas, GpuSummedReplicas, SummedReplicas
from recsys.runtime.copying import assemble


class ShardedTables(JoinedTables):
    """Ids, vectors and gradients are this rank's slice of the batch. `read` and `write` reach the rows it holds.

    `fused` says that the backends are our GPU kernels.
    """

    def __init__(
        self,
        plan: Plan,
        peers: Communicator,
        create: CreateBackend,
        fused: bool = False,
        wide_ids: bool = False,
    ) -> None:
        self._plan, self._peers, self._fused, self._wide_ids = plan, peers, fused, wide_ids
        # Not a constant: on a rank with nothing to add, an optimiser would run Horovod's all-reduce ahead of time.
        self._zero = tf.Variable(0, dtype=tf.float64, trainable=False)
        self._groups: list[TableGroup] = []
        if plan.row_wise or plan.owners:
            self._groups.append(Exchange(plan, peers, create, fused))
        if plan.summed:
            summed = GpuSummedReplicas if fused else SummedReplicas
            self._groups.append(summed(plan.layout, plan.summed, peers, create))
        frozen = [name for name in plan.replicated if not plan.layout.tables[name].trainable]
        self._groups += [
            GatheredReplicas(plan.layout, own, peers, create, fused) for own in (plan.gathered, frozen) if own
        ]
        super().__init__(plan.layout, [group.backend for group in self._groups if group.backend])

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, list[Any]]:
        ids = tf.cast(ids, tf.int64) if self._wide_ids else ids
        if values is not None and self.layout.jagged:  # every rank gets all values, and offsets then point into those
            is_offset = np.isin(np.arange(self.layout.columns), self.layout.columns_of(self.layout.jagged))
            ids += tf.constant(is_offset * self._peers.rank * values.shape[0], ids.dtype)
            values = self._peers.all_gather(values)
        found, routes = zip(*(group.lookup(ids, step, training, values=values) for group in self._groups), strict=True)
        pieces: Pieces = {number: piece for own in found for number, piece in own.items()}
        in_order = [pieces[number] for number in sorted(pieces)]
        return assemble([in_order], ids.shape[0], tf.float32, self._fused), list(routes)

    def reduce(self, route: list[Any], gradients: tf.Tensor) -> list[Any]:
        pieces = split(gradients, self.layout, range(len(self.layout.widths)))
        reduced = [(group, group.reduce(own, pieces)) for group, own in zip(self._groups, route, strict=True)]
        return [rows for group, rows in reduced if group.backend]

    def squared_norm(self, row_gradients: list[Any]) -> tf.Tensor:
        """Sums over all ranks, a replica counting once."""
        own = self._zero.read_value()
        for part, rows in zip(self._parts, row_gradients, strict=True):
            if self._plan.is_primary(next(iter(part.layout.tables)), self._peers.rank):
                own += part.squared_norm(rows)
        return self._peers.all_reduce([own])[0]

    def hash_counts(self) -> dict[str, dict[str, int]]:
        """Sums over all ranks, each of which must call it."""
        totals = {name: collections.Counter[str]() for name, table in self.layout.tables.items() if table.hash}
        held = super().hash_counts()
        own = {name: counts for name, counts in held.items() if self._plan.is_primary(name, self._peers.rank)}
        for shared in self._peers.share(own) if totals else ():
            for name, counts in shared.items():
                totals[name].update(counts)
        return {name: dict(counts) for name, counts in totals.items()}
