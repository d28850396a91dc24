"""Tables that every rank holds whole. All replicas get the same row gradients, and so keep the same bits."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from recsys.distribute.communicator import Communicator
from recsys.embedding.backend import Backend
from recsys.embedding.group import CreateBackend, Pieces, TableGroup, id_pieces, split
from recsys.embedding.id_check import check_ids
from recsys.embedding.on_gpu import GpuBackend
from recsys.embedding.spec import Layout, Lookup
from recsys.runtime.copying import assemble


class GatheredReplicas(TableGroup):
    """Each rank trains on the ids and gradients of the global batch. It suits any table, hash tables included.

    Frozen tables form a group of their own, which sends nothing.
    """

    backend: Backend

    def __init__(
        self, layout: Layout, tables: list[str], peers: Communicator, create: CreateBackend, fused: bool
    ) -> None:
        self._layout, self._tables, self._lookups = layout, tables, layout.lookups_of(tables)
        self._peers, self._fused = peers, fused
        self._trained = any(layout.tables[name].trainable for name in tables)
        self.backend = create(layout.only(tables))

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[Pieces, Any]:
        ids = assemble([id_pieces(ids, self._layout, self._tables)], ids.shape[0], ids.dtype, self._fused)
        gather = training and self._trained
        vectors, route = self.backend.lookup(
            self._peers.all_gather(ids) if gather else ids, step, training, values=values
        )
        return split(vectors, self._layout, self._lookups, gather * self._peers.rank * ids.shape[0]), route

    def reduce(self, route: Any, gradients: Pieces) -> Any:
        own = _joined(gradients, self._lookups, self._fused)
        return self.backend.reduce(route, self._peers.all_gather(own) if self._trained else own)


class SummedReplicas(TableGroup):
    """Small static tables, whose whole gradients are all-reduced. The traffic does not grow with the batch.

    To the backend each table is one unpooled bag of all its keys, so its vectors are the tables laid end to end. For
    the update, keys that no rank touched become padding, and lazy optimizers leave their rows alone.
    """

    backend: Backend

    def __init__(self, layout: Layout, tables: list[str], peers: Communicator, create: CreateBackend) -> None:
        self._layout, self._own, self._peers = layout, layout.only(tables), peers
        specs = sorted(self._own.tables.values(), key=lambda table: table.width)
        by_width = itertools.groupby(specs, key=lambda table: table.width)
        self._stacks = [_StackedTables(layout, [table.name for table in same]) for _, same in by_width]
        sizes = {table.name: table.rows or 0 for table in specs}
        self._keys = np.concatenate([np.arange(size) for size in sizes.values()])[None]
        self.backend = create(Layout(specs, [Lookup(name, name, "none") for name in sizes], sizes))

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[Pieces, Any]:
        check = check_ids(self._own, tf.gather(ids, self._layout.columns_of(self._own.bag_lengths), axis=1))
        with tf.control_dependencies([check]):
            ids = tf.identity(tf.cast(ids, tf.int32))
        everything, _ = self.backend.lookup(tf.constant(self._keys), step, training=False)
        parts = tf.split(everything[0], [stack.rows * stack.width for stack in self._stacks])
        found = [stack.lookup(weights, ids) for stack, weights in zip(self._stacks, parts, strict=True)]
        return {n: piece for pieces, _ in found for n, piece in pieces.items()}, (step, [route for _, route in found])

    def reduce(self, route: Any, gradients: Pieces) -> Any:
        step, routes = route
        local = [stack.reduce(own, gradients) for stack, own in zip(self._stacks, routes, strict=True)]
        sums, counts = self._peers.all_reduce([tf.concat(parts, axis=0)[None] for parts in zip(*local, strict=True)])
        _, touched = self.backend.lookup(tf.where(counts > 0, self._keys, -1), step, training=True)
        return self.backend.reduce(touched, sums)


class GpuSummedReplicas(TableGroup):
    """The same in our GPU kernels. The stock ops of `_StackedTables` would wait for the host."""

    backend: GpuBackend

    def __init__(self, layout: Layout, tables: list[str], peers: Communicator, create: CreateBackend) -> None:
        self._layout, self._tables, self._lookups, self._peers = layout, tables, layout.lookups_of(tables), peers
        backend = create(layout.only(tables))
        assert isinstance(backend, GpuBackend)
        self.backend = backend

    def lookup(
        self, ids: tf.Tensor, step: tf.Tensor, training: bool, *, values: tf.Tensor | None = None
    ) -> tuple[Pieces, Any]:
        ids = assemble([id_pieces(ids, self._layout, self._tables)], ids.shape[0], ids.dtype, fused=True)
        vectors, route = self.backend.lookup(ids, step, training)
        return split(vectors, self._layout, self._lookups), route

    def reduce(self, route: Any, gradients: Pieces) -> Any:
        own = self.backend.reduce(route, _joined(gradients, self._lookups, fused=True))
        return self.backend.from_totals(self._peers.all_reduce([self.backend.totals(own)])[0])


def _joined(gradients: Pieces, lookups: list[int], fused: bool) -> tf.Tensor:
    return assemble([[gradients[number] for number in lookups]], gradients[0].matrix.shape[0], tf.float32, fused)


class _StackedTables:
    """Tables of one width as one matrix, below a row of zeros for padding."""

    def __init__(self, layout: Layout, tables: list[str]) -> None:
        self._layout, self._lookups = layout, layout.lookups_of(tables)
        sizes = [layout.tables[name].rows or 0 for name in tables]
        self.rows, self.width = sum(sizes), layout.tables[tables[0]].width
        first_rows = dict(zip(tables, itertools.accumulate(sizes, initial=1), strict=False))
        lookups = [layout.lookups[number] for number in self._lookups]
        self._columns = layout.columns_of(one.feature for one in lookups)
        lengths = [layout.bag_lengths[one.feature] for one in lookups]
        self._first_rows = np.repeat(np.array([first_rows[one.table] for one in lookups], np.int32), lengths)
        self._bag_of, averaged = layout.bags_of(lookups)
        self._averaged = averaged[np.unique(self._bag_of, return_index=True)[1]]  # by bag

    def lookup(self, weights: tf.Tensor, ids: tf.Tensor) -> tuple[Pieces, Any]:
        ids, count = tf.gather(ids, self._columns, axis=1), ids.shape[0]
        rows = tf.reshape(tf.where(ids < 0, 0, ids + self._first_rows), [-1])
        bags = tf.reshape(tf.range(count)[:, None] * len(self._averaged) + self._bag_of, [-1])
        vectors = tf.sparse.segment_sum(tf.pad(tf.reshape(weights, [-1, self.width]), [[1, 0], [0, 0]]), rows, bags)
        factors = None
        if self._averaged.any():
            lengths = tf.math.segment_sum(tf.cast(rows > 0, tf.float32), bags)
            factors = 1 / tf.where(tf.tile(self._averaged, [count]), tf.maximum(lengths, 1), 1)[:, None]
            vectors *= factors
        vectors = tf.reshape(vectors, [count, len(self._averaged) * self.width])
        return split(vectors, self._layout, self._lookups), (rows, bags, factors)

    def reduce(self, route: Any, gradients: Pieces) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's gradient, flattened, and how often it was read."""
        rows, bags, factors = route
        by_bag = tf.reshape(_joined(gradients, self._lookups, fused=False), [-1, self.width])
        by_bag = by_bag if factors is None else by_bag * factors
        sums = tf.raw_ops.SparseSegmentSumGrad(grad=by_bag, indices=rows, segment_ids=bags, output_dim0=self.rows + 1)
        counts = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.float32), rows, self.rows + 1)
        return tf.reshape(sums[1:], [self.rows * self.width]), counts[1:]
