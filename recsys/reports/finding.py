"""The run folders below the paths that the user names."""

import glob
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from recsys.data import encoding
from recsys.data.paths import expand, natural_order
from recsys.errors import RecsysError
from recsys.runs.folder import RunFolder
from recsys.tracking import run_files


def common_folder(patterns: Sequence[str]) -> Path:
    """Returns the deepest folder that holds all that the patterns could match, whatever they match today."""
    paths = [Path(pattern).expanduser() for pattern in patterns]
    fixed = [
        path if path.exists() else Path(*itertools.takewhile(lambda part: not glob.has_magic(part), path.parts))
        for path in paths
    ]
    return Path(os.path.commonpath([_absolute(path) for path in fixed]))


def find_runs(patterns: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Returns each run once, however many ways lead to it, and a warning for each folder that cannot be searched."""
    found: list[Path] = []
    faults: list[OSError] = []
    seen: set[Path] = set()
    for pattern in patterns:
        if not (tops := [path for path in expand(pattern, "input") if path.is_dir()]):
            raise RecsysError(f"input: {pattern} is not a folder; name the folder that holds the runs")
        for top in tops:
            for name, inside, names in os.walk(_absolute(top), onerror=faults.append, followlinks=True):
                if (real := Path(name).resolve()) in seen:
                    inside.clear()
                    continue
                seen.add(real)
                inside.sort()
                if _is_run(Path(name), set(names)):
                    found.append(Path(name))
                    inside[:] = [one for one in inside if one not in ("checkpoints", encoding.FOLDER)]
                if Path(name, run_files.RACE, run_files.RACE_RECORD).exists():  # the run stands for its candidates
                    inside.remove(run_files.RACE)
    warnings = [f"{fault.filename} could not be searched for runs: {fault.strerror}." for fault in faults]
    if not found:
        raise RecsysError(" ".join([f"input: there is no run in or below {', '.join(patterns)}", *warnings[:1]]))
    return sorted(found, key=natural_order), warnings


def _absolute(path: Path) -> Path:
    """Links stay as the user spelled them, so that runs keep their names."""
    return path.resolve() if ".." in path.parts else path.absolute()


def _is_run(folder: Path, names: set[str]) -> bool:
    """Also accepts a run that has lost a file, or that failed before it began."""
    if folder.name == "artifacts" and run_files.PROVENANCE not in names:
        return False  # MLflow's copy of a run's config.yaml and result.json
    if len(names & {run_files.CONFIG, run_files.PROVENANCE, run_files.RESULT}) > 1:
        return True
    try:
        return run_files.CONFIG in names and RunFolder(str(folder)).has_run
    except OSError:
        return True  # reading it will say what is wrong
