"""`trainer=minibatch`: each rank takes its share of a batch through the whole model."""

import functools
from collections.abc import Callable

import tensorflow as tf

from recsys.config.run import Settings
from recsys.config.strategy import DataParallel
from recsys.data.batch import Batch
from recsys.data.schema import Schema
from recsys.distribute.communicator import Communicator
from recsys.embedding.placing import all_in_gpu_kernels, place_tables
from recsys.embedding.planner import plan_tables
from recsys.models.factory import create_model
from recsys.models.feed import Feed, layout_of
from recsys.runs.state import ModelState
from recsys.runtime import placement
from recsys.runtime.copying import flatten
from recsys.runtime.staging import Staging
from recsys.tasks.task import Task
from recsys.tracking.phases import Phases
from recsys.training.gradient_stepper import GradientStepper, StepTensors
from recsys.training.objective import Objective
from recsys.training.update import Update


class MinibatchStepper(GradientStepper):
    def __init__(self, settings: Settings, schema: Schema, task: Task, peers: Communicator) -> None:
        model = create_model(settings.model, schema, settings.seed, settings.tasks)
        gpu, variables = placement.current().gpu, model.variables()
        gpu_bytes = min(peers.share(gpu.memory_bytes)) if gpu else None
        layout = layout_of(model, settings.embedding)
        plan = plan_tables(settings, layout, peers.size, gpu_bytes, divide_one=settings.rehearsal is True)
        tables = place_tables(settings, plan, peers)
        self._feed = Feed(model)
        self._compress = isinstance(settings.strategy, DataParallel) and settings.strategy.compress_gradients
        self._update = Update(settings, variables, tables)
        self._objective = Objective(settings, model, task, peers, self._update)
        state = ModelState(peers, model, plan, tables, variables, self._update.state)
        self._fused = settings.fused_ops or settings.embedding.kind == "sok"
        staging = Staging() if all_in_gpu_kernels(settings.embedding, plan.layout) else None
        super().__init__(settings, state, self._update.loss_scale, self._train_graph, self._score_graph, staging)

    def _train_graph(self, batch: Batch, inputs: StepTensors, phase: Phases) -> tf.Tensor:
        tables, update, statistics = self.state.tables, self._update, self._update.statistics()
        with phase("lookup"):
            batch = self._feed(batch)
            vectors, route = tables.lookup(batch.ids, inputs.step, training=True, values=batch.bag_values)
        loss, (*gradients, vector_gradients) = self._objective.differentiate(vectors, batch, inputs.step, phase)
        outcome = flatten([loss, *inputs.requests], self._fused)
        if update.needs_norm or phase.marks:  # the tables' update has to wait, or is timed apart
            with phase("exchange"):
                row_gradients = tables.reduce(route, vector_gradients)
                outcome, gradients = self._sum_over_ranks(outcome, gradients, lambda: None)
            with phase("update"):
                squared_norm = update.squared_norm(gradients, row_gradients) if update.needs_norm else None
                update.apply(gradients, row_gradients, squared_norm, inputs, statistics)
            return outcome
        update_tables = functools.partial(update.apply_to_tables, tables.reduce(route, vector_gradients), inputs)
        outcome, gradients = self._sum_over_ranks(outcome, gradients, update_tables)
        update.apply_to_weights(gradients, inputs)
        return outcome

    def _sum_over_ranks(
        self, outcome: tf.Tensor, gradients: list[tf.Tensor], meanwhile: Callable[[], None]
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        peers = self.state.peers
        if self._compress:
            return peers.all_reduce([outcome])[0], peers.all_reduce_during(meanwhile, gradients, True, self._fused)
        *gradients, outcome = peers.all_reduce_during(meanwhile, [*gradients, outcome], False, self._fused)
        return outcome, gradients

    def _score_graph(self, batch: Batch) -> tf.Tensor:
        batch, step = self._feed(batch), tf.constant(1, tf.int64)
        vectors, _ = self.state.tables.lookup(batch.ids, step, training=False, values=batch.bag_values)
        logits = self._objective.logits(batch.dense, vectors, batch.mask)
        if batch.offsets is not None and logits.shape[1:].num_elements() > 1:  # one task, and its gate
            return self.state.peers.all_gather(tf.concat([batch.offset(logits[:, :1]), logits[:, 1:]], axis=1))
        return self.state.peers.all_gather(batch.offset(logits))
