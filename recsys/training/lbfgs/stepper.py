"""Minimises Σ weight·loss / rows + (λ/2)·Σw². The chief's solver chooses each point, and all ranks evaluate it."""

import math
from collections.abc import Callable, Generator

import numpy as np
from numpy.typing import NDArray

from recsys.config.run import Settings
from recsys.config.trainer import Lbfgs
from recsys.data.batch import Batch
from recsys.data.batches import Batches
from recsys.data.schema import Schema
from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.runtime.compiled import Compiled
from recsys.runtime.memory import available_memory_bytes, format_bytes
from recsys.tasks.task import Task
from recsys.tracking.profiler import Profiler
from recsys.training.diverged import Diverged
from recsys.training.lbfgs.coefficients import Coefficients, Vector
from recsys.training.lbfgs.objective import LogisticLoss
from recsys.training.lbfgs.solver import Request, Solver
from recsys.training.minibatch import MinibatchStepper
from recsys.training.stepper import StepInputs, StepResult, StopRequests


class LbfgsStepper:
    """The solver sees each coefficient times the root of its curvature, so numeric features may have any size.

    An id takes the geometric mean of its own and the bias's. With its own alone the last digits come slowly, since a
    feature's ids add up to the bias; with the bias's alone the first steps neglect rare ids.
    """

    log_every_steps = 1

    def __init__(self, settings: Settings, schema: Schema, task: Task, peers: Communicator) -> None:
        assert isinstance(settings.trainer, Lbfgs)
        self._settings, self._own, self._peers = settings, settings.trainer, peers
        self._scorer = MinibatchStepper(settings, schema, task, peers)
        self.state, self.facts = self._scorer.state, self._scorer.facts
        self.ending: str | None = None
        self._coefficients = Coefficients(self.state)
        _require_memory(self._coefficients.count, self._own.history)
        self._all_reduce = Compiled(lambda values: peers.all_reduce([values])[0])
        self._solver: Solver | None = None
        self._gauges: dict[str, float] = {}
        self._rows = 0  # until it has begun

    def train(
        self, batches: Batches, steps: range, inputs: Callable[[int], StepInputs], profiler: Profiler
    ) -> Generator[StepResult, None, None]:
        if not self._rows:
            self._begin(batches.in_order(), warm=bool(self._settings.init_from or steps.start > 1))
        for step in steps:
            losses = []
            while (asked := self._next_request())[0] == Request.EVALUATE:
                losses.append(self._answer(asked[1], step))
            self.ending = None if asked[0] == Request.ITERATED else asked[0].name.lower()
            if self.ending and step > 1:  # a run that starts at its optimum still needs one step to be saved under
                break
            self._point = asked[1]
            requests = StopRequests(*map(any, zip(*self._peers.share(inputs(step).requests), strict=True)))
            yield StepResult(losses[-1], len(losses) * self._rows, requests)
            if self.ending or any(requests):
                break
        self._coefficients.write(self._point)

    def score(self, batch: Batch) -> NDArray[np.float32]:
        return self._scorer.score(batch)

    def gauges(self, inputs: StepInputs) -> dict[str, float]:
        return self._gauges

    def close(self) -> None:
        if self._solver:
            self._solver.close()

    def _begin(self, batches: Batches, warm: bool) -> None:
        coefficients, self._rows = self._coefficients, batches.dataset.rows
        self._loss = LogisticLoss(
            batches, self.state.plan.layout, coefficients, self._settings.model.arguments()["pooling"]
        )
        self._penalties = np.full(coefficients.count, self._own.penalty(self._settings.embedding.l2, self._rows))
        self._penalties[-1] *= self._own.penalize_bias
        curvature = self._sum(self._loss.curvature()) / self._rows + self._penalties
        curvature[: coefficients.ids] = np.sqrt(curvature[: coefficients.ids] * curvature[-1])
        self._scales = np.sqrt(np.where(curvature > 0, curvature, 1))
        self._point = self._sum(coefficients.read_own()) if warm else np.zeros(len(curvature))
        if self._peers.rank == 0:
            self._solver = Solver(self._point * self._scales, self._own.history, self._own.tolerance)

    def _next_request(self) -> tuple[Request, Vector]:
        message = np.zeros(1 + len(self._scales))
        if self._solver:
            message[0], message[1:] = self._solver.ask()
        message = self._sum(message)
        return Request(int(message[0])), message[1:] / self._scales

    def _answer(self, point: Vector, step: int) -> float:
        """Tells the solver the objective and its gradient at this point, and returns the loss there."""
        value, gradient = self._loss.value_and_gradient(point)
        means = self._sum(np.append(gradient, value)) / self._rows
        objective = means[-1] + np.sum(self._penalties * point**2) / 2
        scaled = (means[:-1] + self._penalties * point) / self._scales
        if not math.isfinite(objective):
            raise Diverged(f"the objective is {objective}", step, "check the weights and offsets")
        if self._solver:
            self._solver.tell(objective, scaled)
        self._gauges = {"objective": float(objective), "largest_gradient": float(abs(scaled).max())}
        return float(means[-1])

    def _sum(self, values: Vector) -> Vector:
        if self._peers.size == 1:
            return values
        with self._peers.waiting():
            return np.asarray(self._all_reduce(values))


def _require_memory(count: int, history: int) -> None:
    workspace = (2 * history + 5) * count
    needed = 8 * (workspace + 20 * count)
    if workspace >= 2**31 or needed > available_memory_bytes():
        limit = "SciPy can index" if workspace >= 2**31 else "is free"
        raise RecsysError(
            f"L-BFGS needs {format_bytes(needed)} for {count:,} coefficients, more than {limit}; "
            "lower trainer.history, or keep fewer ids with data.min_count or data.hash_buckets"
        )
