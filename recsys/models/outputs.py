"""The blocks that follow a model's own: the base rate, and what each task makes of its logit."""

from collections.abc import Mapping

import tensorflow as tf

from recsys.config.tasks import TaskSettings, given_chain
from recsys.models.block import Block, Context, SideLoss


class BaseRate(Block):
    """Adds a constant to each task's logit, which a run sets from its training labels before the first step."""

    NAME = "base_rate"

    def build(self, *widths: int) -> None:
        self.logits = tf.Variable(tf.zeros(widths), trainable=False)

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        shift = self.logits.read_value()
        if losses := context.side_losses:
            losses[:] = (SideLoss(own + shift, None if teacher is None else teacher + shift) for own, teacher in losses)
        return x + shift


class TaskOutputs(Block):
    """A regression's output z becomes mean + deviation·z, by its training labels, and `given` multiplies probabilities.

    The odds against σ(a)·σ(b) are e^−a + e^−b + e^−(a+b), which gives the product's logit without overflow.
    """

    def __init__(self, tasks: Mapping[str, TaskSettings]) -> None:
        self._tasks = tasks
        # By task and transform, so that a warm start cannot take the scale of another.
        self.scale = {
            name: {task.transform: tf.Variable([0.0, 1.0], trainable=False)}
            for name, task in tasks.items()
            if task.kind == "regression"
        }

    @property
    def scales(self) -> dict[str, tf.Variable]:
        return {name: own[self._tasks[name].transform] for name, own in self.scale.items()}

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        if not self.scale and not any(task.given for task in self._tasks.values()):
            return x
        own, logits = dict(zip(self._tasks, tf.unstack(x, axis=1), strict=True)), []
        for name, logit in own.items():
            for earlier in (own[given] for given in given_chain(self._tasks, name)[1:]):
                logit = -tf.reduce_logsumexp(-tf.stack([logit, earlier, logit + earlier]), axis=0)
            if (scale := self.scales.get(name)) is not None:
                mean, deviation = tf.unstack(scale.read_value())
                logit = mean + deviation * logit
            logits.append(logit)
        return tf.stack(logits, axis=1)
