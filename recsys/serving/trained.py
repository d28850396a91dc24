"""A run's model, rebuilt from its folder. Whatever can be checked without TensorFlow is checked first."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from recsys.config.commands import UsingRun
from recsys.config.run import Settings
from recsys.config.sources import FileSource
from recsys.data.encoding import Encoding
from recsys.data.multi_hot import Expansion
from recsys.data.paths import EVENTS, KEYS, expand, files_of, named_paths, side_files
from recsys.data.remote import is_remote, with_local_paths
from recsys.data.schema import Schema
from recsys.errors import RecsysError
from recsys.runs.checkpoint import Checkpoint
from recsys.runs.folder import RunFolder
from recsys.runs.origin import check_model_source, located_settings
from recsys.tasks import task_of
from recsys.tasks.task import Task


@dataclass(frozen=True)
class Trained:
    folder: RunFolder
    settings: Settings
    encoding: Encoding
    checkpoint: Checkpoint
    expansion: Expansion | None

    @classmethod
    def open(cls, using: UsingRun, say: Callable[[str], None]) -> "Trained":
        folder = RunFolder(using.run_dir)
        settings, checkpoint = located_settings(folder), folder.weights(using.step)
        folder.check_encoding()
        folder.warn_of_changed_settings(say)
        encoding, lengths = Encoding.read(folder.path), getattr(settings.data, "multi_hot", None)
        if settings.rehearsal:
            say(f"warning: {folder.path} is a rehearsal, trained on generated rows")
        if folder.read_result().get("status") != "finished":
            say(f"warning: {folder.path} is not finished; the weights of step {checkpoint.manifest.step:,} are used")
        check_model_source(folder, settings, say)
        expansion = Expansion(encoding.schema, lengths, settings.data.cache_dir, say) if lengths else None
        return cls(folder, settings, encoding, checkpoint, expansion)

    @property
    def training_files(self) -> list[Path]:
        """The run's training files that are still there."""
        return _files(self.settings, "train")

    def has_read(self, path: Path) -> bool:
        """Whether the file is among the run's data, also in a copy of the folder that the run began in."""
        both = self.settings, self.folder.read_settings()
        files: Iterable[Path] = (
            file for settings in both for split in (*KEYS, "join") for file in _files(settings, split)
        )
        files = itertools.chain(files, (self.folder.path / EVENTS).glob("*"))
        return path.resolve() in {file.resolve() for file in files}

    def side_tables_with(self, path: Path) -> list[str]:
        """Returns the names of the joins that read this file."""
        with contextlib.suppress(RecsysError):
            if isinstance(self.settings.data, FileSource):
                sides = side_files(with_local_paths(self.settings.data, None))
                return [name for name, files in sides.items() if path.resolve() in map(Path.resolve, files)]
        return []

    def check_output(self, output: Path, read: Mapping[str, Sequence[str]]) -> None:
        """Refuses a file that would replace a part of what these keys name, or of the run's own data."""
        patterns = ((key, one) for key, own in read.items() for one in own if not is_remote(one))
        inputs = {path.resolve() for key, one in patterns for path in expand(one, key)}
        if inputs & {output.resolve(), *output.resolve().parents} or output.is_dir():
            raise RecsysError(f"output: {output} is a folder, or would be part of the input; name another file")
        if self.has_read(output):
            raise RecsysError(f"output: {output} is among the run's own data; name another file")

    @functools.cached_property
    def task(self) -> Task:
        return task_of(self.settings.tasks)

    @property
    def schema(self) -> Schema:
        schema = self.expansion.schema if self.expansion else self.encoding.schema
        return schema.with_widths(getattr(self.settings.data, "widths", {}))


def _files(settings: Settings, split: str) -> list[Path]:
    with contextlib.suppress(RecsysError):
        if isinstance(settings.data, FileSource):
            data = with_local_paths(settings.data, None)
            if split == "join":
                return [file for files in side_files(data).values() for file in files]
            return files_of(named_paths(data).get(split, []), split)
    return []
