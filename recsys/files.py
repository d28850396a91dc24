"""Files that a crash leaves whole or absent."""

import contextlib
import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from recsys.errors import RecsysError

LOCK = ".lock"


def sync(path: Path) -> None:
    """Flushes a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    """Gives a name for a file or folder, which then takes the place of `path`. Several writers may race."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        sync(partial)
        partial.rename(path)
    finally:
        remove(partial)


def write_whole(path: Path, text: str) -> None:
    with whole_or_absent(path) as partial:
        partial.write_text(text, "utf-8")


@contextlib.contextmanager
def held(folder: Path, refusal: str) -> Iterator[None]:
    """Creates the folder, and keeps it for this process alone."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise RecsysError(refusal) from None
    with lock:
        yield


class Scratch:
    """A temporary folder that goes when this object does."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="recsys-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
