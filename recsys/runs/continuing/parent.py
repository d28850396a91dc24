"""The run that `continue_from` names. Once the new one has a checkpoint, it reads only its own copy of it."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from recsys.checksums import Damaged, seal, verify
from recsys.config.run import Settings
from recsys.data import unseen
from recsys.data.carried import COUNTS, Carried
from recsys.data.encoding import FOLDER, Encoding
from recsys.data.paths import EVENTS, expand
from recsys.data.remote import is_remote
from recsys.errors import RecsysError
from recsys.files import remove, sync, whole_or_absent
from recsys.runs.checkpoint import Checkpoint
from recsys.runs.continuing import inheriting
from recsys.runs.continuing.lineage import REMEDY, Link, read_links, write_links
from recsys.runs.folder import RunFolder
from recsys.runs.origin import check_model_source, located_settings
from recsys.tracking import run_files
from recsys.tracking.mlflow_link import stored_run_id

_SETTINGS = "settings.yaml"


@dataclass(frozen=True)
class Parent:
    """It is cheap to find again: the files of a copy are verified by the methods that use them."""

    path: Path  # the run's folder, or the copy in the new run's; either has its encoding, counts and events
    checkpoint: Checkpoint | None  # None where `path` is the copy

    @classmethod
    def find(cls, continue_from: str, run_dir: str | None) -> "Parent":
        own, (run, step) = RunFolder(run_dir), RunFolder.with_step(continue_from)
        # By name, since a link such as runs/latest may lead to the new run by now.
        if own.path != run.path and own.checkpoint_steps() and (own.path / run_files.INHERITED).is_dir():
            return cls(own.path / run_files.INHERITED, None)
        if not run.path.is_dir():
            raise RecsysError(f"continue_from: {run.path} is not a folder")
        if run.path.resolve() == own.path.resolve():
            raise RecsysError("continue_from and run_dir are the same folder; give the new day a run_dir of its own")
        try:
            if run.read_settings().rehearsal is True:
                raise RecsysError(f"{run.path} is a rehearsal, trained on generated rows")
            if step is None and run.read_result().get("status") != "finished":
                raise RecsysError(f"{run.path} is not finished; resume it first, or name one of its checkpoints")
            run.check_encoding()
            return cls(run.path, Checkpoint.open(run.checkpoint(run.kept_step() if step is None else step)))
        except RecsysError as error:
            raise RecsysError(f"continue_from: {error}") from None

    @classmethod
    def of(cls, settings: Settings) -> "Parent | None":
        return cls.find(settings.continue_from, settings.run_dir) if settings.continue_from else None

    @property
    def run(self) -> RunFolder:
        return RunFolder(str(self.path))

    @cached_property
    def values(self) -> dict[str, Any]:
        """The settings that it passes on."""
        if self.checkpoint:
            return inheriting.passed_on(located_settings(self.run), self.checkpoint.manifest)
        verify(self.path, [_SETTINGS], REMEDY)
        try:
            return dict(yaml.safe_load((self.path / _SETTINGS).read_bytes()))
        except (FileNotFoundError, yaml.YAMLError, TypeError, ValueError):
            raise Damaged(self.path / _SETTINGS, "it is missing, or holds no settings", REMEDY) from None

    @cached_property
    def lineage(self) -> list[Link]:
        """The runs before the new one, the first one first."""
        if not self.checkpoint:
            return read_links(self.path)
        earlier = read_links(self.path / run_files.INHERITED) if self.run.read_settings().continue_from else []
        manifest, digest = self.checkpoint.manifest, self.run.read_result().get("weights_digest")
        return [*earlier, Link.of(self.run, manifest.step, digest, manifest.trainer.get("before"))]

    def check(self, settings: Settings, say: Callable[[str], None]) -> None:
        """Refuses settings that cannot go on from it. Those of a run that has begun were checked then."""
        if not self.checkpoint:
            return
        before, source = self.run.read_settings(), str(self.path)
        inheriting.check_changes(before, settings, Encoding.read(self.path).columns, source)
        inheriting.check_schedules(settings, self.checkpoint.manifest.step, source)
        check_model_source(self.run, before, say)
        self.run.warn_of_changed_settings(say)
        of_data = before.as_dict()["data"]
        if (of_data.get("histories") or of_data.get("join")) and not (self.path / EVENTS).is_dir():
            raise RecsysError(f"continue_from: {self.path / EVENTS} is missing; restore it, or name an earlier run")
        least = [of_data.get("min_count"), *(one["min_count"] for one in of_data.get("features", {}).values())]
        if max(filter(None, least), default=1) > 1 and not (self.path / COUNTS).is_dir():
            if Encoding.read(self.path).vocabularies() and not (self.run.began_in_format_1 or before.init_from):
                raise Damaged(self.path / COUNTS, "it is missing", "resume that run to write it again")
            say(f"{self.path} stores no counts of its rare ids, so counting towards data.min_count starts here")

    def carried(self, settings: Settings, say: Callable[[str], None]) -> Carried:
        """Returns what the new run's data is prepared with, after verifying all of the copy.

        A side table that is not given anew, and is no longer where it was, is taken as it was stored.
        """
        if not self.checkpoint:
            verify(self.path, remedy=REMEDY)
        stored = []
        for name, join in getattr(settings.data, "join", {}).items():
            if list(join.path) == self.values["data"]["join"][name]["path"] and not all(map(_exists, join.path)):
                say(f"warning: data.join.{name}.path ({join.path[0]}) is gone, so the earlier run's copy is used")
                stored.append(name)
        return Carried(self.path, tuple(link.day for link in self.lineage), tuple(stored))

    def provenance(self) -> dict[str, str]:
        """Returns what the new run records of it, which MLflow shows as tags."""
        assert self.checkpoint is not None
        tracked = stored_run_id(self.path)
        return {
            "lineage.parent": self.lineage[-1].run_dir,
            "lineage.parent_step": str(self.checkpoint.manifest.step),
            "lineage.parent_digest": self.checkpoint.digest(),
            **({"lineage.parent_mlflow_run": tracked} if tracked else {}),
            "lineage.first": self.lineage[0].run_dir,
            "lineage.earlier_runs": str(len(self.lineage)),
        }

    def copy_into(self, own: RunFolder) -> None:
        """Gives the new run all that it needs to compose its settings and prepare its data again."""
        remove(target := own.path / run_files.INHERITED)
        with whole_or_absent(target) as copy:
            copy.mkdir()
            for path in filter(Path.exists, (self.path / name for name in (FOLDER, COUNTS, EVENTS, unseen.FILE))):
                if path.is_dir():
                    shutil.copytree(path, copy / path.name, copy_function=shutil.copyfile)
                    (copy / path.name).chmod(copy.stat().st_mode)  # the old run may be read-only
                else:
                    shutil.copyfile(path, copy / path.name)
            (copy / _SETTINGS).write_text(yaml.safe_dump(self.values, sort_keys=False))
            write_links(copy, self.lineage)
            seal(copy)
            for path in copy.rglob("*"):
                sync(path)


def _exists(pattern: str) -> bool:
    try:
        return is_remote(pattern) or bool(expand(pattern, ""))
    except RecsysError:
        return False
