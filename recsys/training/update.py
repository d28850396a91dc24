"""From gradients to new weights: clipping, the check for an overflow, and both optimizers."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from recsys.config.run import Settings
from recsys.embedding.backend import Tables
from recsys.training.dense_optimizer import DenseOptimizer
from recsys.training.gradient_stepper import StepTensors
from recsys.training.loss_scale import LossScale


class Update:
    """Updates the `weights` among these variables, and the tables. Its `state` is checkpointed."""

    def __init__(self, settings: Settings, variables: Mapping[str, tf.Variable], tables: Tables):
        trained = {name: variable for name, variable in variables.items() if variable.trainable}
        self.weights, self._tables = list(trained.values()), tables
        self._statistics = [variable for variable in variables.values() if not variable.trainable]
        self._optimizer = DenseOptimizer(settings.optimizer, self.weights, not settings.fused_ops)
        slots = zip(trained, self._optimizer.state, strict=True)
        self.state = {f"{name}/{i}": slot for name, own in slots for i, slot in enumerate(own)}
        trainer = settings.trainer
        self._clip_norm = trainer.clip_norm
        self.loss_scale = LossScale(trainer.loss_scale) if trainer.precision == "mixed_float16" else None
        if self.loss_scale:
            self.state |= self.loss_scale.state

    @property
    def needs_norm(self) -> bool:
        return bool(self._clip_norm or self.loss_scale)

    def squared_norm(self, gradients: list[tf.Tensor], row_gradients: Any) -> tf.Tensor:
        dense = (tf.cast(2 * tf.nn.l2_loss(gradient), tf.float64) for gradient in gradients)
        return sum(dense, self._tables.squared_norm(row_gradients))

    def statistics(self) -> list[tf.Tensor]:
        """Returns batch norm's running means, which `apply` puts back if it skips the step after an overflow."""
        return [variable.read_value() for variable in self._statistics] if self.loss_scale else []

    def apply_to_tables(self, row_gradients: Any, inputs: StepTensors) -> None:
        """Where no norm is needed, this and `apply_to_weights` do what `apply` does."""
        self._tables.apply(row_gradients, inputs.step, inputs.table_rate, None)

    def apply_to_weights(self, gradients: list[tf.Tensor], inputs: StepTensors) -> None:
        self._optimizer.apply(gradients, inputs.step, inputs.rate, None)

    def apply(
        self,
        gradients: list[tf.Tensor],
        row_gradients: Any,
        squared_norm: tf.Tensor | None,
        inputs: StepTensors,
        statistics: list[tf.Tensor],
    ) -> None:
        """Makes one update. `squared_norm` covers all ranks, so they all clip alike and all skip the same steps."""
        scale = None
        if self._clip_norm:
            scale = tf.cast(self._clip_norm / tf.maximum(tf.sqrt(squared_norm), self._clip_norm), tf.float32)
        number = inputs.step - self.loss_scale.skipped if self.loss_scale else inputs.step  # Adam counts updates

        def update() -> None:
            self._optimizer.apply(gradients, number, inputs.rate, scale)
            self._tables.apply(row_gradients, number, inputs.table_rate, scale)

        def skip() -> None:
            for variable, before in zip(self._statistics, statistics, strict=True):
                variable.assign(before)

        if not self.loss_scale:
            update()
            return
        finite = tf.math.is_finite(squared_norm)
        tf.cond(finite, update, skip)
        self.loss_scale.observe(finite)
