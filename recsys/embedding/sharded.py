"""A model's tables spread over the ranks, behind the calls of a backend and on top of either one."""

import collections
import socket
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.distribute.communicator import Communicator
from recsys.embedding.backend import Backend, TableRows, require_gpu_memory, require_memory
from recsys.embedding.exchange import Exchange
from recsys.embedding.group import CreateBackend, Group, Pieces
from recsys.embedding.plan import Plan
from recsys.embedding.replicas import GatheredReplicas, GpuSummedReplicas, SummedReplicas
from recsys.runtime import placement
from recsys.runtime.memory import available_memory_bytes


class ShardedTables:
    """Ids, vectors and gradients are this rank's slice of the batch. `read` and `write` reach the rows it holds.

    `fused` says that `create` makes tables of `embedding=sok`, which matters only on a GPU.
    """

    def __init__(self, plan: Plan, peers: Communicator, create: CreateBackend, fused: bool = False) -> None:
        self._gpu = placement.current().gpu
        if self._gpu:
            for rank, available in enumerate(peers.share(self._gpu.memory_bytes)):
                require_gpu_memory(plan.rank_bytes(rank), available, f"the GPU of rank {rank}")
        else:
            _require_memory_on_each_host(plan, peers)
        self.layout, self._plan, self._peers = plan.layout, plan, peers
        # Not a constant: on a rank with nothing to add, an optimiser would run Horovod's all-reduce ahead of time.
        self._zero = tf.Variable(0, dtype=tf.float64, trainable=False)
        self._groups: list[Group] = []
        if plan.row_wise or plan.owners:
            self._groups.append(Exchange(plan, peers, create))
        if plan.summed:
            summed = GpuSummedReplicas if self._gpu and fused else SummedReplicas
            self._groups.append(summed(plan.layout, plan.summed, peers, create))
        frozen = [name for name in plan.replicated if not plan.layout.tables[name].trainable]
        self._groups += [GatheredReplicas(plan.layout, own, peers, create) for own in (plan.gathered, frozen) if own]
        self._backends = [group.backend for group in self._groups if group.backend]
        self._holders = {name: backend for backend in self._backends for name in backend.layout.tables}

    def lookup(self, ids: tf.Tensor, step: tf.Tensor, training: bool) -> tuple[tf.Tensor, list[Any]]:
        if self._gpu:  # most ops on int32 would take the ids back to the host
            ids = tf.cast(ids, tf.int64)
        pieces: Pieces = {}
        routes = []
        for group in self._groups:
            found, route = group.lookup(ids, step, training)
            pieces |= found
            routes.append(route)
        return tf.concat([pieces[number] for number in sorted(pieces)], axis=1), routes

    def reduce(self, routes: list[Any], gradients: tf.Tensor) -> list[tuple[Group, Backend, Any]]:
        pieces = dict(enumerate(tf.split(gradients, self.layout.widths, axis=1)))
        reduced = [(group, group.reduce(route, pieces)) for group, route in zip(self._groups, routes, strict=True)]
        return [(group, group.backend, rows) for group, rows in reduced if group.backend]

    def squared_norm(self, row_gradients: list[tuple[Group, Backend, Any]]) -> tf.Tensor:
        """Over all ranks, a replica counting once."""
        own = self._zero.read_value()
        for group, backend, rows in row_gradients:
            if isinstance(group, Exchange) or self._peers.rank == 0:
                own += backend.squared_norm(rows)
        return self._peers.all_reduce([own])[0]

    def apply(
        self, row_gradients: list[tuple[Group, Backend, Any]], step: tf.Tensor, rate: tf.Tensor, scale: tf.Tensor | None
    ) -> None:
        for _, backend, rows in row_gradients:
            backend.apply(rows, step, rate, scale)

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
        for backend in self._backends:
            backend.forget_keys()

    def hash_counts(self) -> dict[str, dict[str, int]]:
        """Over all ranks, each of which must call it."""
        totals = {name: collections.Counter[str]() for name, table in self.layout.tables.items() if table.hash}
        held = {name: counts for backend in self._backends for name, counts in backend.hash_counts().items()}
        own = {name: counts for name, counts in held.items() if self._plan.speaks_for(name, self._peers.rank)}
        for shared in self._peers.share(own) if totals else ():
            for name, counts in shared.items():
                totals[name].update(counts)
        return {name: dict(counts) for name, counts in totals.items()}


def _require_memory_on_each_host(plan: Plan, peers: Communicator) -> None:
    hosts = peers.share([socket.gethostname(), available_memory_bytes()])
    for host, available in dict(hosts).items():
        needed = sum(plan.rank_bytes(rank, static_only=True) for rank, (own, _) in enumerate(hosts) if own == host)
        require_memory(needed, available, f" on {host}")
