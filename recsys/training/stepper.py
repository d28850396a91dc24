"""What the loop asks of a way to train."""

from collections.abc import Callable, Generator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.batches import Batches
from recsys.runs.state import ModelState
from recsys.tracking.profiler import Profiler


class StopRequests(NamedTuple):
    """What depends on a rank's own clock or signals. It travels with the gradients, so all ranks act at one step."""

    late: bool = False
    save: bool = False
    interrupt: bool = False


class StepInputs(NamedTuple):
    step: int  # from 1
    rate: float
    table_rate: float
    epoch: float = 0.0
    requests: StopRequests = StopRequests()  # this rank's


class StepResult(NamedTuple):
    loss: float  # the mean over all ranks' rows
    rows: int  # that were read for it
    requests: StopRequests  # of any rank


class Stepper(Protocol):
    """It is built from (settings, schema, task, peers). Every rank makes the same calls."""

    state: ModelState
    facts: dict[str, str]  # for the start-up lines, where the model does not tell all
    log_every_steps: int
    ending: str | None  # why it can take no further step

    def train(
        self, batches: Batches, steps: range, inputs: Callable[[int], StepInputs], profiler: Profiler
    ) -> Generator[StepResult, None, None]:
        """Takes these steps, or stops after one with a request. Once it is exhausted, `state` has the weights."""

    def score(self, batch: Batch) -> NDArray[np.float32]:
        """Returns the logits of the global batch's real rows, and after them the weights of any gates."""

    def gauges(self, inputs: StepInputs) -> dict[str, float]:
        """Returns what to log beside the loss, after the step that had these inputs."""

    def close(self) -> None: ...
