"""The folder that holds everything about one run."""

import contextlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.data import encoding
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.files import remove, write_whole
from recsys.runs.checkpoint import Checkpoint, Damaged
from recsys.tracking import files
from recsys.tracking.provenance import provenance

_LOCK = ".lock"
_RESULT_FIELDS = (
    *("status", "stop_reason", "steps", "rehearsal", "workers", "seconds", "rows_per_second", "peak_memory_bytes"),
    *("weights_digest", "weights_step", "weights", "valid", "test"),
)


class RunFolder:
    def __init__(self, run_dir: str | None) -> None:
        fresh = f"outputs/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.path = Path(run_dir or fresh).expanduser()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """For this process alone. A run that never starts leaves no trace."""
        if self.path.exists() and not self.path.is_dir():
            raise RecsysError(f"run_dir: {self.path} is a file")
        if not self.has_run and any(
            (self.path / name).exists() for name in (*files.ALL, "checkpoints", encoding.FOLDER)
        ):
            raise RecsysError(f"run_dir: {self.path} holds a run's files but no {files.CONFIG}; choose another folder")
        new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / _LOCK).acquire(timeout=0)
        except Timeout:
            raise RecsysError(f"run_dir: {self.path} is in use by a run that is still going") from None
        with held:
            try:
                yield
            finally:
                if not self.has_run:
                    remove(self.path if new else self.path / _LOCK)

    @property
    def has_run(self) -> bool:
        return (self.path / files.CONFIG).exists()

    @property
    def fingerprint(self) -> str | None:
        """Of the data. A run that has one also has its encoding."""
        path = self.path / files.PROVENANCE
        return json.loads(path.read_bytes())["data_fingerprint"] if path.exists() else None

    def read_settings(self) -> Settings:
        path = self.path / files.CONFIG
        if not self.has_run:
            raise RecsysError(f"{self.path} is not a run's folder: it has no {files.CONFIG}")
        self.intact_manifests()  # a newer format explains unknown keys better than they do
        try:
            return parse_settings(dict(yaml.safe_load(path.read_bytes())))
        except (RecsysError, yaml.YAMLError, TypeError, ValueError) as error:
            raise RecsysError(f"{path} does not hold a run's settings: {' '.join(str(error).split())}") from None

    def begin(self, settings: Settings, data: Splits, metrics_bytes: int = 0) -> None:
        """For the first time, or again. What was logged after the checkpoint that it goes on from is dropped."""
        (self.path / files.RESULT).unlink(missing_ok=True)
        self.tidy()
        values = settings.as_dict() | {"run_dir": str(self.path)}
        write_whole(self.path / files.CONFIG, yaml.safe_dump(values, sort_keys=False))
        if self.fingerprint is None:
            data.encoding.write(self.path, vocabularies_in=data.folder)
            self._write_json(files.PROVENANCE, provenance() | {"data_fingerprint": data.fingerprint})
        if (metrics := self.path / files.METRICS).exists() and metrics.stat().st_size > metrics_bytes:
            os.truncate(metrics, metrics_bytes)

    def tidy(self) -> None:
        for pattern in (
            "checkpoints/*.partial",
            "checkpoints/*/*.partial",
            *(f"{name}.*.partial" for name in files.ALL),
        ):
            for path in self.path.glob(pattern):
                remove(path)

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:09d}"

    def checkpoint_steps(self) -> list[int]:
        """The latest first."""
        names = (re.fullmatch(r"step-(\d{9,})", path.name) for path in self.path.glob("checkpoints/*"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def intact_manifests(self) -> list[Checkpoint]:
        found = []
        for step in self.checkpoint_steps():
            with contextlib.suppress(Damaged):
                found.append(Checkpoint.open(self.checkpoint(step)))
        return found

    def weights(self, step: int | None = None) -> Checkpoint:
        """With its weights verified. Without a step it is the best, or where none is kept the last."""
        if not (steps := self.checkpoint_steps()):
            raise RecsysError(f"{self.path} has no checkpoint yet")
        step = step or self.read_result().get("weights_step")
        step = step or next((one.manifest.best_step for one in self.intact_manifests()), None) or steps[0]
        choices = f"the run has checkpoints of the steps {', '.join(map(str, reversed(steps)))}"
        if step not in steps:
            raise RecsysError(f"{self.checkpoint(step)} does not exist; {choices}")
        try:
            checkpoint = Checkpoint.open(self.checkpoint(step))
            checkpoint.verify(checkpoint.weight_files())
        except Damaged as error:
            raise RecsysError(f"{error}; {choices}") from None
        return checkpoint

    def write_result(self, **fields: Any) -> dict[str, Any]:
        step = fields.get("weights_step")
        weights = str(self.checkpoint(step).relative_to(self.path)) if step else None
        self._write_json(files.RESULT, result := dict.fromkeys(_RESULT_FIELDS) | fields | {"weights": weights})
        return result

    def read_result(self) -> dict[str, Any]:
        """Empty if there is none."""
        path = self.path / files.RESULT
        return dict(json.loads(path.read_bytes())) if path.exists() else {}

    def close_unfinished(self, status: str, stop_reason: str, error: str | None = None) -> None:
        """Once the workers are gone. The chief may have died before it could write a result, or have blamed wrongly."""
        self.tidy()
        result = self.read_result() or self._result_from_files()
        if result.get("status") not in ("finished", "diverged"):
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                self.write_result(**result | {"status": status, "stop_reason": stop_reason, "error": error})

    def _result_from_files(self) -> dict[str, Any]:
        settings, metrics = self.read_settings(), self.path / files.METRICS
        lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        latest = next((one.manifest for one in self.intact_manifests()), None)
        return {
            "steps": max([latest.step if latest else 0, *(json.loads(line)["step"] for line in lines)]),
            "rehearsal": settings.rehearsal,
            "workers": settings.strategy.workers,
            "weights_step": latest and latest.best_step,
            "valid": latest and latest.best_step and latest.trainer["stopping"]["best"]["metrics"],
        }

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        write_whole(self.path / name, json.dumps(values, indent=2, allow_nan=False) + "\n")
