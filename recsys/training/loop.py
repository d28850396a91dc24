"""The one training loop: when to log, to evaluate, to save and to stop. A stepper makes the steps."""

import contextlib
import copy
import math
import time
from collections.abc import Callable

from recsys.config.run import Settings
from recsys.data.batches import Batches
from recsys.data.dataset import Dataset
from recsys.data.id_dropout import IdDropout
from recsys.data.splits import Splits
from recsys.runtime import kernels, placement
from recsys.runtime.machine import bfloat16_by_amx
from recsys.runtime.signals import Interrupted
from recsys.tasks.task import Task
from recsys.tracking.profiler import Profiler
from recsys.tracking.recorder import Recorder
from recsys.training.diverged import Diverged
from recsys.training.early_stopping import EarlyStopping, Evaluation
from recsys.training.evaluating import evaluate
from recsys.training.progress import Progress, Tally
from recsys.training.schedules import create_schedules
from recsys.training.stepper import StepInputs, Stepper, StepResult, StopRequests


class Loop:
    """Goes on from wherever `progress` stands. `save()` writes a checkpoint.

    Limits, intervals, batches and the stepper's numbers count the run's own steps. Schedules, optimizers and all that
    is recorded also count those of the runs that it continues.
    """

    def __init__(
        self,
        settings: Settings,
        stepper: Stepper,
        task: Task,
        data: Splits,
        progress: Progress,
        recorder: Recorder,
        save: Callable[[], None],
    ) -> None:
        self._settings, self._stepper, self._task = settings.trainer, stepper, task
        self._valid = data.datasets.get("valid")
        self._progress, self._recorder, self._save = progress, recorder, save
        train, seed = data.trained_on, settings.seed if settings.data.shuffle else None
        self.total_steps = self._settings.total_steps(train.rows)
        dropout = None
        if rate := getattr(settings.data, "unseen_rate", 0):
            dropout = IdDropout(train.schema, data.encoding.vocabularies(), rate, settings.seed, progress.earlier_steps)
        self._batches = Batches(train, self._settings.global_batch_size, seed, *stepper.state.share_of_batch, dropout)
        self._schedules = create_schedules(settings, progress.schedule_steps, progress.plateaus, progress.earlier_steps)
        self._stopping = EarlyStopping(self._settings, progress.stopping)
        # TensorFlow does not say when its own ops use several threads.
        precision = self._settings.precision
        stock_products = precision == "mixed_float16" or (precision == "mixed_bfloat16" and bfloat16_by_amx())
        ours = settings.fused_ops and settings.embedding.kind == "sok" and not (self._settings.xla or stock_products)
        clock = kernels.parallel_seconds if ours and placement.current().gpu is None else None
        self._profiler = Profiler(settings.tracking, recorder.run_dir, recorder.terminal, clock)
        self._first_step, self._earlier_counts = progress.steps + 1, copy.deepcopy(progress.hash_counts)
        self._saved_at = time.perf_counter()
        self._started_at = self._saved_at - progress.seconds

    @property
    def seconds(self) -> float:
        """The time over all of the run's starts, less what a kill has lost."""
        return time.perf_counter() - self._started_at

    def fit(self, score_start: Callable[[], None] | None = None) -> str:
        """Trains until something says stop, and returns what did. However it ends but by a fault, it has saved.

        `score_start` is called first, and the starting weights are then saved.
        """
        self._warn_of_spent_schedule()
        with contextlib.closing(self._profiler), contextlib.closing(self._stepper):
            try:
                if score_start:
                    score_start()
                    self._checkpoint()
                reason = self._fit()
            except Interrupted:
                self._checkpoint()
                raise
        self._report_skipped_steps()
        return reason

    def _fit(self) -> str:
        settings, progress = self._settings, self._progress
        evaluations = self._batches.per_epoch if settings.eval_every_steps is None else settings.eval_every_steps
        saves = evaluations if settings.checkpoint_every_steps is None else settings.checkpoint_every_steps
        requests = StopRequests(late=progress.seconds >= (settings.max_seconds or math.inf))
        while True:
            reason, is_best = self._stopping.reason() or self._stepper.ending or self._limit(requests.late), False
            evaluated = progress.stopping.latest and progress.stopping.latest.step == progress.steps
            if self._valid and not evaluated and (reason or self._is_due(evaluations)):
                is_best = self._validate(self._valid, counts=self._is_due(evaluations))
                reason = self._stopping.reason() or reason
            if reason and progress.since_log.rows:  # without validation rows nothing else logs them
                self._log()
            if reason or requests.save or self._is_due(saves) or (is_best and settings.keep_best):
                self._checkpoint()
            if reason:
                return reason
            ahead = [every - progress.own_steps % every for every in (evaluations, saves) if every]
            requests = self.train(min([*ahead, self.total_steps - progress.own_steps]))
            if requests.interrupt:
                raise Interrupted

    def train(self, count: int) -> StopRequests:
        """Takes this many steps, or stops after one at which any rank had a request."""
        progress, clock, requests = self._progress, time.perf_counter(), StopRequests()
        steps = range(progress.own_steps + 1, progress.own_steps + count + 1)
        with contextlib.closing(self._stepper.train(self._batches, steps, self._inputs, self._profiler)) as results:
            for result in results:
                progress.steps, requests = progress.steps + 1, result.requests
                if not math.isfinite(result.loss):
                    narrow = " (float16 ends at 65,504)" * (self._settings.precision == "mixed_float16")
                    raise Diverged(f"the loss is {result.loss}{narrow}", progress.steps)
                before, clock = clock, time.perf_counter()
                self._count(result, clock - before)
                if self._is_due(self._stepper.log_every_steps):
                    self._log()
        return requests

    def _inputs(self, number: int) -> StepInputs:
        step = self._progress.earlier_steps + number
        clock, (schedule, table_schedule) = time.perf_counter(), self._schedules
        requests = StopRequests(
            late=clock - self._started_at >= (self._settings.max_seconds or math.inf),
            save=clock - self._saved_at >= (self._settings.checkpoint_every_seconds or math.inf),
            interrupt=self._stepper.state.peers.signalled(),
        )
        return StepInputs(
            step, schedule.rate(step), table_schedule.rate(step), number / self._batches.per_epoch, requests
        )

    def _is_due(self, every: int) -> bool:
        return bool(every and self._progress.own_steps) and self._progress.own_steps % every == 0

    def _limit(self, late: bool) -> str | None:
        if self._progress.own_steps >= self.total_steps:
            return "max_steps" if self._settings.max_steps else "epochs"
        return "max_seconds" if late else None

    def _validate(self, rows: Dataset, counts: bool) -> bool:
        """Evaluates the weights, and returns whether they are the best so far.

        An evaluation that only the end of the run asks for does not count towards patience or a plateau. So a run that
        is resumed with a higher limit takes the same steps as one that had that limit from the start.
        """
        step = self._progress.steps
        if self._progress.since_log.rows:
            self._log()
        with self._profiler.range("evaluation"):
            metrics = evaluate(self._stepper, self._task, rows, self._settings.global_batch_size, step)
        is_best = self._stopping.observe(evaluation := Evaluation(step, metrics))
        if counts:
            gained = self._stopping.count(evaluation)
            for schedule in self._schedules:
                schedule.observe(gained)
        self._recorder.evaluated(step, "valid", metrics)
        self._recorder.terminal.validated(step, self._task.headline(metrics, "  ", self._settings.monitor), is_best)
        return is_best

    def _checkpoint(self) -> None:
        self._progress.hash_counts, self._progress.seconds = self._hash_counts(), self.seconds
        self._save()
        self._saved_at = time.perf_counter()

    def _hash_counts(self) -> dict[str, dict[str, int]]:
        """Returns the hash tables' counts over the whole run. The tables themselves count only from this start."""
        counts = self._stepper.state.tables.hash_counts()
        for name in counts.keys() & self._earlier_counts:
            own, earlier = counts[name], self._earlier_counts[name]
            own |= {key: own[key] + earlier[key] for key in ("admissions", "evictions")}
        return counts

    def _count(self, result: StepResult, seconds: float) -> None:
        progress, recent = self._progress, self._progress.since_log
        for tally in (progress.whole_run, recent):
            tally.add(result.rows, result.loss, seconds if progress.steps > self._first_step else None)  # it compiles
        self._recorder.terminal.advance(progress.steps, recent.loss / recent.rows, progress.whole_run.rows_per_second)

    def _log(self) -> None:
        steps, tally, self._progress.since_log = self._progress.steps, self._progress.since_log, Tally()
        gauges = self._stepper.gauges(self._inputs(self._progress.own_steps))
        values = {"loss": tally.loss / tally.rows, **gauges, "rows_per_second": tally.rows_per_second}
        self._recorder.trained(steps, values, self._hash_counts())

    def _warn_of_spent_schedule(self) -> None:
        is_longer = self.total_steps > self._progress.schedule_steps
        last_rate = self._stepper.gauges(self._inputs(self.total_steps - (not is_longer))).get("lr")
        if (is_longer or (self._progress.earlier_steps and self.total_steps > 1)) and last_rate == 0:
            self._recorder.terminal.say(
                "warning: the schedule keeps its first length, and its rate has decayed to 0 by the end, where steps "
                f"change nothing; a run with continue_from={self._recorder.run_dir} can be given another"
            )

    def _report_skipped_steps(self) -> None:
        steps, gauges = self._progress.steps, self._stepper.gauges(self._inputs(self._progress.own_steps))
        if 0 < (skipped := int(gauges.get("skipped_steps", 0))) == steps:
            raise Diverged("every step has overflowed float16", steps, "use a lower or dynamic trainer.loss_scale")
        if skipped:
            warning = "warning: " * (skipped > steps / 10)
            self._recorder.terminal.say(f"{warning}{skipped:,} of {steps:,} steps overflowed float16 and were skipped")
