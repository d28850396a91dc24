"""Checksums of stored files, and the error that names a damaged one."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import xxhash
from pydantic import BaseModel, TypeAdapter

from recsys.errors import RecsysError
from recsys.files import write_whole

FILE = "recsys-checksums.json"
KEY = "xxh3"  # in a JSON file that carries its own checksum
_THREADS = 4
# A large folder that was verified a moment ago, and has not been touched, is not read again by each worker and trial.
_VERIFIED, _LARGE_BYTES, _TRUSTED_SECONDS = ".verified", 256 << 20, 600


class Damaged(RecsysError):
    """A stored file is missing, or is not as it was written."""

    def __init__(self, path: Path, what: str, remedy: str = "") -> None:
        super().__init__(path, what, remedy)
        self.path, self.what, self.remedy = path, what, remedy

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.what}" + f"; {self.remedy}" * bool(self.remedy)


class Stamp(BaseModel):
    """A file's size and checksum."""

    size: int
    xxh3: str

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        with path.open("rb", buffering=0) as file:
            checksum = hashlib.file_digest(file, xxhash.xxh3_64)
            return cls(size=file.tell(), xxh3=checksum.hexdigest())

    def fault_of(self, path: Path) -> str | None:
        """Returns how the file differs from the one that was stamped."""
        try:
            if (size := path.stat().st_size) != self.size:
                return f"it has {size:,} bytes, not {self.size:,}"
            return None if Stamp.of(path) == self else "its checksum is wrong"
        except FileNotFoundError:
            return "it is missing"


_STAMPS = TypeAdapter(dict[str, Stamp])


def seal(folder: Path, without: str = "") -> None:
    """Records the checksum of each file below the folder, but for hidden ones and those in its subfolder `without`."""
    found = (path.relative_to(folder) for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    names = [str(path) for path in found if path.parts[0] not in (FILE, without)]
    with ThreadPoolExecutor(_THREADS) as readers:
        stamps = dict(zip(names, readers.map(Stamp.of, (folder / name for name in names)), strict=True))
    write_checked(folder / FILE, {"files": _STAMPS.dump_python(stamps)})


def is_sealed(folder: Path) -> bool:
    return (folder / FILE).exists()


def verify(folder: Path, names: Iterable[str] | None = None, remedy: str = "") -> None:
    """Raises `Damaged` for the first file that is not as `seal` found it. A folder that was never sealed passes."""
    try:
        stamps = _STAMPS.validate_python(read_checked(folder / FILE, remedy).get("files"))
    except FileNotFoundError:
        return
    except ValueError:
        raise Damaged(folder / FILE, "it is no list of checksums", remedy) from None
    stamps = stamps if names is None else {name: stamps[name] for name in names if name in stamps}
    state = _state_of(folder, stamps) if sum(stamp.size for stamp in stamps.values()) >= _LARGE_BYTES else None
    with contextlib.suppress(OSError):
        record = folder / _VERIFIED
        if state and record.read_bytes() == state and 0 <= time.time() - record.stat().st_mtime < _TRUSTED_SECONDS:
            return
    with ThreadPoolExecutor(_THREADS) as readers:
        faults = readers.map(lambda name: stamps[name].fault_of(folder / name), stamps)
        for name, fault in zip(stamps, faults, strict=True):
            if fault:
                raise Damaged(folder / name, fault, remedy)
    if state:
        with contextlib.suppress(OSError):  # the folder may be read-only
            record.write_bytes(state)


def _state_of(folder: Path, names: Iterable[str]) -> bytes | None:
    """Returns what changes whenever one of the files is written to or replaced."""
    try:
        found = [(folder / name).stat() for name in (FILE, *names)]
    except FileNotFoundError:
        return None
    return checksum_of([(one.st_ino, one.st_size, one.st_ctime_ns) for one in found]).encode()


def checksum_of(values: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(values, sort_keys=True).encode())


def write_checked(path: Path, values: dict[str, Any], indent: int | None = 1) -> None:
    """Writes JSON that carries its own checksum."""
    write_whole(path, json.dumps(values | {KEY: checksum_of(values)}, indent=indent))


def read_checked(path: Path, remedy: str) -> dict[str, Any]:
    """Reads what `write_checked` wrote, or the same without a checksum."""
    try:
        values = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise Damaged(path, "it is cut off, or not JSON", remedy) from None
    if (stated := values.pop(KEY, None)) is not None and stated != checksum_of(values):
        raise Damaged(path, "its checksum is wrong", remedy)
    return values
