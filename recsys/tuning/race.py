"""Trains candidates one after another in this process, as the trials of a sweep that never score test rows."""

import contextlib
import gc
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys.commands.train import train
from recsys.config.run import Settings
from recsys.config.trainer import TrainerSettings
from recsys.data.paths import PATH_FIELDS
from recsys.evaluation.metrics import metric_at
from recsys.files import remove
from recsys.runs.folder import RunFolder
from recsys.runs.opening import open_run_data
from recsys.runtime.signals import Interrupted, deferred
from recsys.sweeps.record import SweepRecord
from recsys.sweeps.space import Point
from recsys.tasks import task_of
from recsys.tasks.task import merit, path_of
from recsys.tracking.metrics_file import read_lines
from recsys.tracking.terminal import Terminal
from recsys.training.diverged import Diverged
from recsys.tuning.candidates import Candidate, Candidates
from recsys.tuning.record import RaceRecord

_MOST_ROWS, _FEWEST_ROWS = 300_000, 20_000  # in a race on a sample
_ROWS_A_SECOND = 600  # that a whole race gets through on two cores, with time to spare
_RACING_SHARE = 0.55  # of a budget. The rest is for an ensemble, or for the winner on all rows
_CHECKPOINT_SECONDS = 60.0


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    settings: Settings
    path: Path
    result: dict[str, Any]

    @property
    def merit(self) -> float:
        monitor = self.settings.trainer.monitor
        value = metric_at(self.result["valid"], monitor) if self.result["status"] == "finished" else None
        return -math.inf if value is None else merit(monitor, value)

    @property
    def loss(self) -> float:
        """The geometric mean of the tasks' validation losses."""
        if self.merit == -math.inf:
            return math.inf
        paths = [path_of(name, part.loss_metric) for name, part in task_of(self.settings.tasks).parts.items()]
        return statistics.geometric_mean(metric_at(self.result["valid"], path) or 1.0 for path in paths)

    @property
    def epochs(self) -> int:
        return self.settings.trainer.epochs if isinstance(self.settings.trainer, TrainerSettings) else 1

    @property
    def overfits(self) -> bool:
        """Whether an earlier validation was better than the last, or it diverged."""
        if self.merit == -math.inf:
            return True
        monitor = self.settings.trainer.monitor
        values = (line.get(f"valid/{monitor.replace('.', '/')}") for line in read_lines(self.path))
        return any(merit(monitor, value) > self.merit for value in values if value is not None)


def _without_paths(data: dict[str, Any]) -> dict[str, Any]:
    """Files may move during a race, so a candidate's folder is not named by them."""
    joins = {name: own | {"path": "."} for name, own in data.get("join", {}).items()}
    return data | {key: "." for key in PATH_FIELDS.values() if data.get(key)} | ({"join": joins} if joins else {})


def _train(settings: Settings) -> None:
    open_run_data(settings, lambda _: None)  # preparing may take long, and need not hold a signal back
    with deferred() as asked:
        with contextlib.suppress(Diverged):
            train(settings, Terminal(quiet=True))
        gc.collect()  # graphs hold their tables in cycles, and their finalizers would swallow a KeyboardInterrupt
    if asked.is_set():
        raise Interrupted


class Race:
    def __init__(
        self, given: Settings, candidates: Candidates, path: Path, record: RaceRecord, say: Callable[[str], None]
    ) -> None:
        self.candidates, self._path, self._record, self._say = candidates, path, record, say
        self._budget, self._task = given.trainer.max_seconds or math.inf, task_of(given.tasks)
        self._usual_strategy = candidates.usual.strategy.model_dump() | {"device": given.strategy.device}
        most, rows = int(min(_MOST_ROWS, max(_FEWEST_ROWS, self._budget * _ROWS_A_SECOND))), candidates.shape.rows
        self.rows = most if rows > 1.3 * most else rows  # a sample that is nearly all would save less than it costs
        self._sweep = SweepRecord(path, given, None, holds_trials=True)
        self._trials: dict[Candidate, Trial] = {}
        self.skipped = 0  # for want of time

    @property
    def trials(self) -> list[Trial]:
        """The best first, and of equals the earlier."""
        return sorted(self._trials.values(), key=lambda trial: -trial.merit)

    @property
    def seconds_left(self) -> float:
        return self._budget - self._record.elapsed

    @property
    def rows_to_come(self) -> float:
        """The least that the winner must then train on, in multiples of what a candidate has."""
        rows = self.candidates.shape.rows
        return 0.0 if rows == self.rows else rows / (self.rows * self.trials[0].epochs)

    def try_in_time(self, candidate: Candidate, seconds: float | None = None) -> Trial | None:
        """Runs it if the budget has these `seconds` left, or by default time for racing. One that has begun is run."""
        needed = (1 - _RACING_SHARE) * self._budget if seconds is None else seconds
        if self.seconds_left >= needed or RunFolder(self._settings(candidate)[0].run_dir).has_run:
            return self.run(candidate)
        self.skipped += 1
        return None

    def run(self, candidate: Candidate) -> Trial:
        """Trains it, or resumes it, or finds it finished."""
        if candidate in self._trials:
            return self._trials[candidate]
        settings, point = self._settings(candidate)
        folder = RunFolder(settings.run_dir)
        self._sweep.begun(point, folder.path)
        if folder.read_result().get("status") != "diverged":
            _train(settings)
        self._trials[candidate] = trial = Trial(candidate, settings, folder.path, folder.read_result())
        self._sweep.ended(len(self._trials) - 1, trial.result)
        self._record.candidates = len(self._trials)
        self._record.write()
        valid = trial.result["valid"] if trial.result["status"] == "finished" else None
        scores = self._task.headline(valid, "  ", settings.trainer.monitor) if valid else "diverged"
        self._say(f"{len(self._trials):>2}  {scores}  {settings.name}")
        return trial

    def discard(self, trial: Trial) -> None:
        """Frees the disk that its weights take, unless it leads."""
        if trial is not self.trials[0]:
            remove(trial.path / "checkpoints")

    def restore(self, trial: Trial) -> None:
        """Trains it again if it was discarded, as it may be by a start with a shorter budget."""
        if not RunFolder(str(trial.path)).checkpoint_steps():
            remove(trial.path)
            _train(trial.settings)

    def finish(self) -> None:
        self._sweep.write("finished")

    def _settings(self, candidate: Candidate) -> tuple[Settings, Point]:
        values = self.candidates.settings(candidate, self.rows).as_dict()
        dial = {"l2": values["embedding"]["l2"]} if candidate.penalty else {"epochs": values["trainer"]["epochs"]}
        choices = {"model": candidate.title, **({"numbers": candidate.encoding} if candidate.encoding else {}), **dial}
        values["trainer"] |= {"test": False, "checkpoint_every_steps": 0, "keep_checkpoints": 1}
        values["trainer"]["checkpoint_every_seconds"] = _CHECKPOINT_SECONDS
        values["tracking"] |= {"mlflow": False, "profile_steps": None, "profile_trace": False}
        if values["strategy"]["kind"] != "single":
            values["strategy"] = self._usual_strategy
        values["name"] = ", ".join([candidate.title, *(f"{key} {own}" for key, own in [*choices.items()][1:])])
        name = Point(choices, values | {"data": _without_paths(values["data"])}, interpolates_run_dir=False).folder_name
        point = Point(choices, values | {"run_dir": str(self._path / name)}, interpolates_run_dir=False)
        assert isinstance(point.settings, Settings), point.settings
        return point.settings, point
