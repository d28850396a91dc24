"""Folders of prepared data, each built once and named by everything that went into it."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from recsys import checksums
from recsys.checksums import Damaged
from recsys.errors import RecsysError
from recsys.files import WriteError, remove, remove_partial, sync, write_whole, writing
from recsys.runtime.memory import format_bytes

VERSION = 2  # raise it whenever the same inputs would give other rows
WORK_VERSION = 3  # and this whenever the files of unfinished work change
MANIFEST = "manifest.json"
WORK = "work"  # a folder for what a build no longer needs once it is done


@dataclass(frozen=True)
class Built:
    """What a `build` returns, for the folder's manifest."""

    digest: str = ""  # of the rows
    messages: Sequence[str] = ()  # for every run that uses the folder
    facts: Any = None  # any JSON, which `prepare` hands back


@dataclass(frozen=True)
class Prepared:
    folder: Path
    digest: str
    facts: Any


class _Manifest(BaseModel):
    digest: str
    messages: list[str]
    facts: Any
    sealed: bool = False  # it was built with checksums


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
    """Returns the folder for `inputs`. If there is none, or it is damaged, `build` fills it.

    A folder appears by one rename, so nothing unfinished is ever served. After a kill, an interruption or a full disk,
    `build` gets the folder as it left it. A fault of the input removes it, since other inputs get another folder.
    """
    folder, manifest = folder_of(cache_dir, name, inputs), None
    with contextlib.suppress(Damaged):
        manifest = _verified(folder)
    if manifest is None:
        with _locked(folder, say):
            if (manifest := _unless_damaged(folder, say)) is None:  # another run may have built it meanwhile
                _build(folder, inputs, build, say)
                manifest = read_manifest(folder)
    elif not checksums.is_sealed(folder):  # as in format 1
        with contextlib.suppress(OSError), FileLock(folder.with_suffix(".lock"), 0):
            remove_partial(folder)
            checksums.seal(folder, without=WORK)
    for message in manifest.messages:
        say(message)
    return Prepared(folder, manifest.digest, manifest.facts)


def read_manifest(folder: Path) -> _Manifest:
    try:
        return _Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (ValueError, FileNotFoundError):
        raise Damaged(folder / MANIFEST, "it is missing, or no manifest", rebuilding(folder)) from None


def rebuilding(folder: Path) -> str:
    """Returns the remedy for damage that no checksum has caught."""
    return f"remove {folder}, and it is prepared again"


def _verified(folder: Path) -> _Manifest:
    checksums.verify(folder)
    if (manifest := read_manifest(folder)).sealed and not checksums.is_sealed(folder):
        raise Damaged(folder / checksums.FILE, "it is missing")
    return manifest


@contextlib.contextmanager
def _locked(folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    lock = FileLock(folder.with_suffix(".lock"))
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        held = lock.acquire(timeout=0)
    except Timeout:
        say(f"Waiting for another run, which is preparing {folder} ...")
        held = lock.acquire()
    except OSError as error:
        what = f"{folder} is damaged, and cannot be prepared again" if folder.exists() else f"cannot prepare {folder}"
        raise RecsysError(f"{what}: {error.strerror}; set data.cache_dir to a folder that can be written") from error
    with held:
        yield


def _unless_damaged(folder: Path, say: Callable[[str], None]) -> _Manifest | None:
    """Returns the folder's manifest, or else sees to it that there is no such folder."""
    remove(aside := folder.with_suffix(".damaged"))
    try:
        return _verified(folder) if folder.exists() else None
    except Damaged as error:
        say(f"warning: {error.path} is damaged ({error.what}), so its folder is prepared again")
        remove(folder.rename(aside))
        return None


def _build(folder: Path, inputs: object, build: Callable[[Path], Built], say: Callable[[str], None]) -> None:
    partial = folder.with_suffix(".partial").absolute()
    version = partial / WORK / f"version-{WORK_VERSION}"
    if not (resumes := version.exists()):
        remove(partial)
    try:
        with writing(partial):
            version.mkdir(parents=True, exist_ok=True)
            manifest = {"format": VERSION, "sealed": True, "inputs": inputs, **asdict(build(partial))}
            remove_partial(partial)
            write_whole(partial / MANIFEST, json.dumps(manifest, indent=1))
            checksums.seal(partial, without=WORK)
            for path in partial.rglob("*"):
                if path.is_file() and path.relative_to(partial).parts[0] != WORK:
                    sync(path)
    except Exception as error:
        if isinstance(error, OSError) and not (resumes and _may_be_damage(error)):
            cause = error.strerror if isinstance(error, WriteError) else error
            raise RecsysError(f"cannot prepare {folder}: {cause}. What is finished is kept for the next try") from error
        if isinstance(error, MemoryError):
            raise
        remove(partial)
        if not resumes or type(error) is RecsysError:
            raise
        say(f"warning: the unfinished work in {partial} is damaged, so preparing starts again")
        _build(folder, inputs, build, say)
        return
    partial.rename(folder)
    remove(folder / WORK)


def _may_be_damage(error: OSError) -> bool:
    """Tells a lost or unreadable file from a lack of room, or of workers. Arrow and Polars give no error number."""
    return isinstance(error, FileNotFoundError) or (error.errno is None and not isinstance(error, Unavailable))


class Unavailable(OSError):
    """Memory, disk or a Dask worker is lacking, which is no fault of the input or of the finished work."""


def require_disk(folder: Path, needed: int, counts_own: bool = True) -> str:
    """Says how much of the disk a build needs, or refuses. What an earlier try left in `folder` may count as free."""
    own = sum(512 * path.stat().st_blocks for path in folder.rglob("*") if path.is_file()) if counts_own else 0
    free = shutil.disk_usage(folder).free + own
    text = f"it needs about {format_bytes(needed)} of disk, and {format_bytes(free)} are free"
    if needed > free:
        raise Unavailable(f"{text}; make room, or set data.cache_dir")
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
