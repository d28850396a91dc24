"""The folder that holds everything about one run: its lock, and reading it. beginning.py and ending.py write to it."""

import contextlib
import json
import re
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from recsys.checksums import Damaged
from recsys.config.run import Settings
from recsys.data import encoding
from recsys.errors import RecsysError
from recsys.files import LOCK, held, remove
from recsys.runs import data_files, settings_file
from recsys.runs.checkpoint import Checkpoint, Manifest
from recsys.runs.result import REMEDY, check_form
from recsys.tracking import run_files

_STEP = re.compile(r"step-(\d{9,})")
_TRAINED_ON = "format", "data_fingerprint", "encoding_digest"  # keys of the provenance that each checkpoint repeats
_WRITTEN_WHOLE = *run_files.RECORDS, run_files.MODEL_SOURCE, run_files.INHERITED, *data_files.NAMES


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
        if not self.has_run and (self.path / run_files.PROVENANCE).exists() and self.checkpoint_steps():
            raise Damaged(self.path / run_files.CONFIG, "it is missing", settings_file.REMEDY)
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
        return (self.path / run_files.CONFIG).exists() and (
            (self.path / run_files.PROVENANCE).exists() or settings_file.has_header(self.path)
        )

    @property
    def has_begun(self) -> bool:
        """Whether it got as far as its data. A sweep's trial that was refused has only settings and a result."""
        return self.fingerprint is not None or bool(self.checkpoint_steps())

    @property
    def fingerprint(self) -> str | None:
        """The data's fingerprint. A run that has one also has its encoding."""
        return self.provenance.get("data_fingerprint")

    @property
    def provenance(self) -> dict[str, str]:
        """The code, versions and data of its first start. Where a checkpoint repeats a key, that value wins."""
        return self.read_provenance_file() | next((one.trained_on for one in self._manifests()), {})

    def read_provenance_file(self) -> dict[str, str]:
        found = self._read_json(run_files.PROVENANCE)
        if not all(isinstance(value, str) for value in found.values()):
            raise Damaged(self.path / run_files.PROVENANCE, "it holds a value that is no text", REMEDY)
        return found

    def trained_on(self) -> dict[str, str]:
        """Returns the part of the provenance that says which data and encoding the weights belong to."""
        return {key: value for key, value in self.provenance.items() if key in _TRAINED_ON}

    def check_provenance(self) -> None:
        """Refuses a run with checkpoints that has lost the record of its data or its encoding."""
        if self.checkpoint_steps() and not {"data_fingerprint", "encoding_digest"} <= self.provenance.keys():
            what = "it is missing, or lacks the data's fingerprint or the encoding's checksum"
            raise Damaged(self.path / run_files.PROVENANCE, what, "restore it")

    @property
    def began_in_format_1(self) -> bool:
        return self.has_run and self.fingerprint is not None and "format" not in self.provenance

    def check_encoding(self) -> None:
        """Refuses a run whose encoding is not the one that it was trained with."""
        self.check_provenance()
        if self.has_intact_encoding():
            return
        remedy = "restore it" if self.began_in_format_1 else encoding.remedy_for(self.path)
        if source := self.read_settings().init_from:
            remedy = f"restore it, from a backup or from {self.with_step(source)[0].path / encoding.FOLDER}"
        raise Damaged(self.path / encoding.FOLDER, "its checksum is wrong", remedy)

    def stored_encoding(self) -> encoding.Encoding | None:
        """Returns the encoding that the run began with, or that it was given by `copy_encoding`."""
        return encoding.Encoding.read(self.path) if self.has_intact_encoding() else None

    def has_intact_encoding(self) -> bool:
        stated = self.provenance.get("encoding_digest")
        return (self.path / encoding.FOLDER).is_dir() and encoding.encoding_digest(self.path) == stated

    def read_settings(self) -> Settings:
        path = self.path / run_files.CONFIG
        if not self.has_run:
            best = self._read_json(run_files.SWEEP).get("best") if self.path.is_dir() else None
            hint = f"; it holds a sweep, whose best trial is {self.path / best.get('folder', '')}" if best else ""
            if (self.path / run_files.PROVENANCE).exists():
                raise Damaged(path, "it is missing", settings_file.REMEDY)
            raise RecsysError(f"{self.path} is not a run's folder{hint}")
        self.intact_manifests()  # a newer format explains unknown keys better than they do
        return settings_file.read(self.path)

    def warn_of_changed_settings(self, say: Callable[[str], None]) -> None:
        """Warns of a config.yaml whose checksum is wrong. It is no error, since its owner may have mended a path."""
        try:
            settings_file.verify(self.path)
        except Damaged as error:
            say(f"warning: {error}")

    def tidy(self) -> None:
        """Removes the partial files that a killed run has left."""
        folders = "checkpoints/*", "checkpoints/*/*", f"{encoding.FOLDER}/*", f"{run_files.RACE}/*"
        for written in (*folders, *(f"{name}.*" for name in (*_WRITTEN_WHOLE, run_files.EXPERIMENT))):
            for path in self.path.glob(f"{written}.partial"):
                remove(path)

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:09d}"

    def checkpoint_steps(self) -> list[int]:
        """Returns the saved steps, the latest first."""
        names = (_STEP.fullmatch(path.name) for path in self.path.glob("checkpoints/*"))
        return sorted((int(name[1]) for name in names if name), reverse=True)

    def intact_manifests(self) -> list[Manifest]:
        """Returns the checkpoints' manifests that can be read, the latest first."""
        return list(self._manifests())

    def _manifests(self) -> Iterator[Manifest]:
        for step in self.checkpoint_steps():
            with contextlib.suppress(Damaged):
                yield Checkpoint.open(self.checkpoint(step)).manifest

    def kept_step(self) -> int:
        """Returns the step of the best weights, or else of the last."""
        if not (steps := self.checkpoint_steps()):
            raise RecsysError(f"{self.path} has no checkpoint")
        best = [manifest.best_step for manifest in self.intact_manifests()[:1]]
        return next(step for step in (self.read_result().get("weights_step"), *best, steps[0]) if step is not None)

    def weights(self, step: int | None = None) -> Checkpoint:
        """Returns a checkpoint with verified weights: that of `step`, or else the kept one."""
        while True:  # a live run may replace the checkpoint between any two looks at its folder
            before = self.checkpoint_steps()
            try:
                return self._weights(step)
            except RecsysError:
                if self.checkpoint_steps() == before:
                    raise

    def _weights(self, step: int | None) -> Checkpoint:
        kept, steps = self.kept_step(), self.checkpoint_steps()
        step = kept if step is None else step
        others = ", ".join(str(other) for other in reversed(steps) if other != step)
        choices = f"; step=N takes the checkpoint of another step: {others}" if others else ""
        if step not in steps:
            raise RecsysError(f"{self.checkpoint(step)} does not exist{choices}")
        try:
            checkpoint = Checkpoint.open(self.checkpoint(step))
            if not self.read_result():
                checkpoint.held_open()
            checkpoint.verify(checkpoint.weight_files())
        except Damaged as error:
            raise RecsysError(f"{error}{choices or '; restore it, or train the run again'}") from None
        return checkpoint

    def read_result(self) -> dict[str, Any]:
        """Returns result.json, or an empty dict if there is none."""
        if result := self._read_json(run_files.RESULT):
            check_form(result, self.path / run_files.RESULT)
        return result

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError):
            remedy = f"restore it; {REMEDY}, unless it is of format 1" if name == run_files.PROVENANCE else REMEDY
            raise Damaged(self.path / name, "it is not JSON", remedy) from None
