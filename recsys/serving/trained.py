"""A run's model, rebuilt from its folder. Whatever can be checked without TensorFlow is checked first."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from recsys.config.commands import UsingRun
from recsys.config.run import Settings
from recsys.config.sources import FileSource
from recsys.data.encoding import Encoding
from recsys.data.multi_hot import Expansion
from recsys.data.paths import KEYS, files_of, named_paths
from recsys.data.schema import Schema
from recsys.errors import RecsysError
from recsys.runs.checkpoint import Checkpoint
from recsys.runs.folder import RunFolder
from recsys.runs.origin import located_settings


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
        encoding, lengths = Encoding.read(folder.path), getattr(settings.data, "multi_hot", None)
        if settings.rehearsal:
            say(f"warning: {folder.path} is a rehearsal, trained on generated rows")
        if folder.read_result().get("status") != "finished":
            say(f"warning: {folder.path} is not finished; the weights of step {checkpoint.manifest.step:,} are used")
        expansion = Expansion(encoding.schema, lengths, settings.data.cache_dir, say) if lengths else None
        return cls(folder, settings, encoding, checkpoint, expansion)

    @property
    def training_files(self) -> list[Path]:
        """Those that are still there."""
        return _files(self.settings, "train")

    def has_read(self, path: Path) -> bool:
        """Also if it is a copy of the run's data, in a copy of the folder that the run began in."""
        both = self.settings, self.folder.read_settings()
        return path.resolve() in {
            one.resolve() for settings in both for split in KEYS for one in _files(settings, split)
        }

    @property
    def schema(self) -> Schema:
        """Of the rows that the model reads."""
        return self.expansion.schema if self.expansion else self.encoding.schema


def _files(settings: Settings, split: str) -> list[Path]:
    with contextlib.suppress(RecsysError):
        if isinstance(settings.data, FileSource):
            return files_of(named_paths(settings.data).get(split, []), split)
    return []
