"""Using a run from any folder: its relative paths, and the user's model, are where it was started."""

import glob
import os
import sys
from pathlib import Path

from recsys.config.run import Settings
from recsys.config.sources import FileSource
from recsys.data.paths import KEYS
from recsys.runs.folder import RunFolder


def located_settings(folder: RunFolder) -> Settings:
    """With paths that hold here, and a model that imports. If the folder that it began in is gone, this one serves."""
    settings, began_in = folder.read_settings(), Path(folder.provenance.get("working_directory", "."))
    if not began_in.is_dir() or began_in.resolve() == Path.cwd():
        return settings
    if str(began_in) not in sys.path:
        sys.path.append(str(began_in))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), str(began_in))))

    def located(pattern: str) -> str:
        path = began_in / Path(pattern).expanduser()
        return str(path if path.exists() else Path(glob.escape(str(began_in)), Path(pattern).expanduser()))

    if isinstance(settings.data, FileSource):
        stored = settings.data.model_dump(
            include={key.removeprefix("data.") for key in KEYS.values()}, exclude_none=True
        )
        settings = settings.replace(data={key: [*map(located, paths)] for key, paths in stored.items()})
    return settings.replace(init_from=settings.init_from and located(settings.init_from))
