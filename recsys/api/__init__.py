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
    """Trains a model as the command does, or resumes the one in `run_dir`.

    `data` is a path, a list of paths, or a pandas, Polars or Arrow table; so are `valid`, `test`, and each side table
    in `join`. `overrides` are the command line's, such as "model=dcnv2", and `config_dir` is its --config-dir.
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
    """Chooses a model and its settings on validation rows, and gives the winner's run. It takes what `train` takes."""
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
    """Returns a run's model, with its best weights or those of `step`. It scores `batch_size` rows at once."""
    with as_library():
        from recsys.api.model import LoadedModel

        return LoadedModel(run_dir, step, batch_size)
