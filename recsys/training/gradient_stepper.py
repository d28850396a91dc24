"""What the minibatch and pipeline steppers share: one call of a compiled graph for each batch."""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.data.batch import Batch
from recsys.data.batches import Batches
from recsys.runs.state import ModelState
from recsys.runtime import placement
from recsys.runtime.compiled import Compiled
from recsys.runtime.staging import STEPS_AHEAD, Staging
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
    """`train_graph` updates the weights and returns [loss, *requests], summed over the ranks.

    With `staging` the host queues steps ahead of the GPU. It reads each one's results a fixed number of steps later,
    so that all ranks act on a request at the same step.
    """

    ending: str | None = None

    def __init__(
        self,
        settings: Settings,
        state: ModelState,
        loss_scale: LossScale | None,
        train_graph: Callable[[Batch, StepTensors, Phases], tf.Tensor],
        score_graph: Callable[[Batch], tf.Tensor],
        staging: Staging | None = None,
    ) -> None:
        self.state, self._loss_scale, self.log_every_steps = state, loss_scale, settings.tracking.log_every_steps
        self.facts: dict[str, str] = {}
        self._staging = staging
        self._queued: collections.deque[tuple[int, int, tf.Tensor | None]] = collections.deque()

        def sent(arrays: dict[str, tf.Tensor], scalars: list[tf.Tensor]) -> tuple[Batch, list[tf.Tensor]]:
            tensors = [*arrays.values(), *scalars]
            tensors = staging.send(tensors) if staging else tensors
            return Batch(**dict(zip(arrays, tensors, strict=False))), tensors[len(arrays) :]

        def trace(profiler: Profiler | None, numbers: tf.Tensor, **arrays: tf.Tensor) -> tf.Tensor | None:
            with placement.current().on_host():
                scalars = [tf.cast(numbers[0], tf.int64), *tf.unstack(tf.cast(numbers[1:], tf.float32))]
            batch, (step, global_rows, rate, table_rate, *requests) = sent(arrays, scalars)
            inputs = StepTensors(step, rate, table_rate, requests)
            outcome = train_graph(batch.replace(global_rows=global_rows), inputs, Phases(profiler, rate))
            if staging:
                staging.post(outcome)
            return None if staging else outcome

        any_length = ["bag_values"] * (state.share_of_batch[1] == 1)  # between ranks they come in a few sizes
        self._compiled_train = functools.cache(
            lambda profiler: Compiled(functools.partial(trace, profiler), any_length)
        )
        self._compiled_score = Compiled(lambda **arrays: score_graph(sent(arrays, [])[0]), any_length)

    def train(
        self, batches: Batches, steps: range, inputs: Callable[[int], StepInputs], profiler: Profiler
    ) -> Generator[StepResult, None, None]:
        with (
            contextlib.closing(batches.stream(steps.start - 1, steps.stop - 1)) as stream,
            contextlib.closing(profiler.iterations(stream, steps)) as iterations,
        ):
            asked = StopRequests()
            for number, batch in iterations:
                self._start(batch, inputs(number), profiler.of(number))
                ahead = STEPS_AHEAD if self._may_run_ahead(number, steps) and not profiler.of(number) else 0
                while len(self._queued) > (0 if any(asked) else ahead):
                    result = self._finish()
                    asked = StopRequests(*map(operator.or_, asked, result.requests))
                    yield result._replace(requests=asked)
                if any(asked):
                    return

    def step(self, batch: Batch, inputs: StepInputs, profiler: Profiler | None = None) -> StepResult:
        """Makes one update. With a profiler it runs a second graph, which marks its phases."""
        self._start(batch, inputs, profiler)
        return self._finish()

    def _may_run_ahead(self, number: int, steps: range) -> bool:
        """Whether the next step may be queued at once. The loop must see the first, the last and each logged step."""
        logs = self.log_every_steps and number % self.log_every_steps == 0
        return bool(self._staging) and not (self._loss_scale or logs or number in (steps[0], steps[-1]))

    def _start(self, batch: Batch, inputs: StepInputs, profiler: Profiler | None) -> None:
        numbers = np.array([inputs.step, batch.global_rows, inputs.rate, inputs.table_rate, *inputs.requests])
        with self.state.peers.waiting():  # one array converts faster than several numbers
            outcome = self._compiled_train(profiler)(numbers, **batch.arrays())
        self._queued.append((inputs.step, batch.global_rows, outcome))

    def _finish(self) -> StepResult:
        step, rows, outcome = self._queued.popleft()
        with self.state.peers.waiting():
            loss, *requests = self._staging.fetch(len(self._queued)) if self._staging else np.asarray(outcome)
        if self._loss_scale:
            self._loss_scale.check(step)
        return StepResult(float(loss), rows, StopRequests(*map(bool, requests)))

    def score(self, batch: Batch) -> NDArray[np.float32]:
        with self.state.peers.waiting():
            return np.asarray(self._compiled_score(**batch.arrays()))[: batch.global_rows]

    def gauges(self, inputs: StepInputs) -> dict[str, float]:
        scale = self._loss_scale.gauges() if self._loss_scale else {}
        return {"lr": inputs.rate, "embedding_lr": inputs.table_rate, "epoch": inputs.epoch, **scale}

    def close(self) -> None:
        pass
