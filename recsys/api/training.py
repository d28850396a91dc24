"""`recsys.train` and `recsys.auto`: arguments become overrides, and tables files, for their commands."""

import functools
import gc
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys.api import PathLike, load
from recsys.api.seeds import keeping_seeds
from recsys.api.tables import StoredFrame, paths_or_frame
from recsys.composition import chosen_data, compose, literal, search_path
from recsys.config.run import Settings
from recsys.config.sources import TextSource
from recsys.data.reading.frames import Frame
from recsys.errors import RecsysError
from recsys.runs.folder import RunFolder

if TYPE_CHECKING:
    from recsys.api.model import LoadedModel


@dataclass(frozen=True)
class FinishedRun:
    """Has the `run_dir`, the `result` that its result.json holds, and `load()`."""

    run_dir: Path
    result: dict[str, Any] = field(repr=False)  # what its result.json holds

    def __fspath__(self) -> str:
        return str(self.run_dir)

    def load(self) -> "LoadedModel":
        return load(self.run_dir)


def train_on(
    command: Callable[[Settings], dict[str, Any]],
    tables: Mapping[str, Any],
    label: str | None,
    overrides: Sequence[str],
    run_dir: PathLike | None,
    config_dir: PathLike | None,
) -> FinishedRun:
    """`tables` are by the keys of their paths."""
    if not isinstance(overrides, list | tuple) or not all(isinstance(one, str) for one in overrides):
        raise RecsysError(f'overrides must be a list of text, such as ["model=dcnv2"], got {overrides!r}')
    if not isinstance(label, str | int | None):
        raise RecsysError(f"label must be the name of a column, got {type(label).__name__}")
    given = {
        key: paths_or_frame(own, "the frame" if key == "data.path" else f"the frame for {key}")
        for key, own in tables.items()
    }
    values: dict[str, Any] = {
        key: [str(own.path)] if isinstance(own, Frame) else list(own) for key, own in given.items()
    }
    values |= {"data.label": str(label)} if label is not None else {}
    values |= {"run_dir": os.fspath(run_dir)} if run_dir is not None else {}
    keys = {one.lstrip("+").partition("=")[0] for one in overrides}
    if twice := keys & values.keys():
        raise RecsysError(f"{min(twice)} is given both as an argument and in overrides; leave one of them out")
    first = search_path(config_dir)
    if given and not keys & {"data", "continue_from"} and chosen_data([*first, *overrides]) == "synthetic":
        first.append("data=table")

    def composed() -> Settings:
        own = (f"{'++' * key.startswith('data.join')}{key}={literal(value)}" for key, value in values.items())
        return compose([*first, *overrides, *own])

    settings, stored = composed(), []
    for key, frame in ((key, own) for key, own in given.items() if isinstance(own, Frame)):
        if not isinstance(settings.data, TextSource):
            raise RecsysError(f"data={settings.data.kind} reads files; a frame needs data=table")
        stored.append(StoredFrame.of(frame, settings.data.cache_dir))
        values[key] = [str(stored[-1].path)]
    settings = composed() if stored else settings
    folder = RunFolder(settings.run_dir).path
    try:
        with keeping_seeds(settings.model):
            return FinishedRun(folder.absolute(), command(settings.replace(run_dir=settings.run_dir or str(folder))))
    except RecsysError as error:
        message = functools.reduce(lambda text, frame: frame.reworded(text), stored, str(error))
        raise RecsysError(message) from error.__cause__
    finally:
        gc.collect()  # graphs hold their tables in cycles, and the next run may need the memory
