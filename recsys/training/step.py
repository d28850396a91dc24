"""One step of training, and one of scoring, on one rank."""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.compiled import Compiled
from recsys.config.run import Settings
from recsys.data.batches import Batch
from recsys.data.schema import Schema
from recsys.distribute.communicator import Communicator
from recsys.embedding.backend import Backend
from recsys.embedding.plan import Plan
from recsys.embedding.planner import make_plan
from recsys.embedding.rule import Rule
from recsys.embedding.sharded import ShardedTables
from recsys.embedding.spec import Layout, configure
from recsys.embedding.tables import create_backend
from recsys.models.block import Context
from recsys.models.factory import create_model
from recsys.models.model import Model
from recsys.training.dense_optimizer import DenseOptimizer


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
        self.model = create_model(settings.model, schema, settings.seed)
        self.variables = self.model.variables()
        embedding = settings.embedding
        self.plan = plan_tables(settings, self.model, peers.size)
        create = functools.partial(
            create_backend, embedding.kind, optimizer=settings.embedding_optimizer, seed=settings.seed, l2=embedding.l2
        )
        self.tables: Backend | ShardedTables = (
            create(self.plan.layout) if peers.size == 1 else ShardedTables(self.plan, peers, create)
        )
        self._compress = settings.strategy.kind != "single" and settings.strategy.compress_gradients
        self._stock_ops = embedding.kind == "tf"
        trained = {name: variable for name, variable in self.variables.items() if variable.trainable}
        self._weights = list(trained.values())
        self._optimizer = DenseOptimizer(settings.optimizer, self._weights, self._stock_ops)
        slots = zip(trained, self._optimizer.state, strict=True)
        self.optimizer_state = {f"{name}/{i}": slot for name, own in slots for i, slot in enumerate(own)}
        self._clip_norm = settings.trainer.clip_norm
        self._compiled_train = Compiled(self._train)
        self._compiled_score = Compiled(self._score)

    def train(self, batch: Batch, step: int, rate: float, table_rate: float, wishes: Wishes = _NO_WISHES) -> Outcome:
        """Makes update number `step`."""
        numbers = np.array([step, batch.global_rows, rate, table_rate, *wishes])  # one argument converts faster
        rows = batch.labels, batch.dense, batch.ids, batch.mask, batch.weights, batch.offsets
        with self.peers.waiting():
            loss, *wished = self._compiled_train(numbers, *rows).numpy()
        return Outcome(float(loss), Wishes(*map(bool, wished)))

    def score(self, batch: Batch) -> NDArray[np.float32]:
        """The logits of the real rows of the global batch."""
        with self.peers.waiting():
            logits = self._compiled_score(batch.dense, batch.ids, batch.mask, batch.offsets)
        return np.asarray(logits)[: batch.global_rows]

    def _train(self, numbers: tf.Tensor, *rows: tf.Tensor) -> Any:
        labels, dense, ids, mask, weights, offsets = rows
        step = tf.cast(numbers[0], tf.int64)
        global_rows, rate, table_rate, *wishes = tf.unstack(tf.cast(numbers[1:], tf.float32))
        vectors, route = self.tables.lookup(ids, step, training=True)
        with tf.GradientTape() as tape:
            tape.watch(vectors)
            logits = self._logits(dense, vectors, offsets, self._context(True, step, mask))
            losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)
            loss = tf.reduce_sum((mask if weights is None else weights) * losses) / global_rows
        *gradients, vector_gradients = tape.gradient(loss, [*self._weights, vectors], unconnected_gradients="zero")
        outcome, gradients = self._sum_over_ranks(tf.stack([loss, *wishes]), [*map(tf.convert_to_tensor, gradients)])
        row_gradients = self.tables.reduce(route, vector_gradients)
        scale = self._clipping_scale(gradients, row_gradients)
        self._optimizer.apply(gradients, step, rate, scale)
        self.tables.apply(row_gradients, step, table_rate, scale)
        return outcome

    def _sum_over_ranks(self, outcome: tf.Tensor, gradients: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        if self._compress:
            return self.peers.all_reduce([outcome])[0], self.peers.all_reduce(gradients, compressed=True)
        *gradients, outcome = self.peers.all_reduce([*gradients, outcome])
        return outcome, gradients

    def _score(self, dense: tf.Tensor, ids: tf.Tensor, mask: tf.Tensor, offsets: tf.Tensor | None) -> tf.Tensor:
        step = tf.constant(1, tf.int64)
        vectors, _ = self.tables.lookup(ids, step, training=False)
        return self.peers.all_gather(self._logits(dense, vectors, offsets, self._context(False, step, mask)))

    def _logits(self, dense: tf.Tensor, vectors: tf.Tensor, offsets: tf.Tensor | None, context: Context) -> tf.Tensor:
        logits = self.model(dense, vectors, context=context)
        return logits if offsets is None else logits + offsets

    def _context(self, training: bool, step: tf.Tensor, mask: tf.Tensor) -> Context:
        return Context(training, step, self.peers.rank * mask.shape[0], mask, self.peers.all_reduce, self._stock_ops)

    def _clipping_scale(self, gradients: list[tf.Tensor], row_gradients: Any) -> tf.Tensor | None:
        if self._clip_norm is None:
            return None
        dense = (tf.cast(2 * tf.nn.l2_loss(gradient), tf.float64) for gradient in gradients)
        norm = tf.sqrt(sum(dense, self.tables.squared_norm(row_gradients)))
        return tf.cast(self._clip_norm / tf.maximum(norm, self._clip_norm), tf.float32)
