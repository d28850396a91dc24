"""What the minibatch and pipeline steppers share: one call of a compiled graph for each batch."""

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.data.batch import Batch
from recsys.data.batches import Batches
from recsys.runs.state import ModelState
from recsys.runtime.compiled import Compiled
from recsys.tracking.phases import Phases
from recsys.tracking.profiler import Profiler
from recsys.training.loss_scale import LossScale
from recsys.training.stepper import StepInputs, StepResult, StopRequests


class StepTensors(NamedTuple):
    """StepInputs inside a graph."""

    step: tf.Tensor
    rate: tf.Tensor
    table_rate: tf.Tensor
    requests: list[tf.Tensor]


class GradientStepper:
    """`train_graph` updates the weights and returns [loss, *requests], summed over the ranks."""

    ending: str | None = None

    def __init__(
        self,
        settings: Settings,
        state: ModelState,
        loss_scale: LossScale | None,
        train_graph: Callable[[Batch, StepTensors, Phases], tf.Tensor],
        score_graph: Callable[[Batch], tf.Tensor],
    ) -> None:
        self.state, self._loss_scale, self.log_every_steps = state, loss_scale, settings.tracking.log_every_steps
        self.facts: dict[str, str] = {}

        def trace(profiler: Profiler | None, numbers: tf.Tensor, **arrays: tf.Tensor) -> tf.Tensor:
            global_rows, rate, table_rate, *requests = tf.unstack(tf.cast(numbers[1:], tf.float32))
            inputs = StepTensors(tf.cast(numbers[0], tf.int64), rate, table_rate, requests)
            return train_graph(Batch(**arrays, global_rows=global_rows), inputs, Phases(profiler, rate))

        any_length = ["bag_values"] * (state.share_of_batch[1] == 1)  # between ranks they come in a few sizes
        self._compiled_train = functools.cache(
            lambda profiler: Compiled(functools.partial(trace, profiler), any_length)
        )
        self._compiled_score = Compiled(lambda **arrays: score_graph(Batch(**arrays)), any_length)

    def train(
        self, batches: Batches, steps: range, inputs: Callable[[int], StepInputs], profiler: Profiler
    ) -> Generator[StepResult, None, None]:
        with (
            contextlib.closing(batches.stream(steps.start - 1, steps.stop - 1)) as stream,
            contextlib.closing(profiler.iterations(stream, steps)) as iterations,
        ):
            for number, batch in iterations:
                yield (result := self.step(batch, inputs(number), profiler.of(number)))
                if any(result.requests):
                    return

    def step(self, batch: Batch, inputs: StepInputs, profiler: Profiler | None = None) -> StepResult:
        """Makes one update. With a profiler it runs a second graph, which marks its phases."""
        numbers = np.array([inputs.step, batch.global_rows, inputs.rate, inputs.table_rate, *inputs.requests])
        with self.state.peers.waiting():  # one array converts faster than several numbers
            loss, *requests = self._compiled_train(profiler)(numbers, **batch.arrays()).numpy()
        if self._loss_scale:
            self._loss_scale.check(inputs.step)
        return StepResult(float(loss), batch.global_rows, StopRequests(*map(bool, requests)))

    def score(self, batch: Batch) -> NDArray[np.float32]:
        with self.state.peers.waiting():
            return np.asarray(self._compiled_score(**batch.arrays()))[: batch.global_rows]

    def gauges(self, inputs: StepInputs) -> dict[str, float]:
        scale = self._loss_scale.gauges() if self._loss_scale else {}
        return {"lr": inputs.rate, "embedding_lr": inputs.table_rate, "epoch": inputs.epoch, **scale}

    def close(self) -> None:
        pass
