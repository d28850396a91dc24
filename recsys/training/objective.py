"""The dense part of a step: from vectors to the loss and back, in the run's precision, and under XLA if asked."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from recsys.config.run import Settings
from recsys.data.batch import Batch
from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.models.block import Context
from recsys.models.model import Model
from recsys.runtime import kernels
from recsys.tasks.task import Task
from recsys.tracking.phases import Phases
from recsys.training.update import Update

_DTYPES = {"float32": tf.float32, "mixed_float16": tf.float16, "mixed_bfloat16": tf.bfloat16}


class Objective:
    """The model's loss and its gradients on this rank's rows. `peers` are the ranks that share a batch."""

    def __init__(self, settings: Settings, model: Model, task: Task, peers: Communicator, update: Update) -> None:
        self._model, self._task, self._peers, self._update = model, task, peers, update
        self._xla, self._dtype = settings.trainer.xla, _DTYPES[settings.trainer.precision]
        self._stock_ops = not settings.fused_ops or self._xla

    def context(self, training: bool, step: tf.Tensor, mask: tf.Tensor) -> Context:
        """Scoring is always in float32, so that `evaluate`, `predict` and the export give the run's own figures."""
        first_row, dtype = self._peers.rank * mask.shape[0], self._dtype if training else tf.float32
        context = Context(training, step, first_row, mask, self._all_reduce, self._stock_ops, dtype)
        return dataclasses.replace(context, side_losses=[]) if training else context

    def scale(self) -> tf.Tensor | None:
        """Returns the loss scale, which is the gradient that the backward pass starts from, or None for 1."""
        return self._update.loss_scale.value.read_value() if self._update.loss_scale else None

    @staticmethod
    def unscaled(gradients: list[tf.Tensor], scale: tf.Tensor | None) -> list[tf.Tensor]:
        return gradients if scale is None else [gradient / scale for gradient in gradients]

    def logits(self, dense: tf.Tensor, vectors: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
        """Returns the logits for scoring. With `tasks`, each row goes on with the weights that any gates give."""

        def forward(dense: tf.Tensor, vectors: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
            gates: dict[str, tf.Tensor] = {}
            context = dataclasses.replace(self.context(False, tf.constant(1, tf.int64), mask), gates=gates)
            logits = self._model(dense, vectors, context=context)
            return tf.concat([logits, *gates.values()], axis=1) if self._task.shape and gates else logits

        compiled = tf.function(forward, jit_compile=True, autograph=False) if self._xla else forward
        return compiled(dense, vectors, mask)

    def loss(self, logits: tf.Tensor, batch: Batch, context: Context) -> tf.Tensor:
        """Returns these rows' share of the global batch's mean loss. Side losses add only their gradients."""
        loss, outputs = self._mean_loss(logits, batch), self._model.task_outputs

        def finished(own: tf.Tensor) -> tf.Tensor:
            return tf.reshape(outputs(own, context=context) if outputs else own, batch.labels.shape)

        for own, teacher in context.side_losses or ():
            labels = batch.labels if teacher is None else self._task.score_tensor(batch.offset(finished(teacher)))
            side = self._mean_loss(finished(own), batch.replace(labels=tf.stop_gradient(labels)))
            loss += side - tf.stop_gradient(side)
        return loss

    def _mean_loss(self, logits: tf.Tensor, batch: Batch) -> tf.Tensor:
        outputs, weights = self._model.task_outputs, batch.mask if batch.weights is None else batch.weights
        if not self._stock_ops and (name := self._task.gpu_loss()) and (fused := kernels.gpu_op(name)):
            return fused(batch.offset(logits), batch.labels, weights, batch.global_rows).loss
        losses = self._task.losses(batch.labels, batch.offset(logits), outputs and outputs.scales)
        return tf.reduce_sum(weights * losses) / batch.global_rows

    def differentiate(
        self, vectors: tf.Tensor, batch: Batch, step: tf.Tensor, phase: Phases
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """Returns the loss, and the gradients of the weights and lastly of the vectors, in float32 and unscaled."""
        if not self._xla:
            return self._differentiate(vectors, batch, step, phase)

        def unmarked(vectors: tf.Tensor, fields: dict[str, tf.Tensor], step: tf.Tensor) -> object:
            return self._differentiate(vectors, Batch(**fields), step, Phases(None, step))

        with phase("forward and backward"):
            compiled = tf.function(unmarked, jit_compile=True, autograph=False)
            loss, gradients = compiled(vectors, vars(batch) | {"ids": None, "bag_values": None}, step)
        return loss, gradients

    def _differentiate(
        self, vectors: tf.Tensor, batch: Batch, step: tf.Tensor, phase: Phases
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        with phase("forward"), tf.GradientTape() as tape:
            tape.watch(vectors)
            context = self.context(True, step, batch.mask)
            loss = self.loss(self._model(batch.dense, vectors, context=context), batch, context)
        with phase("backward"):
            scale = self.scale()
            found = tape.gradient(loss, [*self._update.weights, vectors], scale, unconnected_gradients="zero")
            return loss, self.unscaled([tf.convert_to_tensor(gradient) for gradient in found], scale)

    def _all_reduce(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        if self._xla and self._peers.size > 1:
            raise RecsysError("trainer.xla cannot compile a block that sums over several workers, as batch norm does")
        return self._peers.all_reduce(tensors)
