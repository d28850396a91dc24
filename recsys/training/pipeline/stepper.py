"""A stage's part of a step. Micro-batches all go forward, then all come back, and there is one update.

Every stage reads the whole batch for itself, so that only activations and their gradients travel.
"""

import dataclasses
import itertools

import numpy as np
import tensorflow as tf

from recsys.config.run import Settings
from recsys.config.strategy import Pipeline
from recsys.data.batch import Batch
from recsys.data.schema import Schema
from recsys.distribute.communicator import Communicator
from recsys.distribute.single import SingleCommunicator
from recsys.embedding.joined import JoinedTables
from recsys.embedding.placing import place_tables
from recsys.embedding.planner import plan_tables
from recsys.models.factory import declare_model
from recsys.models.feed import Feed, layout_of
from recsys.runs.state import ModelState
from recsys.tasks.task import Task
from recsys.tracking.phases import Phases
from recsys.training.gradient_stepper import GradientStepper, StepTensors
from recsys.training.objective import Objective
from recsys.training.pipeline.cuts import choose_cuts
from recsys.training.pipeline.overview import describe
from recsys.training.pipeline.stage import Stage
from recsys.training.update import Update


class _Neighbour:
    """The next or the previous stage, in one graph. Both ends keep transfers in the order of tracing, as NCCL needs."""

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


class PipelineStepper(GradientStepper):
    def __init__(self, settings: Settings, schema: Schema, task: Task, peers: Communicator) -> None:
        assert isinstance(settings.strategy, Pipeline)
        self._peers, self._first, self._last = peers, peers.rank == 0, peers.rank == peers.size - 1
        self._micro_batches, alone = settings.strategy.micro_batches, SingleCommunicator()
        cuts, model = (
            choose_cuts(settings, schema, peers.size),
            declare_model(settings.model, schema, settings.seed, settings.tasks),
        )
        self._stage, self._feed = Stage(model, cuts, peers.rank), Feed(model)
        plan, variables = plan_tables(settings, layout_of(model, settings.embedding), 1), self._stage.variables
        tables = place_tables(settings, plan, alone) if self._first else JoinedTables(plan.layout, [])
        self._update = update = Update(settings, variables, tables)
        self._objective = Objective(settings, model, task, alone, update)
        state = ModelState(
            peers, model, plan.held_by_first_of(peers.size), tables, variables, update.state, cuts.starts
        )
        super().__init__(settings, state, update.loss_scale, self._train_graph, self._score_graph)
        self.facts = describe(settings, model, cuts)

    def _train_graph(self, batch: Batch, inputs: StepTensors, phase: Phases) -> tf.Tensor:
        tables, update, statistics = self.state.tables, self._update, self._update.statistics()
        with phase("lookup"):
            batch = self._feed(batch)
            vectors, route = tables.lookup(batch.ids, inputs.step, training=True, values=batch.bag_values)
        with phase("forward and backward"):
            loss, gradients, vector_gradients, done = self._differentiate(vectors, batch, inputs.step)
        with phase("exchange"), tf.control_dependencies(done):
            row_gradients = tables.reduce(route, vector_gradients)
            own = [update.squared_norm(gradients, row_gradients)] if update.needs_norm else []
            outcome, *norms = self._peers.all_reduce([tf.stack([loss, *inputs.requests]), *own])
        with phase("update"):
            update.apply(gradients, row_gradients, next(iter(norms), None), inputs, statistics)
        return outcome

    def _differentiate(
        self, vectors: tf.Tensor, batch: Batch, step: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor, list[tf.Tensor]]:
        """Returns the loss, the gradients of the weights and of the vectors, and the transfers to wait for.

        Each micro-batch waits for the one before. Otherwise TensorFlow would run them all at once, and the next stage
        would get nothing until the end.
        """
        stage, weights, scale = self._stage, self._update.weights, self._objective.scale()
        earlier, later = _Neighbour(self._peers, self._peers.rank - 1), _Neighbour(self._peers, self._peers.rank + 1)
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

        for part in self._parts(batch):
            own = batch.slice(part.start, part.stop)
            x = vectors[part] if self._first else earlier.receive(part.stop - part.start, stage.input_width)
            context = dataclasses.replace(self._objective.context(True, step, own.mask), first_row=part.start)
            with tf.control_dependencies(busy), tf.GradientTape() as tape:
                tape.watch(x := tf.identity(x))
                y = stage(own.dense, x, context)
                y = self._objective.loss(y[:, 0], own, context) if self._last else y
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

    def _score_graph(self, batch: Batch) -> tf.Tensor:
        batch, step = self._feed(batch), tf.constant(1, tf.int64)
        outputs: list[tf.Tensor] = []
        vectors, _ = self.state.tables.lookup(batch.ids, step, training=False, values=batch.bag_values)
        earlier, later = _Neighbour(self._peers, self._peers.rank - 1), _Neighbour(self._peers, self._peers.rank + 1)
        for part in self._parts(batch):
            x = vectors[part] if self._first else earlier.receive(part.stop - part.start, self._stage.input_width)
            with tf.control_dependencies(outputs[-1:]):
                context = self._objective.context(False, step, batch.mask[part])
                outputs.append(self._stage(batch.dense[part], tf.identity(x), context))
            if not self._last:
                later.send(outputs[-1])
        with tf.control_dependencies([*earlier.done, *later.done]):
            logits = tf.concat(outputs, axis=0)[:, 0] if self._last else tf.zeros_like(batch.mask)
            return batch.offset(self._peers.all_reduce([logits])[0])

    def _parts(self, batch: Batch) -> list[slice]:
        ends = np.unique(np.linspace(0, batch.rows, self._micro_batches + 1, dtype=int)).tolist()
        return [slice(*pair) for pair in itertools.pairwise(ends)]
