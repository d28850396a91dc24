"""Folders of prepared data, each built once and named by everything that went into it."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recsys.errors import RecsysError
from recsys.files import sync
from recsys.runtime.memory import format_bytes

# Raise it whenever the same inputs would give other bytes, or the files of unfinished work change.
VERSION = 2
WORK = "work"  # a folder for what a build no longer needs once it is done


@dataclass(frozen=True)
class Built:
    digest: str = ""  # of the rows
    messages: Sequence[str] = ()  # for every run that uses the folder
    facts: Any = None


@dataclass(frozen=True)
class Prepared:
    folder: Path
    digest: str
    facts: Any


def identity(path: Path) -> list[Any]:
    """Returns what changes whenever the file does: unlike mtime, ctime cannot be set back."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def folder_of(cache_dir: str, name: str, inputs: object) -> Path:
    key = hashlib.sha256(json.dumps([VERSION, inputs], sort_keys=True).encode()).hexdigest()[:16]
    return Path(cache_dir).expanduser() / f"{name}-{key}"


def prepare(
    cache_dir: str, name: str, inputs: object, build: Callable[[Path], Built], say: Callable[[str], None]
) -> Prepared:
    """Returns the folder for `inputs`. If there is none, `build` fills it.

    A folder appears by one rename, so nothing unfinished is ever served. After a kill, an interruption or a full disk,
    `build` gets the folder as it left it. A fault of the input removes it, since other inputs get another folder.
    """
    folder = folder_of(cache_dir, name, inputs)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            say(f"Waiting for another run, which is preparing {folder} ...")
            held = lock.acquire()
        with held:
            if not folder.exists():
                _build(folder, inputs, build)
    manifest = json.loads((folder / "manifest.json").read_text())
    for message in manifest["messages"]:
        say(message)
    return Prepared(folder, manifest["digest"], manifest["facts"])


def _build(folder: Path, inputs: object, build: Callable[[Path], Built]) -> None:
    partial = folder.with_suffix(".partial").absolute()
    partial.mkdir(exist_ok=True)
    try:
        manifest = {"format": VERSION, "inputs": inputs, **asdict(build(partial))}
        (partial / "manifest.json").write_text(json.dumps(manifest, indent=1))
        for path in partial.rglob("*"):
            if path.is_file() and path.relative_to(partial).parts[0] != WORK:
                sync(path)
    except RecsysError:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    except OSError as error:
        raise RecsysError(f"cannot prepare {folder}: {error}. What is finished is kept for the next try") from error
    partial.rename(folder)
    shutil.rmtree(folder / WORK, ignore_errors=True)


def require_disk(folder: Path, needed: int, counts_own: bool = True) -> str:
    """Says how much of the disk a build needs, or refuses. What an earlier try left in `folder` may count as free."""
    own = sum(512 * path.stat().st_blocks for path in folder.rglob("*")) if counts_own else 0
    free = shutil.disk_usage(folder).free + own
    text = f"it needs about {format_bytes(needed)} of disk, and {format_bytes(free)} are free"
    if needed > free:
        raise OSError(f"{text}; make room, or set data.cache_dir")
    return text


def digest_files(paths: Iterable[Path], sampled: bool = False) -> str:
    """Hashes the files. With `sampled`, a file past 16 MiB counts by its size and 64 evenly spaced pieces."""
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
