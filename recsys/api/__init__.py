"""The Python interface. What it stands on is imported by the first call, so that `import recsys` is quick."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from recsys.api.library import as_library
from recsys.errors import RecsysError

if TYPE_CHECKING:
    from recsys.api.model import LoadedModel
    from recsys.api.training import FinishedRun

PathLike = str | os.PathLike[str]


def train(
    data: Any = None,
    label: str | None = None,
    overrides: Sequence[str] = (),
    run_dir: PathLike | None = None,
    *,
    valid: Any = None,
    test: Any = None,
    join: Mapping[str, Any] | None = None,
    config_dir: PathLike | None = None,
) -> "FinishedRun":
    """Trains a model as the command does, or resumes the one in `run_dir`, and returns a `FinishedRun`. `data`,
    `valid`, `test` and each named side table in `join` are paths or data frames. `overrides` are the command line's,
    such as "model=dcnv2".

    `data` implies `data=table`, unless an override or an experiment chooses another reader of files. Leave `label` out
    where the overrides give `tasks`. A side table also needs its key, as in "+data.join.users.key=user_id".
    `config_dir` is the command's --config-dir. Sweeps need the command.

    A frame is first written as Parquet to `frames/` in `data.cache_dir`, under a digest of its content, so that workers
    can read it and the same rows are prepared once. Resuming, `split="test"` and `rerun` need that file.

    Ctrl-C, a notebook's stop button, SIGTERM and SIGHUP save the run and raise `KeyboardInterrupt`, unless your program
    has its own handler for the signal. The working folder, signal handlers, logging, cores and random generators are
    left as they were. TensorFlow's start-up variables are set where you have not set them, and glibc is told to keep
    freed memory.
    """
    with as_library():
        from recsys.api.training import train_on
        from recsys.commands.train import train as command

        return train_on(command, _by_key(data, valid, test, join), label, overrides, run_dir, config_dir)


def auto(
    data: Any = None,
    label: str | None = None,
    overrides: Sequence[str] = (),
    run_dir: PathLike | None = None,
    *,
    valid: Any = None,
    test: Any = None,
    join: Mapping[str, Any] | None = None,
    config_dir: PathLike | None = None,
) -> "FinishedRun":
    """Chooses a model and its settings on validation rows, and returns the winner's `FinishedRun`."""
    with as_library():
        from recsys.api.training import train_on
        from recsys.tuning.command import auto as command

        return train_on(command, _by_key(data, valid, test, join), label, overrides, run_dir, config_dir)


def _by_key(data: Any, valid: Any, test: Any, join: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(join, Mapping | None):
        raise RecsysError(f"join must be a dict of side tables by their names, got {type(join).__name__}")
    tables = {"data.path": data, "data.valid_path": valid, "data.test_path": test}
    tables |= {f"data.join.{name}.path": table for name, table in (join or {}).items()}
    return {key: own for key, own in tables.items() if own is not None}


def load(run_dir: PathLike, step: int | None = None, batch_size: int = 4096) -> "LoadedModel":
    """Returns a `LoadedModel` with the run's best weights, or those of `step`. It scores `batch_size` rows at once."""
    with as_library():
        from recsys.api.model import LoadedModel

        return LoadedModel(run_dir, step, batch_size)
