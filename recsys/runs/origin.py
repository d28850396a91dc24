"""Using a run from any folder: its relative paths, and the user's model, are where it was started."""

import glob
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from recsys.config.model import UserModel
from recsys.config.run import Settings
from recsys.config.sources import FileSource
from recsys.data.paths import PATH_FIELDS, given_paths
from recsys.data.remote import is_remote
from recsys.errors import RecsysError, did_you_mean
from recsys.runs.folder import RunFolder
from recsys.tracking.model_source import changed_source, source_files
from recsys.tracking.provenance import edited_model
from recsys.tracking.run_files import MODEL_SOURCE


def located_settings(folder: RunFolder) -> Settings:
    """Returns settings whose paths and model work from here. If the run's first folder is gone, this one serves."""
    settings, began_in = folder.read_settings(), Path(folder.provenance.get("working_directory", "."))
    if (parent := folder.provenance.get("lineage.parent")) and Path(parent).is_dir():  # a link may have moved on
        step = int(folder.provenance["lineage.parent_step"])
        settings = settings.replace(continue_from=str(RunFolder(parent).checkpoint(step)))
    if not began_in.is_dir() or began_in.resolve() == Path.cwd():
        return settings
    if isinstance(settings.model, UserModel) and str(began_in) not in sys.path:
        sys.path.append(str(began_in))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(began_in))))

    def located(pattern: str) -> str:
        if is_remote(pattern):
            return pattern
        path = began_in / Path(pattern).expanduser()
        return str(path if path.exists() else Path(glob.escape(str(began_in)), Path(pattern).expanduser()))

    if (cache := began_in / Path(settings.data.cache_dir).expanduser()).is_dir():
        settings = settings.replace(data={"cache_dir": str(cache)})
    if isinstance(settings.data, FileSource):
        stored = given_paths(settings.data)
        settings = settings.replace(data={PATH_FIELDS[split]: [*map(located, stored[split])] for split in stored})
    joins = getattr(settings.data, "join", {})
    settings = with_side_tables(settings, {name: [*map(located, join.path)] for name, join in joins.items()})
    others = {key: getattr(settings, key) for key in ("init_from", "continue_from")}
    return settings.replace(**{key: str(began_in / Path(path).expanduser()) for key, path in others.items() if path})


def with_side_tables(settings: Settings, paths: Mapping[str, Sequence[str]]) -> Settings:
    """Returns the settings with these paths for their joins."""
    joins = settings.as_dict()["data"].get("join", {})
    for name, own in paths.items():
        if name not in joins:
            raise RecsysError(f"data.join: the run has no side table {name}" + did_you_mean(name, joins))
        joins[name]["path"] = list(own)
    return settings.replace(data={"join": joins}) if paths else settings


def check_model_source(folder: RunFolder, settings: Settings, say: Callable[[str], None]) -> None:
    """Says if the user's model, wherever it is imported from now, is not the one that the run began with."""
    target, copy = settings.model.target, folder.path / MODEL_SOURCE
    files = source_files(target)
    if copy.is_dir() and not files:
        raise RecsysError(f"model._target_: cannot find {target}; to use the run's copy of it, set PYTHONPATH={copy}")
    changed = [
        f"{path} has changed since the run began ({old} is its copy)"
        for path, old in changed_source(target, folder.path)
    ]
    if not copy.is_dir() and (path := edited_model(folder.provenance, files.values())):
        changed = [f"{path} has changed since the run began"]
    for what in changed:
        say(f"warning: {what}, so its weights may mean something else")
