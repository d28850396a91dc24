"""One step of training, and one of scoring, on one rank."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.config.strategy import DataParallel
from recsys.data.batches import Batch
from recsys.data.schema import Schema
from recsys.distribute.communicator import Communicator
from recsys.embedding.placing import place_tables
from recsys.embedding.plan import Plan
from recsys.embedding.planner import make_plan
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout, configure
from recsys.models.factory import create_model
from recsys.models.model import Model
from recsys.runtime.compiled import Compiled
from recsys.tracking.phases import Phases
from recsys.tracking.profiler import Profiler
from recsys.training.objective import Objective, Rows, with_offsets
from recsys.training.update import Update


class Wishes(NamedTuple):
    """What depends on a rank's own clock or signals. It travels with the gradients, so all ranks act at one step."""

    late: bool = False
    save: bool = False
    interrupt: bool = False


_NO_WISHES = Wishes()


class Outcome(NamedTuple):
    loss: float  # the mean over the global batch, before the update
    wishes: Wishes  # of any rank


def plan_tables(settings: Settings, model: Model, ranks: int) -> Plan:
    layout = Layout(configure(model.tables, settings.embedding), model.lookups, model.schema.bag_lengths)
    rule = Rule.of(settings.embedding_optimizer)
    return make_plan(layout, rule, settings.strategy, ranks, settings.trainer.global_batch_size)


class Step:
    """Holds everything that is learnt: the model's `variables`, the `tables` and their optimizers."""

    def __init__(self, settings: Settings, schema: Schema, peers: Communicator) -> None:
        self.peers = peers
        self._set_up(settings, schema)
        self.optimizer_state = self._update.state
        self._compiled_train: dict[Profiler | None, Compiled] = {}
        self._compiled_score = Compiled(self._score)

    def _set_up(self, settings: Settings, schema: Schema) -> None:
        peers = self.peers
        self.share_of_batch = peers.rank, peers.size
        self.model = create_model(settings.model, schema, settings.seed)
        self.variables = self.model.variables()
        self.plan = plan_tables(settings, self.model, peers.size)
        self.tables = place_tables(settings, self.plan, peers)
        self._compress = isinstance(settings.strategy, DataParallel) and settings.strategy.compress_gradients
        self._update = Update(settings, self.variables, self.tables)
        self._objective = Objective(settings, self.model, peers, self._update)

    def train(
        self,
        batch: Batch,
        step: int,
        rate: float,
        table_rate: float,
        wishes: Wishes = _NO_WISHES,
        profiler: Profiler | None = None,
    ) -> Outcome:
        """Makes update number `step`. With a profiler it runs a second graph, which marks its phases."""
        numbers = np.array([step, batch.global_rows, rate, table_rate, *wishes])  # one argument converts faster
        rows = batch.labels, batch.dense, batch.ids, batch.mask, batch.weights, batch.offsets
        if profiler not in self._compiled_train:
            self._compiled_train[profiler] = Compiled(lambda *inputs: self._train(*inputs, profiler=profiler))
        with self.peers.waiting():
            loss, *wished = self._compiled_train[profiler](numbers, *rows).numpy()
        if self._update.loss_scale:
            self._update.loss_scale.check(step)
        return Outcome(float(loss), Wishes(*map(bool, wished)))

    def score(self, batch: Batch) -> NDArray[np.float32]:
        """The logits of the real rows of the global batch."""
        with self.peers.waiting():
            logits = self._compiled_score(batch.dense, batch.ids, batch.mask, batch.offsets)
        return np.asarray(logits)[: batch.global_rows]

    def facts(self) -> dict[str, str]:
        """For the start-up lines, where the model's own do not tell all."""
        return {}

    def identity(self) -> dict[str, bytes]:
        """What must be the same on every rank at the start."""
        model = self.model
        parts = {"the tables": repr((model.tables, model.lookups)).encode(), "the blocks": repr(model.inputs).encode()}
        return parts | {f"the first {name}": variable.numpy().tobytes() for name, variable in self.variables.items()}

    def dense_names(self, state: bool) -> set[str]:
        """Of the whole model's variables, or of their optimizer's state. Every rank calls it."""
        return set(self.optimizer_state if state else self.variables)

    def dense_arrays(self, state: bool) -> Iterator[tuple[str, NDArray[Any]]]:
        """Their values, by name. Every rank goes through it, and the chief gets them."""
        own = self.optimizer_state if state else self.variables
        return ((name, own[name].numpy()) for name in sorted(own) if self.peers.rank == 0)

    def gauges(self) -> dict[str, float]:
        """For the training curves."""
        return self._update.loss_scale.gauges() if self._update.loss_scale else {}

    def _train(self, numbers: tf.Tensor, *columns: tf.Tensor, profiler: Profiler | None = None) -> tf.Tensor:
        rows, step, update = Rows(*columns), tf.cast(numbers[0], tf.int64), self._update
        global_rows, rate, table_rate, *wishes = tf.unstack(tf.cast(numbers[1:], tf.float32))
        phase, statistics = Phases(profiler, rate), update.statistics()
        with phase("lookup"):
            vectors, route = self.tables.lookup(rows.ids, step, training=True)
        loss, (*gradients, vector_gradients) = self._objective.differentiate(vectors, rows, global_rows, step, phase)
        with phase("exchange"):
            outcome, gradients = self._sum_over_ranks(tf.stack([loss, *wishes]), gradients)
            row_gradients = self.tables.reduce(route, vector_gradients)
        with phase("update"):
            squared_norm = update.squared_norm(gradients, row_gradients) if update.needs_norm else None
            update.apply(gradients, row_gradients, squared_norm, step, (rate, table_rate), statistics)
        return outcome

    def _sum_over_ranks(self, outcome: tf.Tensor, gradients: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        if self._compress:
            return self.peers.all_reduce([outcome])[0], self.peers.all_reduce(gradients, compressed=True)
        *gradients, outcome = self.peers.all_reduce([*gradients, outcome])
        return outcome, gradients

    def _score(self, dense: tf.Tensor, ids: tf.Tensor, mask: tf.Tensor, offsets: tf.Tensor | None) -> tf.Tensor:
        vectors, _ = self.tables.lookup(ids, tf.constant(1, tf.int64), training=False)
        return self.peers.all_gather(with_offsets(self._objective.logits(dense, vectors, mask), offsets))
