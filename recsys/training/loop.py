"""What every trainer shares: when to evaluate, to save and to stop."""

import abc
import math
import time
from collections.abc import Callable

import numpy as np

from recsys.config.run import Settings
from recsys.data.batches import Batches
from recsys.data.dataset import Dataset
from recsys.data.splits import Splits
from recsys.evaluation.metrics import Metrics, measure
from recsys.runtime.signals import Interrupted
from recsys.tracking.profiler import Profiler
from recsys.tracking.recorder import Recorder
from recsys.training.diverged import Diverged
from recsys.training.early_stopping import EarlyStopping, Evaluation
from recsys.training.progress import Progress
from recsys.training.step import Step, Wishes

_BATCHES_BETWEEN_SIGNALS = 32  # of an evaluation


class Loop(abc.ABC):
    """Goes on from wherever `progress` stands. `save()` writes a checkpoint. A trainer supplies `train`."""

    def __init__(
        self,
        settings: Settings,
        step: Step,
        data: Splits,
        progress: Progress,
        recorder: Recorder,
        save: Callable[[], None],
    ) -> None:
        self._settings, self._step, self._data = settings.trainer, step, data
        self._progress, self._recorder, self._save = progress, recorder, save
        self._profiler = Profiler(settings.tracking, recorder.run_dir, recorder.terminal)
        self.total_steps = self._settings.total_steps(data.datasets["train"].rows)
        self._stopping = EarlyStopping(self._settings, progress.stopping)
        self._saved_at = time.perf_counter()
        self._started_at = self._saved_at - progress.seconds
        self._set_up(settings)

    @abc.abstractmethod
    def _set_up(self, settings: Settings) -> None:
        """The trainer's own parts."""

    @abc.abstractmethod
    def train(self, steps: int) -> Wishes:
        """Takes this many steps, or stops after one that any rank began with a wish. The Step then has the weights."""

    @property
    def seconds(self) -> float:
        """Over all of the run's starts, less what a kill has lost."""
        return time.perf_counter() - self._started_at

    def fit(self) -> str:
        """Trains until something says stop, and returns what did. However it ends but by a fault, it has saved."""
        try:
            return self._fit()
        except Interrupted:
            self._checkpoint()
            raise
        finally:
            self._profiler.close()

    def _fit(self) -> str:
        settings, progress = self._settings, self._progress
        per_epoch = self._batches_of(self._data.datasets["train"], None).per_epoch
        evaluations = per_epoch if settings.eval_every_steps is None else settings.eval_every_steps
        saves = evaluations if settings.checkpoint_every_steps is None else settings.checkpoint_every_steps
        wishes = Wishes(late=progress.seconds >= (settings.max_seconds or math.inf))
        while True:
            reason, is_best = self._stopping.reason() or self._limit(wishes.late), False
            evaluated = progress.stopping.latest and progress.stopping.latest.step == progress.steps
            if not evaluated and (reason or self._is_due(evaluations)):
                is_best = self._validate(counts=self._is_due(evaluations))
                reason = self._stopping.reason() or reason
            if reason or wishes.save or self._is_due(saves) or (is_best and settings.keep_best):
                self._checkpoint()
            if reason:
                return reason
            ahead = [every - progress.steps % every for every in (evaluations, saves) if every]
            wishes = self.train(min([*ahead, self.total_steps - progress.steps]))
            if wishes.interrupt:
                raise Interrupted

    def evaluate(self, dataset: Dataset) -> Metrics:
        """The chief alone keeps the scores and measures them, so every rank decides on the very same numbers."""
        peers, batches, at = self._step.peers, self._batches_of(dataset, None), 0
        kept = dataset.rows if peers.rank == 0 else 0
        logits = np.empty(kept, np.float32)
        # A ReLU can turn NaN into 0, so finite scores alone do not prove finite weights.
        finite = all(np.isfinite(values).all() for values in self._step.variables.values())
        for number, batch in enumerate(batches.stream(0, batches.per_epoch), 1):
            if number % _BATCHES_BETWEEN_SIGNALS == 0 and any(peers.share(peers.signalled())):
                raise Interrupted
            scores = self._step.score(batch)
            finite &= bool(np.isfinite(scores).all())
            if kept:
                logits[at : at + len(scores)] = scores
            at += len(scores)
        if not all(peers.share(finite)):
            raise Diverged("the weights or their scores are not finite", self._progress.steps)
        measured = None
        if kept:
            clicked, weights, groups = dataset.truth()
            measured = measure(clicked, logits, weights, groups).as_dict()
        return Metrics(**peers.share(measured)[0])

    def _batches_of(self, dataset: Dataset, seed: int | None) -> Batches:
        return Batches(dataset, self._settings.global_batch_size, seed, *self._step.share_of_batch)

    def _is_due(self, every: int) -> bool:
        return bool(every and self._progress.steps) and self._progress.steps % every == 0

    def _wishes(self, clock: float) -> Wishes:
        return Wishes(
            late=clock - self._started_at >= (self._settings.max_seconds or math.inf),
            save=clock - self._saved_at >= (self._settings.checkpoint_every_seconds or math.inf),
            interrupt=self._step.peers.signalled(),
        )

    def _limit(self, late: bool) -> str | None:
        if self._progress.steps >= self.total_steps:
            return "max_steps" if self._settings.max_steps else "epochs"
        return "max_seconds" if late else None

    def _validate(self, counts: bool) -> bool:
        """An evaluation that only the end of the run asks for does not count towards patience or a plateau.

        So a run that is continued takes the same steps as one that had the higher limit from the start.
        """
        with self._profiler.range("evaluation"):
            evaluation = Evaluation(self._progress.steps, self.evaluate(self._data.datasets["valid"]))
        is_best = self._stopping.observe(evaluation)
        if counts:
            self._observe(self._stopping.count(evaluation))
        self._recorder.evaluated(evaluation.step, "valid", evaluation.metrics.scalars(), is_best)
        return is_best

    def _observe(self, gained: bool) -> None:  # noqa: B027
        """Learns whether an evaluation that counts was a gain."""

    def _checkpoint(self) -> None:
        self._progress.seconds = self.seconds
        self._save()
        self._saved_at = time.perf_counter()
