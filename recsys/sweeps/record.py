"""sweep.json: the points that a sweep has proposed, and how each went."""

import json
import os
from pathlib import Path
from typing import Any

from recsys.checksums import Damaged, checksum_of
from recsys.config.run import Settings
from recsys.errors import RecsysError
from recsys.evaluation.metrics import metric_at
from recsys.files import write_whole
from recsys.sweeps.space import Point
from recsys.tasks import task_of
from recsys.tasks.task import merit
from recsys.tracking import run_files

FORMAT = 1


class SweepRecord:
    """`search` identifies the space of a search, whose points are kept from one start to the next."""

    def __init__(self, path: Path, first: Settings, search: str | None, holds_trials: bool) -> None:
        self.holds_trials = holds_trials  # or else each names its own folder
        self.path, self.tracking, self.monitor, self._search = path, first.tracking, first.trainer.monitor, search
        self._recorded = dict.fromkeys([*task_of(first.tasks).main_metrics, self.monitor])
        self.trials: list[dict[str, Any]] = []
        self._searches = self._read_searches()
        self.earlier = list(self._searches.get(search or "", []))

    def begun(self, point: Point, folder: Path) -> None:
        relative = os.path.relpath(folder, self.path)
        self.trials.append({"choices": point.choices, "folder": relative, "status": "running"})
        if self._search and len(self.trials) > len(self.earlier):
            self._searches[self._search] = [trial["choices"] for trial in self.trials]
        self.write("running")

    def ended(self, number: int, result: dict[str, Any]) -> float | None:
        """Records a trial's result, and returns its score."""
        valid = result["valid"] if result["status"] == "finished" else {}
        metrics = {path: metric_at(valid, path) for path in self._recorded}
        self.trials[number] |= {"status": result["status"], "valid": metrics, "error": result.get("error")}
        self.write("running")
        return self._score(self.trials[number])

    @property
    def best(self) -> dict[str, Any] | None:
        scored = [trial for trial in self.trials if self._score(trial) is not None]
        return max(scored, key=lambda trial: self._score(trial) or 0.0, default=None)

    def write(self, status: str) -> None:
        values = {"status": status, "best": self.best, "trials": self.trials, "searches": self._searches}
        values |= {"searches_checksum": checksum_of(self._searches)} if self._searches else {}
        write_whole(self.path / run_files.SWEEP, json.dumps({"format": FORMAT} | values, indent=2) + "\n")

    def _score(self, trial: dict[str, Any]) -> float | None:
        value: float | None = trial.get("valid", {}).get(self.monitor)
        return None if value is None else merit(self.monitor, value)

    def _read_searches(self) -> dict[str, list[dict[str, Any]]]:
        if not (path := self.path / run_files.SWEEP).exists():
            return {}
        try:
            if (values := json.loads(path.read_bytes()))["format"] > FORMAT:
                raise RecsysError(f"{path} has format {values['format']}, which a newer recsys wrote")
            searches = dict(values["searches"])
        except (ValueError, TypeError, KeyError):
            raise RecsysError(f"{path} is not a sweep's record; move it away, or choose another run_dir") from None
        if values.get("searches_checksum", checksum_of(searches)) != checksum_of(searches):
            raise Damaged(path, "its checksum is wrong", "if you remove it, the sweep finds its finished trials again")
        return searches
