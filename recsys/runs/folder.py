"""The folder that holds everything about one run."""

import contextlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.data import carried, encoding, profile, unseen
from recsys.data.day import Day
from recsys.data.paths import EVENTS
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.files import LOCK, held, remove, write_whole
from recsys.runs.checkpoint import Checkpoint, Damaged, Manifest
from recsys.tracking import run_files
from recsys.tracking.model_source import store_source
from recsys.tracking.provenance import provenance

_MARK = "# The settings of the run in this folder, as recsys resolved them.\n"
_STEP = re.compile(r"step-(\d{9,})")
_OF_DATA = unseen.FILE, profile.FILE, EVENTS, carried.COUNTS
_WRITTEN_WHOLE = *run_files.ALL, run_files.MODEL_SOURCE, run_files.INHERITED, *_OF_DATA
_RESULT_FIELDS = (
    *("status", "stop_reason", "steps", "rehearsal", "workers", "seconds", "rows_per_second", "peak_memory_bytes"),
    *("weights_digest", "weights_step", "weights", "valid", "test"),
)


class RunFolder:
    def __init__(self, run_dir: str | None) -> None:
        fresh = f"outputs/{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        self.path = Path(run_dir or fresh).expanduser()

    @classmethod
    def with_step(cls, path: str) -> tuple["RunFolder", int | None]:
        """Returns the run that a path names, and the step if it names one of its checkpoints."""
        named = Path(path)
        if named.parent.name == "checkpoints" and (step := _STEP.fullmatch(named.name)):
            return cls(str(named.parent.parent)), int(step[1])
        return cls(path), None

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Locks the folder for this process. A run that never starts leaves no trace."""
        if self.path.exists() and not self.path.is_dir():
            raise RecsysError(f"run_dir: {self.path} is a file")
        if (self.path / run_files.SWEEP).exists():
            raise RecsysError(f"run_dir: {self.path} holds a sweep; add -m to go on with it, or choose another folder")
        replaced = (self.path / name for name in (*_WRITTEN_WHOLE, "checkpoints", encoding.FOLDER))
        if not self.has_run and any(path.exists() for path in replaced):
            raise RecsysError(
                f"run_dir: {self.path} holds files that a run would replace, but no run; choose another folder"
            )
        new = not self.path.exists()
        with held(self.path, f"run_dir: {self.path} is in use by a run that is still going"):
            try:
                yield
            finally:
                if not self.has_run:
                    remove(self.path / LOCK)
                    if new and not any(self.path.iterdir()):
                        self.path.rmdir()

    @property
    def has_run(self) -> bool:
        """Whether the folder holds a run. A config.yaml of the user's own is none."""
        config = self.path / run_files.CONFIG
        return config.exists() and (
            (self.path / run_files.PROVENANCE).exists() or config.read_bytes().startswith(_MARK.encode())
        )

    @property
    def has_begun(self) -> bool:
        """A sweep's trial that was refused has settings and a result, but nothing that going on could lose."""
        return self.fingerprint is not None or bool(self.checkpoint_steps())

    @property
    def fingerprint(self) -> str | None:
        """The data's fingerprint. A run that has one also has its encoding."""
        return self.provenance.get("data_fingerprint")

    @property
    def provenance(self) -> dict[str, str]:
        """The code, versions and data of its first start."""
        return self._read_json(run_files.PROVENANCE)

    @property
    def began_in_format_1(self) -> bool:
        return self.has_run and self.fingerprint is not None and "format" not in self.provenance

    def check_encoding(self) -> None:
        if not self._encoding_is_intact():
            raise Damaged(self.path / encoding.FOLDER, "its checksum is wrong")

    def stored_encoding(self) -> encoding.Encoding | None:
        """Returns the encoding that the run began with, or that it was given by `take_encoding`."""
        return encoding.Encoding.read(self.path) if self._encoding_is_intact() else None

    def _encoding_is_intact(self) -> bool:
        stated = self.provenance.get("encoding_digest")
        return (self.path / encoding.FOLDER).is_dir() and encoding.encoding_digest(self.path) == stated

    def read_settings(self) -> Settings:
        path = self.path / run_files.CONFIG
        if not self.has_run:
            best = self._read_json(run_files.SWEEP).get("best") if self.path.is_dir() else None
            hint = f"; it holds a sweep, whose best trial is {self.path / best['folder']}" if best else ""
            raise RecsysError(f"{self.path} is not a run's folder{hint}")
        self.intact_manifests()  # a newer format explains unknown keys better than they do
        try:
            return parse_settings(dict(yaml.safe_load(path.read_bytes())))
        except (RecsysError, yaml.YAMLError, TypeError, ValueError) as error:
            raise RecsysError(f"{path} does not hold a run's settings: {' '.join(str(error).split())}") from None

    def begin(
        self, settings: Settings, data: Splits, metrics_bytes: int = 0, origin: Mapping[str, str] | None = None
    ) -> None:
        """Starts or resumes the run. What was logged after the checkpoint that it resumes from is dropped.

        `origin` says where its first weights come from, for the provenance.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / run_files.RESULT).unlink(missing_ok=True)
        self.tidy()
        self._write_settings(settings.as_dict())
        if not self.fingerprint:
            store_source(settings.model.target, self.path)
        if data.encoding.columns and not (self.fingerprint and (self.path / unseen.FILE).exists()):
            source = self.with_step(other := settings.init_from or settings.continue_from or "")[0].path
            earlier = unseen.SeenIds.read(source) if other and (source / unseen.FILE).exists() else None
            unseen.SeenIds.of(data, earlier).write(self.path)
        if data.encoding.columns and not (self.fingerprint and (self.path / profile.FILE).exists()):
            profile.Profile.of(data.datasets["train"], data.encoding).write(self.path)
        for name, prepared in {EVENTS: data.events, carried.COUNTS: data.counts}.items():
            if prepared and not (self.fingerprint and (self.path / name).exists()):
                carried.store(prepared, self.path / name)
        if data.day and not self.fingerprint:
            self._write_json(run_files.DAY, data.day.model_dump())
        if not (self.fingerprint and self._encoding_is_intact()):
            data.encoding.write(self.path, vocabularies_in=data.folder)
            digests = {"data_fingerprint": data.fingerprint, "encoding_digest": encoding.encoding_digest(self.path)}
            self._write_json(run_files.PROVENANCE, provenance(settings) | self.provenance | digests)
        if origin:
            self._write_json(run_files.PROVENANCE, self.provenance | dict(origin))
        if (metrics := self.path / run_files.METRICS).exists() and metrics.stat().st_size > metrics_bytes:
            os.truncate(metrics, metrics_bytes)

    def take_encoding(self, other: "RunFolder", settings: Settings) -> None:
        """Readies a new run to encode its data as another did."""
        with FileLock(self.path / ".rerun.lock"):  # on a cluster every rank comes here, and the first one writes
            if self.has_begun or self.stored_encoding():
                return
            with self.claimed():
                self._write_settings(settings.as_dict())
                encoding.Encoding.read(other.path).write(self.path, vocabularies_in=other.path)
                self._write_json(run_files.PROVENANCE, {"encoding_digest": encoding.encoding_digest(self.path)})

    def record_refusal(self, values: dict[str, Any], error: str) -> None:
        """Records a sweep's trial that could not begin, perhaps because these settings are not valid."""
        with contextlib.suppress(RecsysError), self.claimed():  # a folder that holds anything else is left as it is
            if not self.has_begun:
                self._write_settings(values)
                self.write_result(status="failed", stop_reason="error", steps=0, error=error)

    def _write_settings(self, values: dict[str, Any]) -> None:
        text = yaml.safe_dump(values | {"run_dir": str(self.path)}, sort_keys=False)
        write_whole(self.path / run_files.CONFIG, _MARK + text)

    def tidy(self) -> None:
        for written in ("checkpoints/*", "checkpoints/*/*", *(f"{name}.*" for name in _WRITTEN_WHOLE)):
            for path in self.path.glob(f"{written}.partial"):
                remove(path)

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:09d}"

    def checkpoint_steps(self) -> list[int]:
        """Returns the saved steps, the latest first."""
        names = (_STEP.fullmatch(path.name) for path in self.path.glob("checkpoints/*"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def intact_manifests(self) -> list[Manifest]:
        found = []
        for step in self.checkpoint_steps():
            with contextlib.suppress(Damaged):
                found.append(Checkpoint.open(self.checkpoint(step)).manifest)
        return found

    def kept_step(self) -> int:
        """Returns the step of the best weights, or else of the last."""
        if not (steps := self.checkpoint_steps()):
            raise RecsysError(f"{self.path} has no checkpoint")
        best = [manifest.best_step for manifest in self.intact_manifests()[:1]]
        return next(step for step in (self.read_result().get("weights_step"), *best, steps[0]) if step is not None)

    def weights(self, step: int | None = None) -> Checkpoint:
        """Returns a checkpoint with verified weights: that of `step`, or else the kept one."""
        kept, steps, result = self.kept_step(), self.checkpoint_steps(), self.read_result()
        step = kept if step is None else step
        others = ", ".join(str(other) for other in reversed(steps) if other != step)
        choices = f"; step=N takes the checkpoint of another step: {others}" if others else ""
        if step not in steps:
            raise RecsysError(f"{self.checkpoint(step)} does not exist{choices}")
        try:
            checkpoint = Checkpoint.open(self.checkpoint(step))
            if not result:
                checkpoint.hold()
            checkpoint.verify(checkpoint.weight_files())
        except Damaged as error:
            raise RecsysError(f"{error}{choices}") from None
        return checkpoint

    def write_result(self, **fields: Any) -> dict[str, Any]:
        step = fields.get("weights_step")
        weights = str(self.checkpoint(step).relative_to(self.path)) if step is not None else None
        self._write_json(run_files.RESULT, result := dict.fromkeys(_RESULT_FIELDS) | fields | {"weights": weights})
        return result

    def read_result(self) -> dict[str, Any]:
        """Returns result.json, or an empty dict if there is none."""
        return self._read_json(run_files.RESULT)

    def close_unfinished(self, status: str, stop_reason: str, error: str | None = None) -> None:
        """Records the end once the workers are gone. The chief may have written no result, or blamed wrongly."""
        self.tidy()
        result = self.read_result() or self._result_from_files()
        if result.get("status") not in ("finished", "diverged"):
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                self.write_result(**result | {"status": status, "stop_reason": stop_reason, "error": error})

    def _result_from_files(self) -> dict[str, Any]:
        settings, metrics = self.read_settings(), self.path / run_files.METRICS
        lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
        latest = next(iter(self.intact_manifests()), None)
        best = latest.trainer["stopping"]["best"] if latest and latest.best_step is not None else {}
        return {
            "steps": max([latest.step if latest else 0, *(json.loads(line)["step"] for line in lines)]),
            "rehearsal": settings.rehearsal,
            "workers": settings.strategy.workers,
            "weights_step": latest and latest.best_step,
            "valid": best.get("metrics"),
        }

    def read_day(self) -> Day | None:
        try:
            return Day(**values) if (values := self._read_json(run_files.DAY)) else None
        except (Damaged, ValueError):
            raise Damaged(
                self.path / run_files.DAY, "remove it, which only weakens the check of the next day"
            ) from None

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError):
            what = "it is not JSON; if you remove it, resuming the run writes it again"
            raise Damaged(self.path / name, what) from None

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        write_whole(self.path / name, json.dumps(values, indent=2, allow_nan=False) + "\n")
