"""`recsys.train`: arguments become overrides, and tables files, for the `train` command."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys.api import PathLike, load
from recsys.api.tables import paths_or_frame, store_frame
from recsys.commands.train import train
from recsys.composition import chosen_data, compose, literal
from recsys.config.sources import TextSource
from recsys.data.reading.frames import Frame
from recsys.errors import RecsysError
from recsys.runs.folder import RunFolder

if TYPE_CHECKING:
    from recsys.api.model import LoadedModel


@dataclass(frozen=True)
class FinishedRun:
    run_dir: Path
    result: dict[str, Any] = field(repr=False)  # what its result.json holds

    def __fspath__(self) -> str:
        return str(self.run_dir)

    def load(self) -> "LoadedModel":
        return load(self.run_dir)


def train_on(
    tables: Mapping[str, Any],
    label: str | None,
    overrides: Sequence[str],
    run_dir: PathLike | None,
    config_dir: PathLike | None,
) -> FinishedRun:
    """`tables` are by the keys of their paths."""
    if not isinstance(overrides, list | tuple) or not all(isinstance(one, str) for one in overrides):
        raise RecsysError(f'overrides must be a list of text, such as ["model=dcnv2"], got {overrides!r}')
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
    for key in keys & values.keys():
        raise RecsysError(f"{key} is given both as an argument and in overrides; leave one of them out")
    first = [f"hydra.searchpath={literal([f'file://{Path(config_dir).absolute()}'])}"] if config_dir else []
    if given and not keys & {"data", "continue_from"} and chosen_data([*first, *overrides]) == "synthetic":
        first.append("data=table")

    def composed() -> Any:
        own = (f"{'++' * key.startswith('data.join')}{key}={literal(value)}" for key, value in values.items())
        return compose([*first, *overrides, *own])

    settings, names = composed(), {}
    for key, frame in ((key, own) for key, own in given.items() if isinstance(own, Frame)):
        if not isinstance(settings.data, TextSource):
            raise RecsysError(f"data={settings.data.kind} reads files; a frame needs data=table")
        values[key] = [path := str(store_frame(frame, settings.data.cache_dir, _may_be_unread(settings.data, frame)))]
        names[path] = str(frame.path)
    settings = composed() if names else settings
    folder = RunFolder(settings.run_dir).path
    try:
        return FinishedRun(folder.absolute(), train(settings.replace(run_dir=settings.run_dir or str(folder))))
    except RecsysError as error:
        raise RecsysError(_of_frames(str(error), names)) from error.__cause__


def _may_be_unread(settings: TextSource, frame: Frame) -> Sequence[str]:
    """Where the features are declared, any column may be one that nothing reads."""
    is_declared = getattr(settings, "categorical", ()) is not None
    named = {
        *getattr(settings, "dense", ()),
        *(getattr(settings, "categorical", None) or ()),
        getattr(settings, "label", None),
    }
    return [name for name in frame.names if name not in named] if is_declared else getattr(settings, "ignore", ())


def _of_frames(message: str, names: Mapping[str, str]) -> str:
    """Names a frame in place of the file that holds it, and counts its rows from 0."""
    for path, name in names.items():
        message = message.replace(str(Path(path).absolute()), name).replace(path, name)
    in_frame = rf"((?:{'|'.join(map(re.escape, names.values()))}), row )([\d,]*\d)"
    return re.sub(in_frame, lambda at: f"{at[1]}{int(at[2].replace(',', '')) - 1:,}", message) if names else message
