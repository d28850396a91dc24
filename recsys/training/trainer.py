"""`trainer=minibatch`."""

import contextlib
import copy
import math
import time

from recsys.config.run import Settings
from recsys.data.batches import Batch
from recsys.training.diverged import Diverged
from recsys.training.loop import Loop
from recsys.training.progress import Tally
from recsys.training.schedules import create_schedules
from recsys.training.step import Wishes


class Trainer(Loop):
    """Drives a Step over batches of the training rows."""

    def _set_up(self, settings: Settings) -> None:
        progress = self._progress
        self._log_every = settings.tracking.log_every_steps
        self._batches = self._batches_of(self._data.datasets["train"], settings.seed if settings.data.shuffle else None)
        self.schedule, self.table_schedule = create_schedules(settings, progress.schedule_steps, progress.plateaus)
        self._first_step, self._earlier_counts = progress.steps + 1, copy.deepcopy(progress.hash_counts)

    def fit(self) -> str:
        if self.total_steps > self._progress.schedule_steps and not self.schedule.rate(self.total_steps):
            self._recorder.terminal.say(
                "warning: the schedule keeps its first length, and its rate has decayed to 0 by the end, where steps "
                f"change nothing; a new run with init_from={self._recorder.run_dir} has a schedule of its own"
            )
        reason, steps = super().fit(), self._progress.steps
        if (skipped := int(self._step.gauges().get("skipped_steps", 0))) == steps:
            raise Diverged("every step has overflowed float16", steps, "use a lower or dynamic trainer.loss_scale")
        if skipped:
            warning = "warning: " * (skipped > steps / 10)
            self._recorder.terminal.say(f"{warning}{skipped:,} of {steps:,} steps overflowed float16 and were skipped")
        return reason

    def train(self, steps: int) -> Wishes:
        progress, clock = self._progress, time.perf_counter()
        profiler, numbers = self._profiler, range(progress.steps + 1, progress.steps + steps + 1)
        with (
            contextlib.closing(self._batches.stream(progress.steps, progress.steps + steps)) as batches,
            contextlib.closing(profiler.iterations(batches, numbers)) as iterations,
        ):
            for number, batch in iterations:
                rates = self.schedule.rate(number), self.table_schedule.rate(number)
                loss, wishes = self._step.train(batch, number, *rates, self._wishes(clock), profiler.of(number))
                progress.steps = number
                if not math.isfinite(loss):
                    narrow = " (float16 ends at 65,504)" * (self._settings.precision == "mixed_float16")
                    raise Diverged(f"the loss is {loss}{narrow}", number)
                before, clock = clock, time.perf_counter()
                self._count(batch, loss, clock - before)
                if number % self._log_every == 0:
                    self._log()
                if any(wishes):
                    return wishes
        return Wishes()

    def _validate(self, counts: bool) -> bool:
        if self._progress.since_log.rows:
            self._log()
        return super()._validate(counts)

    def _observe(self, gained: bool) -> None:
        self.schedule.observe(gained)
        self.table_schedule.observe(gained)

    def _checkpoint(self) -> None:
        self._progress.hash_counts = self._hash_counts()
        super()._checkpoint()

    def _hash_counts(self) -> dict[str, dict[str, int]]:
        """The tables count from this start."""
        counts = self._step.tables.hash_counts()
        for name in counts.keys() & self._earlier_counts:
            own, earlier = counts[name], self._earlier_counts[name]
            own |= {key: own[key] + earlier[key] for key in ("admissions", "evictions")}
        return counts

    def _count(self, batch: Batch, loss: float, seconds: float) -> None:
        progress = self._progress
        for tally in (progress.whole_run, progress.since_log):
            tally.rows += batch.global_rows
            tally.loss += loss * batch.global_rows
            if progress.steps > self._first_step:  # which compiles
                tally.timed_rows += batch.global_rows
                tally.seconds += seconds
        recent = progress.since_log
        self._recorder.advanced(progress.steps, recent.loss / recent.rows, progress.whole_run.rows_per_second)

    def _log(self) -> None:
        steps, tally, self._progress.since_log = self._progress.steps, self._progress.since_log, Tally()
        values = {
            "loss": tally.loss / tally.rows,
            "lr": self.schedule.rate(steps),
            "embedding_lr": self.table_schedule.rate(steps),
            "epoch": steps / self._batches.per_epoch,
            "rows_per_second": tally.rows_per_second,
            **self._step.gauges(),
        }
        self._recorder.trained(steps, values, self._hash_counts())
