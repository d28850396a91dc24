"""Folders of prepared data, each built once and named by everything that went into it."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

# Raise it whenever the same inputs would give other bytes.
_VERSION = 1


@dataclass(frozen=True)
class Prepared:
    folder: Path
    digest: str  # of every byte
    warnings: list[str]


def identity(path: Path) -> list[Any]:
    """Changes whenever the file does: unlike the time of modification, that of the last change cannot be set back."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def prepare(cache_dir: str, name: str, inputs: object, build: Callable[[Path], list[str]]) -> Prepared:
    """The folder for `inputs`. If there is none, `build` fills it and returns its warnings.

    A folder appears by one rename, so a failure or a kill leaves nothing that a later run would use.
    """
    key = hashlib.sha256(json.dumps([_VERSION, inputs], sort_keys=True).encode()).hexdigest()[:16]
    folder = Path(cache_dir).expanduser() / f"{name}-{key}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                _build(folder, inputs, build)
    manifest = json.loads((folder / "manifest.json").read_text())
    return Prepared(folder, manifest["digest"], manifest["warnings"])


def _build(folder: Path, inputs: object, build: Callable[[Path], list[str]]) -> None:
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        warnings = build(partial)
        digest = digest_files(sorted(partial.glob("*/*.bin")))
        manifest = {"format": _VERSION, "inputs": inputs, "digest": digest, "warnings": warnings}
        (partial / "manifest.json").write_text(json.dumps(manifest, indent=1))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def digest_files(paths: Iterable[Path], sampled: bool = False) -> str:
    """Of the files' bytes. With `sampled`, a file past 16 MiB counts by its size and 64 evenly spaced pieces."""
    piece, pieces = 1 << 18, 64
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(size.to_bytes(8, "little"))
        offsets: Iterable[int] = range(0, size, piece)
        if sampled and size > piece * pieces:
            offsets = (i * (size - piece) // (pieces - 1) for i in range(pieces))
        with path.open("rb") as file:
            for offset in offsets:
                digest.update(os.pread(file.fileno(), piece, offset))
    return digest.hexdigest()


def fingerprint(*parts: object) -> str:
    """Names a run's rows by their content and their split, wherever the files lie."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
