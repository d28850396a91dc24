"""The folder that holds everything about one run."""

import contextlib
import json
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from recsys.checksums import Damaged, checksum_of
from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.data import encoding
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.files import LOCK, held, remove, workplace, write_whole
from recsys.runs import data_files
from recsys.runs.checkpoint import Checkpoint, Manifest
from recsys.runs.result import FIELDS, REMEDY, check_form
from recsys.tracking import metrics_file, run_files
from recsys.tracking.model_source import store_source
from recsys.tracking.provenance import provenance

_MARK = "# The settings of the run in this folder, as recsys resolved them.\n"
_CHECKSUM = "# Their checksum: "
_SETTINGS_REMEDY = "restore it from a backup, or from the artifacts of its MLflow run"
_STEP = re.compile(r"step-(\d{9,})")
_OF_DATA = "format", "data_fingerprint", "encoding_digest"  # keys of the provenance
_WRITTEN_WHOLE = *run_files.ALL, run_files.MODEL_SOURCE, run_files.INHERITED, *data_files.NAMES


def _header(settings: str) -> str:
    return f"{_MARK}{_CHECKSUM}{checksum_of(settings)}\n"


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
            raise Damaged(self.path / run_files.CONFIG, "it is missing", _SETTINGS_REMEDY)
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
        """The code, versions and data of its first start. Of the data, a checkpoint's verified copy counts."""
        return self._provenance_file() | next((one.trained_on for one in self._manifests()), {})

    def _provenance_file(self) -> dict[str, str]:
        found = self._read_json(run_files.PROVENANCE)
        if not all(isinstance(value, str) for value in found.values()):
            raise Damaged(self.path / run_files.PROVENANCE, "it holds a value that is no text", REMEDY)
        return found

    def trained_on(self) -> dict[str, str]:
        return {key: value for key, value in self.provenance.items() if key in _OF_DATA}

    def check_provenance(self) -> None:
        """Refuses weights of which it is not known any more what data and encoding they belong to."""
        if self.checkpoint_steps() and not {"data_fingerprint", "encoding_digest"} <= self.provenance.keys():
            what = "it is missing, or lacks the data's fingerprint or the encoding's checksum"
            raise Damaged(self.path / run_files.PROVENANCE, what, "restore it")

    @property
    def began_in_format_1(self) -> bool:
        return self.has_run and self.fingerprint is not None and "format" not in self.provenance

    def check_encoding(self) -> None:
        self.check_provenance()
        if self._encoding_is_intact():
            return
        remedy = "restore it" if self.began_in_format_1 else encoding.remedy_for(self.path)
        if source := self.read_settings().init_from:
            remedy = f"restore it, from a backup or from {self.with_step(source)[0].path / encoding.FOLDER}"
        raise Damaged(self.path / encoding.FOLDER, "its checksum is wrong", remedy)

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
            hint = f"; it holds a sweep, whose best trial is {self.path / best.get('folder', '')}" if best else ""
            if (self.path / run_files.PROVENANCE).exists():
                raise Damaged(path, "it is missing", _SETTINGS_REMEDY)
            raise RecsysError(f"{self.path} is not a run's folder{hint}")
        self.intact_manifests()  # a newer format explains unknown keys better than they do
        try:
            return parse_settings(dict(yaml.safe_load(path.read_bytes())))
        except (RecsysError, yaml.YAMLError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise RecsysError(f"{path} does not hold a run's settings: {cause}. To go on, {_SETTINGS_REMEDY}") from None

    def check_settings_are_intact(self) -> None:
        """Refuses a config.yaml whose checksum is wrong. That of format 1 has none."""
        path = self.path / run_files.CONFIG
        first, second, *rest = [*path.read_text("utf-8", "replace").splitlines(keepends=True), "", ""]
        if second.startswith("#") and first + second != _header("".join(rest)):
            remedy = f"{_SETTINGS_REMEDY}. If you edited it on purpose, remove its second line"
            raise Damaged(path, "its checksum is wrong", remedy)

    def warn_of_changed_settings(self, say: Callable[[str], None]) -> None:
        """The weights serve whatever the file says, and its owner may have mended a path in it."""
        try:
            self.check_settings_are_intact()
        except Damaged as error:
            say(f"warning: {error}")

    def begin(
        self, settings: Settings, data: Splits, resumed: Manifest | None = None, origin: Mapping[str, str] | None = None
    ) -> None:
        """Starts or resumes the run. What was logged after the checkpoint that it resumes from is dropped.

        `origin` says where its first weights come from, for the provenance.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        if resumed and not self._encoding_is_intact():
            self._write_encoding_again(data)
        (self.path / run_files.RESULT).unlink(missing_ok=True)
        self.tidy()
        self._write_settings(settings.as_dict())
        if not self.fingerprint:
            store_source(settings.model.target, self.path)
        source = self.with_step(other)[0].path if (other := settings.init_from or settings.continue_from) else None
        for name in data_files.lacking(self.path, data) if self.fingerprint else data_files.names_for(data):
            data_files.write(name, self.path, data, source)
        known = self.provenance
        if not (self.fingerprint and self._encoding_is_intact()):
            data.encoding.write(self.path, vocabularies_in=data.folder)
            digests = {"data_fingerprint": data.fingerprint, "encoding_digest": encoding.encoding_digest(self.path)}
            known = provenance(settings) | known | digests
        elif not self._provenance_file():
            known = provenance(settings) | known
        if (known := known | dict(origin or {})) != self._provenance_file():
            self._write_json(run_files.PROVENANCE, known)
        metrics_file.rewind(self.path, *((resumed.metrics_bytes, resumed.step) if resumed else (0, 0)))

    def _write_encoding_again(self, data: Splits) -> None:
        """The weights fit no other encoding than the one that they were trained with."""
        own = self.path / encoding.FOLDER
        with workplace(own) as new:
            new.mkdir()
            data.encoding.write(new, vocabularies_in=data.folder)
            if encoding.encoding_digest(new) != self.provenance["encoding_digest"]:
                raise Damaged(own, "its checksum is wrong, and its data is encoded otherwise now", "restore it")
            remove(own)
            (new / encoding.FOLDER).rename(own)

    def lost_files(self, data: Splits) -> list[str]:
        """Returns what a finished run lacks or has damaged, and would get back from its data by resuming."""
        lost = [] if self.began_in_format_1 else data_files.lacking(self.path, data)
        lost += [] if self._provenance_file() == self.provenance else [run_files.PROVENANCE]
        return lost if self._encoding_is_intact() else [encoding.FOLDER, *lost]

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
        write_whole(self.path / run_files.CONFIG, _header(text) + text)

    def tidy(self) -> None:
        """Removes what a kill has left of its own files."""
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

    def write_result(self, **fields: Any) -> dict[str, Any]:
        step = fields.get("weights_step")
        weights = str(self.checkpoint(step).relative_to(self.path)) if step is not None else None
        self._write_json(run_files.RESULT, result := dict.fromkeys(FIELDS) | fields | {"weights": weights})
        return result

    def read_result(self) -> dict[str, Any]:
        """Returns result.json, or an empty dict if there is none."""
        if result := self._read_json(run_files.RESULT):
            check_form(result, self.path / run_files.RESULT)
        return result

    def close_unfinished(self, status: str, stop_reason: str, error: str | None = None) -> None:
        """Records the end once the workers are gone. The chief may have written no result, or blamed wrongly."""
        self.tidy()
        result = self.read_result() or self._result_from_files()
        if result.get("status") not in ("finished", "diverged"):
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                self.write_result(**result | {"status": status, "stop_reason": stop_reason, "error": error})

    def _result_from_files(self) -> dict[str, Any]:
        settings, lines = self.read_settings(), metrics_file.read_lines(self.path)
        latest = next(iter(self.intact_manifests()), None)
        best = latest.trainer["stopping"]["best"] if latest and latest.best_step is not None else {}
        return {
            "steps": max([latest.step if latest else 0, *(line["step"] for line in lines)]),
            "rehearsal": settings.rehearsal,
            "workers": settings.strategy.workers,
            "weights_step": latest and latest.best_step,
            "valid": best.get("metrics"),
        }

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / name).read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError):
            remedy = f"restore it; {REMEDY}, unless it is of format 1" if name == run_files.PROVENANCE else REMEDY
            raise Damaged(self.path / name, "it is not JSON", remedy) from None

    def _write_json(self, name: str, values: dict[str, Any]) -> None:
        write_whole(self.path / name, json.dumps(values, indent=2, allow_nan=False) + "\n")
