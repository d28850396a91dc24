"""Where training reports: metrics.jsonl and the terminal."""

import json
import time
from collections.abc import Mapping
from pathlib import Path

from recsys.evaluation.metrics import Metrics, scalars
from recsys.files import sync, writing
from recsys.tracking import run_files
from recsys.tracking.terminal import Terminal

Values = Mapping[str, float | None]


class Recorder:
    """Only the chief has a `run_dir` to write to."""

    def __init__(self, run_dir: Path | None, terminal: Terminal) -> None:
        self.run_dir, self.terminal = run_dir, terminal

    def trained(self, step: int, values: Values, hash_counts: Mapping[str, Values]) -> None:
        line = _under("train", values)
        for table, counts in hash_counts.items():
            line |= _under(f"tables/{table}", counts)
        self._append(step, line)

    def evaluated(self, step: int, split: str, metrics: Metrics) -> None:
        self._append(step, _under(split, scalars(metrics)))

    def sync(self) -> int:
        """Makes what was logged last through a crash, and returns its size."""
        if self.run_dir is None or not (path := self.run_dir / run_files.METRICS).exists():
            return 0
        with writing(path):
            sync(path)
        return path.stat().st_size

    def _append(self, step: int, values: Values) -> None:
        if self.run_dir is None:
            return
        with writing(path := self.run_dir / run_files.METRICS), path.open("a") as file:
            file.write(json.dumps({"step": step, "time": round(time.time(), 3), **values}) + "\n")


def _under(prefix: str, values: Values) -> dict[str, float | None]:
    return {f"{prefix}/{name}": value for name, value in values.items()}
