"""The files and folders that a setting names."""

import glob
import re
from pathlib import Path

from recsys.config.data import FileSource
from recsys.errors import RecsysError

KEYS = {"train": "data.path", "valid": "data.valid_path", "test": "data.test_path"}


def natural_order(path: Path) -> list[str | int]:
    """day_2 before day_10, since the order of the files is the order of the rows."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def named_paths(settings: FileSource) -> dict[str, list[Path]]:
    """By split, with globs expanded. Every path exists."""
    patterns = {"train": settings.path, "valid": settings.valid_path, "test": settings.test_path}
    return {
        split: [path for pattern in given for path in _expand(pattern, KEYS[split])]
        for split, given in patterns.items()
        if given
    }


def check_apart(files: dict[str, list[Path]]) -> None:
    """A glob or folder that also takes in the held-out files is a mistake. Naming the very same ones is a choice."""
    resolved = {split: {path.resolve() for path in paths} for split, paths in files.items()}
    for split, paths in resolved.items():
        if paths != resolved["train"] and (both := paths & resolved["train"]):
            raise RecsysError(f"{min(both)} is in both data.path and {KEYS[split]}; leave it out of the training rows")


def _expand(pattern: str, key: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.exists():
        return [path]
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)), key=natural_order)  # noqa: PTH207
    if not matches:
        raise RecsysError(f"{key}: {pattern} " + ("matches no file" if glob.has_magic(pattern) else "does not exist"))
    return matches
