"""Minimises Σ weight·loss / rows + (λ/2)·Σw². The chief's solver asks, and all ranks answer."""

import math
import time

import numpy as np

from recsys.config.run import Settings
from recsys.config.trainer import Lbfgs
from recsys.errors import RecsysError
from recsys.runtime.compiled import Compiled
from recsys.runtime.memory import available_memory_bytes, format_bytes
from recsys.training.diverged import Diverged
from recsys.training.lbfgs.coefficients import Coefficients, Vector
from recsys.training.lbfgs.objective import LogisticLoss
from recsys.training.lbfgs.solver import Request, Solver
from recsys.training.loop import Loop
from recsys.training.step import Wishes


class LbfgsTrainer(Loop):
    """The solver sees each coefficient times the root of its curvature, so numeric features may have any size.

    An id takes the geometric mean of its own and the bias's. With its own alone the last digits come slowly, since a
    feature's ids add up to the bias; with the bias's alone the first steps neglect rare ids.
    """

    def _set_up(self, settings: Settings) -> None:
        assert isinstance(settings.trainer, Lbfgs)
        self._own, train, peers = settings.trainer, self._data.datasets["train"], self._step.peers
        self._rows, self._warm = train.rows, bool(settings.init_from or self._progress.steps)
        self._coefficients = Coefficients(self._step)
        _require_memory(self._coefficients.count, self._own.history)
        self._loss = LogisticLoss(self._batches_of(train, None), self._step.plan.layout, self._coefficients)
        self._penalties = np.full(self._coefficients.count, self._own.penalty(settings.embedding.l2, train.rows))
        self._penalties[-1] *= self._own.penalize_bias
        self._all_reduce = Compiled(lambda values: peers.all_reduce([values])[0])
        self._solver: Solver | None = None
        self._ending: str | None = None

    def fit(self) -> str:
        curvature = self._sum(self._loss.curvature()) / self._rows + self._penalties
        curvature[: self._coefficients.ids] = np.sqrt(curvature[: self._coefficients.ids] * curvature[-1])
        self._scales = np.sqrt(np.where(curvature > 0, curvature, 1))
        self._point = self._sum(self._coefficients.read_own()) if self._warm else np.zeros(len(curvature))
        if self._step.peers.rank == 0:
            self._solver = Solver(self._point * self._scales, self._own.history, self._own.tolerance)
        try:
            return super().fit()
        finally:
            if self._solver:
                self._solver.close()

    def train(self, steps: int) -> Wishes:
        wishes, last = Wishes(), self._progress.steps + steps
        while self._progress.steps < last and not (self._ending or any(wishes)):
            self._iterate()
            wishes = Wishes(*map(any, zip(*self._step.peers.share(self._wishes(time.perf_counter())), strict=True)))
        self._coefficients.write(self._point)
        return wishes

    def _limit(self, late: bool) -> str | None:
        return self._ending or super()._limit(late)

    def _iterate(self) -> None:
        progress, values = self._progress, {}
        while True:
            began = time.perf_counter()
            request, point = self._next_request()
            if request != Request.EVALUATE:
                break
            values = self._answer(point)
            progress.whole_run.timed_rows += self._rows
            progress.whole_run.seconds += time.perf_counter() - began
        if request != Request.ITERATED:
            self._ending = request.name.lower()
            if progress.steps:  # a run that starts at its optimum still needs one step to be saved under
                return
        self._point, progress.steps = point, progress.steps + 1
        speed = progress.whole_run.rows_per_second
        self._recorder.advanced(progress.steps, values["loss"], speed)
        self._recorder.trained(progress.steps, values | {"rows_per_second": speed}, {})

    def _next_request(self) -> tuple[Request, Vector]:
        message = np.zeros(1 + len(self._scales))
        if self._solver:
            message[0], message[1:] = self._solver.ask()
        message = self._sum(message)
        return Request(int(message[0])), message[1:] / self._scales

    def _answer(self, point: Vector) -> dict[str, float]:
        """Returns what to log, should the solver accept this point."""
        value, gradient = self._loss.value_and_gradient(point)
        means = self._sum(np.append(gradient, value)) / self._rows
        objective = means[-1] + np.sum(self._penalties * point**2) / 2
        scaled = (means[:-1] + self._penalties * point) / self._scales
        if not math.isfinite(objective):
            raise Diverged(f"the objective is {objective}", self._progress.steps + 1, "check the weights and offsets")
        if self._solver:
            self._solver.tell(objective, scaled)
        return {"loss": float(means[-1]), "objective": float(objective), "largest_gradient": float(abs(scaled).max())}

    def _sum(self, values: Vector) -> Vector:
        if self._step.peers.size == 1:
            return values
        with self._step.peers.waiting():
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
