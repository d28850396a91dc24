"""Writing files so that a crash leaves them whole or absent and an error names them, and locking folders."""

import contextlib
import errno
import glob
import json
import os
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from recsys.errors import RecsysError

LOCK = ".lock"
_LOCKING_SECONDS = 5  # after which a writer has surely locked the folder that it made
_WRITE_ERRNOS = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS


class WriteError(OSError):
    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextlib.contextmanager
def writing(path: Path, partial: Path | None = None) -> Iterator[None]:
    """Turns a failure to write `path`, or its temporary name `partial`, into a `WriteError` that names `path`.

    Some libraries raise no OSError for a full disk, so the error's text is searched too.
    """
    try:
        yield
    except RecsysError:
        raise
    except Exception as error:
        named = getattr(error, "filename", None)
        is_own = isinstance(named, str | Path) and Path(named).absolute().is_relative_to((partial or path).absolute())
        codes = [code for code in _WRITE_ERRNOS if os.strerror(code) in str(error)]
        if isinstance(error, OSError) and error.errno and is_own:
            codes = [error.errno]
        elif isinstance(error, WriteError) or not codes:
            raise
        raise WriteError(codes[0], os.strerror(codes[0]), str(path)) from error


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
        with writing(path, partial):
            yield partial
            sync(partial)
            partial.rename(path)
    finally:
        remove(partial)


@contextlib.contextmanager
def whole_output(path: Path) -> Iterator[Path]:
    """Works like `whole_or_absent` among the user's own files, where nothing else would tidy up after a kill."""
    with workplace(path) as partial:
        yield partial
        for written in (*partial.rglob("*"), partial):
            sync(written)
        partial.rename(path)


@contextlib.contextmanager
def workplace(path: Path) -> Iterator[Path]:
    """Gives a name in a temporary folder beside `path`. Its lock tells it from those of killed writers."""
    for left in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError):
            if not left.is_dir():
                remove(left)
            elif any(left.glob("new*")) or time.time() - left.stat().st_mtime > _LOCKING_SECONDS:
                with FileLock(left / LOCK, 0):
                    remove(left)
    work = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with writing(path, work), held(work, f"{work} is in use"):
            yield work / f"new{path.suffix}"
    finally:
        remove(work)


def check_is_new_folder(output: Path, as_typed: str) -> None:
    if output.is_file() or (output.exists() and any(output.iterdir())):
        raise RecsysError(f"output: {as_typed} exists and is not an empty folder; name another")
    if file := next(filter(Path.is_file, output.parents), None):
        raise RecsysError(f"output: {file} is a file, so it cannot hold a folder")


def write_whole(path: Path, text: str) -> None:
    with whole_or_absent(path) as partial:
        partial.write_text(text, "utf-8")


def write_json(path: Path, values: object) -> None:
    write_whole(path, json.dumps(values, indent=2, allow_nan=False) + "\n")


@contextlib.contextmanager
def held(folder: Path, refusal: str) -> Iterator[None]:
    """Creates the folder and locks it. If another process has the lock, `refusal` is the error."""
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
    elif os.path.lexists(path):  # on a read-only disk, unlinking what is not there fails too
        path.unlink(missing_ok=True)


def remove_partial(folder: Path) -> None:
    """Removes what killed writers left anywhere below a folder that nobody else writes to."""
    for path in list(folder.rglob("*.partial")):
        remove(path)
