"""The dense part of a step: from vectors to the loss and back, in the run's precision, and under XLA if asked."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from recsys.config.run import Settings
from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.models.block import Context
from recsys.models.model import Model
from recsys.tracking.phases import Phases
from recsys.training.update import Update

_DTYPES = {"float32": tf.float32, "mixed_float16": tf.float16, "mixed_bfloat16": tf.bfloat16}


class Rows(NamedTuple):
    """A rank's slice of a batch, in a graph."""

    labels: tf.Tensor
    dense: tf.Tensor
    ids: tf.Tensor
    mask: tf.Tensor
    weights: tf.Tensor | None
    offsets: tf.Tensor | None


def with_offsets(logits: tf.Tensor, offsets: tf.Tensor | None) -> tf.Tensor:
    return logits if offsets is None else logits + offsets


def log_loss(logits: tf.Tensor, rows: Rows, global_rows: tf.Tensor) -> tf.Tensor:
    """These rows' share of the global batch's mean."""
    losses = tf.nn.sigmoid_cross_entropy_with_logits(rows.labels, with_offsets(logits, rows.offsets))
    return tf.reduce_sum((rows.mask if rows.weights is None else rows.weights) * losses) / global_rows


class Objective:
    """`peers` are the ranks that share a batch."""

    def __init__(self, settings: Settings, model: Model, peers: Communicator, update: Update) -> None:
        self._model, self._peers, self._update = model, peers, update
        self._xla, self._dtype = settings.trainer.xla, _DTYPES[settings.trainer.precision]
        self._stock_ops = settings.embedding.kind == "tf" or self._xla

    def context(self, training: bool, step: tf.Tensor, mask: tf.Tensor) -> Context:
        """Scoring is always in float32, so that `evaluate`, `predict` and the export give the run's own figures."""
        first_row, dtype = self._peers.rank * mask.shape[0], self._dtype if training else tf.float32
        return Context(training, step, first_row, mask, self._all_reduce, self._stock_ops, dtype)

    def scale(self) -> tf.Tensor | None:
        """The gradient of the loss to start from, if that is not 1."""
        return self._update.loss_scale.value.read_value() if self._update.loss_scale else None

    @staticmethod
    def unscaled(gradients: list[tf.Tensor], scale: tf.Tensor | None) -> list[tf.Tensor]:
        return gradients if scale is None else [gradient / scale for gradient in gradients]

    def logits(self, dense: tf.Tensor, vectors: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        def forward(dense: tf.Tensor, vectors: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
            return self._model(dense, vectors, context=self.context(False, tf.constant(1, tf.int64), mask))

        compiled = tf.function(forward, jit_compile=True, autograph=False) if self._xla else forward
        return compiled(dense, vectors, mask)

    def differentiate(
        self, vectors: tf.Tensor, rows: Rows, global_rows: tf.Tensor, step: tf.Tensor, phase: Phases
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The loss, and the gradients of the weights and lastly of the vectors. All are float32, and unscaled."""
        if not self._xla:
            return self._differentiate(vectors, rows, global_rows, step, phase)
        unmarked = functools.partial(self._differentiate, phase=Phases(None, global_rows))
        with phase("forward and backward"):
            compiled = tf.function(unmarked, jit_compile=True, autograph=False)
            loss, gradients = compiled(vectors, rows._replace(ids=None), global_rows, step)
        return loss, gradients

    def _differentiate(
        self, vectors: tf.Tensor, rows: Rows, global_rows: tf.Tensor, step: tf.Tensor, phase: Phases
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with phase("forward"), tf.GradientTape() as tape:
            tape.watch(vectors)
            logits = self._model(rows.dense, vectors, context=self.context(True, step, rows.mask))
            loss = log_loss(logits, rows, global_rows)
        with phase("backward"):
            scale = self.scale()
            found = tape.gradient(loss, [*self._update.weights, vectors], scale, unconnected_gradients="zero")
            return loss, self.unscaled([tf.convert_to_tensor(gradient) for gradient in found], scale)

    def _all_reduce(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        if self._xla and self._peers.size > 1:
            raise RecsysError("trainer.xla cannot compile a block that sums over several workers, as batch norm does")
        return self._peers.all_reduce(tensors)
