"""The training loop."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recsys.config.run import Settings
from recsys.data.batches import Batch, Batches
from recsys.data.dataset import Dataset
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.evaluation.metrics import Metrics, measure
from recsys.tracking.recorder import Recorder
from recsys.training.early_stopping import EarlyStopping
from recsys.training.schedules import create_schedules
from recsys.training.step import Step


class Diverged(RecsysError):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(f"{what} at step {step:,}; lower optimizer.lr, add a warm-up, or set trainer.clip_norm")


@dataclass
class _Tally:
    rows: int = 0
    loss: float = 0.0
    timed_rows: int = 0
    seconds: float = 0.0

    @property
    def rows_per_second(self) -> float | None:
        return self.timed_rows / self.seconds if self.seconds else None


class Trainer:
    """Drives a Step over the training rows. `keep(step)` is called whenever the weights should be saved."""

    def __init__(
        self, settings: Settings, step: Step, data: Splits, recorder: Recorder, keep: Callable[[int], None]
    ) -> None:
        self._settings, self._step, self._data = settings.trainer, step, data
        self._recorder, self._keep = recorder, keep
        self._log_every = settings.tracking.log_every_steps
        self._batches = self._batches_of(data.datasets["train"], settings.seed if settings.data.shuffle else None)
        self.total_steps = self._settings.total_steps(data.datasets["train"].rows)
        self.schedule, self.table_schedule = create_schedules(settings, self.total_steps)
        self._stopping = EarlyStopping(self._settings)
        self._whole_run, self._since_log = _Tally(), _Tally()
        self.steps = 0
        self.kept_step: int | None = None
        self.kept_metrics: Metrics | None = None

    @property
    def rows_per_second(self) -> float | None:
        """Of training alone, input included, after the first step, which compiles."""
        return self._whole_run.rows_per_second

    def fit(self) -> str:
        """Trains until something says stop, and returns what did."""
        settings = self._settings
        interval = self._batches.per_epoch if settings.eval_every_steps is None else settings.eval_every_steps
        interval = interval or self.total_steps
        deadline = time.perf_counter() + (settings.max_seconds or math.inf)
        reason = None
        while reason is None:
            late = self.train(min(interval, self.total_steps - self.steps), deadline)
            reason = self._validate() or self._limit(late)
            if self._stopping.is_best if settings.keep_best else reason is not None:
                self._keep(self.steps)
                self.kept_step, self.kept_metrics = self.steps, self._latest
        return reason

    def train(self, steps: int, deadline: float = math.inf) -> bool:
        """Takes this many steps. One that any rank starts after the deadline is the last, and then it returns True."""
        stop, clock = self.steps + steps, time.perf_counter()
        with contextlib.closing(self._batches.stream(self.steps, stop)) as batches:
            for batch in batches:
                number = self.steps + 1
                rates = self.schedule.rate(number), self.table_schedule.rate(number)
                loss, late = self._step.train(batch, number, *rates, stop=clock >= deadline)
                self.steps = number
                if not math.isfinite(loss):
                    raise Diverged(f"the loss is {loss}", number)
                before, clock = clock, time.perf_counter()
                self._count(batch, loss, clock - before)
                if number % self._log_every == 0 or number == stop or late:
                    self._log()
                if late:
                    return True
        return False

    def evaluate(self, dataset: Dataset) -> Metrics:
        """The chief alone keeps the scores and measures them, so every rank decides on the very same numbers."""
        peers, batches, at = self._step.peers, self._batches_of(dataset, None), 0
        kept = dataset.rows if peers.rank == 0 else 0
        logits = np.empty(kept, np.float32)
        # A ReLU can turn NaN into 0, so finite scores alone do not prove finite weights.
        finite = all(np.isfinite(values).all() for values in self._step.variables.values())
        for batch in batches.stream(0, batches.per_epoch):
            scores = self._step.score(batch)
            finite &= bool(np.isfinite(scores).all())
            if kept:
                logits[at : at + len(scores)] = scores
            at += len(scores)
        if not finite:
            raise Diverged("the weights or their scores are not finite", self.steps)
        measured = None
        if kept:
            clicked, weights, groups = dataset.truth()
            measured = measure(clicked, logits, weights, groups).as_dict()
        return Metrics(**peers.share(measured)[0])

    def _batches_of(self, dataset: Dataset, seed: int | None) -> Batches:
        return Batches(dataset, self._settings.global_batch_size, seed, self._step.peers.rank, self._step.peers.size)

    def _validate(self) -> str | None:
        self._latest = self.evaluate(self._data.datasets["valid"])
        self._stopping.observe(self._latest)
        self.schedule.observe(self._stopping.gained)
        self.table_schedule.observe(self._stopping.gained)
        self._recorder.evaluated(self.steps, "valid", self._latest.as_dict(), self._stopping.is_best)
        return self._stopping.reason

    def _limit(self, late: bool) -> str | None:
        if self.steps == self.total_steps:
            return "max_steps" if self._settings.max_steps else "epochs"
        return "max_seconds" if late else None

    def _count(self, batch: Batch, loss: float, seconds: float) -> None:
        for tally in (self._whole_run, self._since_log):
            tally.rows += batch.global_rows
            tally.loss += loss * batch.global_rows
            if self.steps > 1:
                tally.timed_rows += batch.global_rows
                tally.seconds += seconds
        self._recorder.advanced(self.steps, self._since_log.loss / self._since_log.rows, self.rows_per_second)

    def _log(self) -> None:
        tally, self._since_log = self._since_log, _Tally()
        values = {
            "loss": tally.loss / tally.rows,
            "lr": self.schedule.rate(self.steps),
            "embedding_lr": self.table_schedule.rate(self.steps),
            "epoch": self.steps / self._batches.per_epoch,
            "rows_per_second": tally.rows_per_second,
        }
        self._recorder.trained(self.steps, values, self._step.tables.hash_counts())
