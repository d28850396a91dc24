"""A stage's part of a step. Micro-batches all go forward, then all come back, and there is one update.

Every stage reads the whole batch for itself, so that only activations and their gradients travel.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.config.strategy import Pipeline
from recsys.data.schema import Schema
from recsys.distribute.communicator import Communicator
from recsys.distribute.single import SingleCommunicator
from recsys.embedding.absent import AbsentTables
from recsys.embedding.placing import place_tables
from recsys.models.factory import declare_model
from recsys.tracking.phases import Phases
from recsys.tracking.profiler import Profiler
from recsys.training.objective import Objective, Rows, log_loss, with_offsets
from recsys.training.pipeline.cuts import choose_cuts
from recsys.training.pipeline.overview import describe
from recsys.training.pipeline.stage import Stage
from recsys.training.step import Step, plan_tables
from recsys.training.update import Update


class _Link:
    """To a neighbour, in one graph. Both ends keep their transfers in the order of tracing, as NCCL needs."""

    def __init__(self, peers: Communicator, other: int) -> None:
        self._peers, self._other = peers, other
        self.done: list[tf.Tensor] = []

    def send(self, tensor: tf.Tensor) -> None:
        with tf.control_dependencies(self.done):
            self.done = [self._peers.send(tensor, self._other)]

    def receive(self, rows: int, width: int) -> tf.Tensor:
        with tf.control_dependencies(self.done):
            self.done = [self._peers.receive([rows, width], self._other)]
        return self.done[0]


class PipelineStep(Step):
    def _set_up(self, settings: Settings, schema: Schema) -> None:
        assert isinstance(settings.strategy, Pipeline)
        peers, alone = self.peers, SingleCommunicator()
        self._first, self._last = peers.rank == 0, peers.rank == peers.size - 1
        self._micro_batches, self.share_of_batch = settings.strategy.micro_batches, (0, 1)
        self._cuts = choose_cuts(settings, schema, peers.size)
        self.model = declare_model(settings.model, schema, settings.seed)
        self._stage = Stage(self.model, self._cuts, peers.rank)
        self.variables = self._stage.variables
        plan = plan_tables(settings, self.model, 1)
        self.plan = plan.held_by_first_of(peers.size)
        self.tables = place_tables(settings, plan, alone) if self._first else AbsentTables(plan.layout)
        self._update = Update(settings, self.variables, self.tables)
        self._objective = Objective(settings, self.model, alone, self._update)
        self._facts = describe(settings, self.model, self._cuts)

    def facts(self) -> dict[str, str]:
        return self._facts

    def identity(self) -> dict[str, bytes]:
        return {"the tables": repr(self.plan.layout.tables).encode(), "the layers": repr(self._cuts.starts).encode()}

    def dense_names(self, state: bool) -> set[str]:
        return set(self._holders(state))

    def dense_arrays(self, state: bool) -> Iterator[tuple[str, NDArray[Any]]]:
        own = self.optimizer_state if state else self.variables
        for name, (stage, shape, dtype) in sorted(self._holders(state).items()):
            if self._first:
                yield name, self.peers.fetch(shape, dtype, stage) if stage else own[name].numpy()
            elif stage == self.peers.rank:
                self.peers.deliver(own[name].numpy(), 0)

    def _holders(self, state: bool) -> dict[str, tuple[int, list[int], str]]:
        """Of each variable: the first stage that has it, its shape and its type."""
        own = self.optimizer_state if state else self.variables
        held = self.peers.share({name: [one.shape.as_list(), one.dtype.name] for name, one in own.items()})
        return {
            name: (stage, *form) for stage, forms in reversed(list(enumerate(held))) for name, form in forms.items()
        }

    def _train(self, numbers: tf.Tensor, *columns: tf.Tensor, profiler: Profiler | None = None) -> tf.Tensor:
        rows, step, update = Rows(*columns), tf.cast(numbers[0], tf.int64), self._update
        global_rows, rate, table_rate, *wishes = tf.unstack(tf.cast(numbers[1:], tf.float32))
        phase, statistics = Phases(profiler, rate), update.statistics()
        with phase("lookup"):
            vectors, route = self.tables.lookup(rows.ids, step, training=True)
        with phase("forward and backward"):
            loss, gradients, vector_gradients, done = self._differentiate(vectors, rows, global_rows, step)
        with phase("exchange"), tf.control_dependencies(done):
            row_gradients = self.tables.reduce(route, vector_gradients)
            own = [update.squared_norm(gradients, row_gradients)] if update.needs_norm else []
            outcome, *norms = self.peers.all_reduce([tf.stack([loss, *wishes]), *own])
        with phase("update"):
            update.apply(gradients, row_gradients, next(iter(norms), None), step, (rate, table_rate), statistics)
        return outcome

    def _differentiate(
        self, vectors: tf.Tensor, rows: Rows, global_rows: tf.Tensor, step: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor, list[tf.Tensor]]:
        """The loss, both kinds of gradient, and what to wait for. Left free, TensorFlow would take all micro-batches
        abreast, and the next stage would get nothing until the end; so each waits for the one before."""
        stage, weights, scale = self._stage, self._update.weights, self._objective.scale()
        earlier, later = _Link(self.peers, self.peers.rank - 1), _Link(self.peers, self.peers.rank + 1)
        loss, pending, back = tf.zeros([]), [], []
        busy: list[tf.Tensor] = []
        sums: list[tf.Tensor] = []

        def backward(tape: tf.GradientTape, x: tf.Tensor, y: tf.Tensor, upstream: tf.Tensor | None) -> list[tf.Tensor]:
            *found, of_x = map(
                tf.convert_to_tensor, tape.gradient(y, [*weights, x], upstream, unconnected_gradients="zero")
            )
            sums[:] = map(tf.add, sums, found) if sums else found
            back.append(of_x)
            return [*sums, of_x]

        for part in self._parts(rows.mask):
            own = Rows(*(None if column is None else column[part] for column in rows))
            x = vectors[part] if self._first else earlier.receive(part.stop - part.start, stage.input_width)
            context = dataclasses.replace(self._objective.context(True, step, own.mask), first_row=part.start)
            with tf.control_dependencies(busy), tf.GradientTape() as tape:
                tape.watch(x := tf.identity(x))
                y = stage(own.dense, x, context)
                y = log_loss(y[:, 0], own, global_rows) if self._last else y
            if self._last:
                loss, busy = loss + y, backward(tape, x, y, scale)
            else:
                later.send(y)
                busy = [y]
                pending.append((tape, x, y))
        for tape, x, y in pending:
            upstream = later.receive(*y.shape)
            with tf.control_dependencies(busy):
                busy = backward(tape, x, y, tf.identity(upstream))
        for gradient in () if self._first else back:
            earlier.send(gradient)
        *gradients, of_vectors = self._objective.unscaled([*sums, tf.concat(back, axis=0)], scale)
        return loss, gradients, of_vectors, [*earlier.done, *later.done]

    def _score(self, dense: tf.Tensor, ids: tf.Tensor, mask: tf.Tensor, offsets: tf.Tensor | None) -> tf.Tensor:
        step = tf.constant(1, tf.int64)
        outputs: list[tf.Tensor] = []
        vectors, _ = self.tables.lookup(ids, step, training=False)
        earlier, later = _Link(self.peers, self.peers.rank - 1), _Link(self.peers, self.peers.rank + 1)
        for part in self._parts(mask):
            x = vectors[part] if self._first else earlier.receive(part.stop - part.start, self._stage.input_width)
            with tf.control_dependencies(outputs[-1:]):
                outputs.append(
                    self._stage(dense[part], tf.identity(x), self._objective.context(False, step, mask[part]))
                )
            if not self._last:
                later.send(outputs[-1])
        with tf.control_dependencies([*earlier.done, *later.done]):
            logits = tf.concat(outputs, axis=0)[:, 0] if self._last else tf.zeros_like(mask)
            return with_offsets(self.peers.all_reduce([logits])[0], offsets)

    def _parts(self, mask: tf.Tensor) -> list[slice]:
        ends = np.unique(np.linspace(0, mask.shape[0], self._micro_batches + 1, dtype=int)).tolist()
        return [slice(*pair) for pair in itertools.pairwise(ends)]
