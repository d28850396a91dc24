"""The files and folders that a setting names."""

import collections
import glob
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from recsys.config.sources import FileSource
from recsys.errors import RecsysError

PATH_FIELDS = {"train": "path", "valid": "valid_path", "test": "test_path"}
KEYS = {split: f"data.{field}" for split, field in PATH_FIELDS.items()}
EVENTS = "stored_events"  # the folder of side tables and last events, in the cache and in a run
_SPLIT_NAMES = {"train": "train", "valid": "valid", "val": "valid", "validation": "valid", "test": "test"}
_EXTENSIONS = re.compile(r"(\.(csv|tsv|txt|parquet|gz|zst|bz2|zip))+$")


def natural_order(path: Path) -> list[str | int]:
    """Sorts day_2 before day_10, since the order of the files is the order of the rows."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def given_paths(settings: FileSource) -> dict[str, tuple[str, ...]]:
    return {split: given for split, field in PATH_FIELDS.items() if (given := getattr(settings, field))}


def side_files(settings: FileSource, without: Collection[str] = ()) -> dict[str, list[Path]]:
    """Returns the files of each join."""
    joins = {name: join for name, join in getattr(settings, "join", {}).items() if name not in without}
    return {name: files_named(join.path, f"data.join.{name}.path") for name, join in joins.items()}


def files_named(patterns: Sequence[str], key: str) -> list[Path]:
    return files_of([path for pattern in patterns for path in expand(pattern, key)], key)


def named_paths(settings: FileSource, eligible: Callable[[list[Path]], list[Path]] = list) -> dict[str, list[Path]]:
    """Returns each split's paths. A folder with a `train` in it stands for that, and also supplies `valid` and `test`
    unless they have a path. `eligible` picks those of a folder's entries that may be splits."""
    patterns = given_paths(settings)
    found: dict[str, list[Path]] = {split: [] for split in KEYS}
    for split, given in patterns.items():
        for path in (path for pattern in given for path in expand(pattern, KEYS[split])):
            inside = _by_split(eligible(_entries(path))) if path.is_dir() else {}
            found[split] += inside.get(split, [path])
            if split == "train" and "train" in inside:
                for other in ("valid", "test"):
                    found[other] += [] if other in patterns else inside.get(other, [])
    return {split: paths for split, paths in found.items() if paths}


def expand(pattern: str, key: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.exists():
        return [path]
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=natural_order)  # noqa: PTH207
    matches = [match for match in matches if _is_data(match) or not _is_data(path)]
    if not matches:
        raise RecsysError(f"{key}: {pattern} " + ("matches no file" if glob.has_magic(pattern) else "does not exist"))
    return matches


def files_of(paths: list[Path], key: str) -> list[Path]:
    """A folder stands for all the files below it."""
    files = []
    for path in paths:
        if not (inside := _files_below(path)):
            raise RecsysError(f"{key}: {path} is neither a file nor a folder with files")
        files += inside
    return files


def check_apart(files: dict[str, list[Path]]) -> None:
    """A glob or folder that also takes in the held-out files is a mistake. Naming the very same ones is a choice."""
    resolved = {split: collections.Counter(path.resolve() for path in paths) for split, paths in files.items()}
    for split, paths in resolved.items():
        if twice := [path for path, count in paths.items() if count > 1]:
            raise RecsysError(f"{KEYS[split]} takes in {twice[0]} twice")
        if paths != resolved["train"] and (both := paths & resolved["train"]):
            raise RecsysError(f"{min(both)} is in both data.path and {KEYS[split]}; leave it out of the training rows")


def _is_data(path: Path) -> bool:
    """Rules out what tools leave in folders, such as .DS_Store and _SUCCESS."""
    return not path.name.startswith((".", "_"))


def _files_below(path: Path) -> list[Path]:
    if path.is_dir():
        return [file for entry in _entries(path) for file in _files_below(entry)]
    return [path] if path.is_file() else []


def _entries(folder: Path) -> list[Path]:
    return sorted(filter(_is_data, folder.iterdir()), key=natural_order)


def _by_split(entries: list[Path]) -> dict[str, list[Path]]:
    """Groups entries with names such as train/, ml.valid.csv.gz, test_data.bin and train-00000-of-00002.parquet."""
    found: dict[str, list[Path]] = {}
    for path in entries:
        if len(splits := {_SPLIT_NAMES.get(word) for word in re.findall("[a-z]+", path.name.lower())} - {None}) == 1:
            found.setdefault(splits.pop() or "", []).append(path)
    for paths in found.values():
        stems = collections.Counter(_EXTENSIONS.sub("", path.name) for path in paths)
        if twice := [stem for stem, count in stems.items() if count > 1]:
            raise RecsysError(f"{paths[0].parent} holds {twice[0]} in more than one form; name the one to read")
    return found
