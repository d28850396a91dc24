"""Input in object stores. The objects are copied to a folder that mirrors their names, and read there as files."""

import concurrent.futures
import datetime
import functools
import glob
import json
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from filelock import FileLock

from recsys.config.dialect import URL
from recsys.config.sources import FileSource
from recsys.data.cache import require_disk
from recsys.data.paths import KEYS, PATH_FIELDS, given_paths
from recsys.errors import RecsysError, counted
from recsys.files import whole_or_absent, write_whole

Say = Callable[[str], None]
_Settings = TypeVar("_Settings", bound=FileSource)
_SCHEMES, _THREADS = ("s3", "gs"), 8
_CREDENTIALS = {"s3": "AWS_ACCESS_KEY_ID, AWS_PROFILE and AWS_ENDPOINT_URL", "gs": "GOOGLE_APPLICATION_CREDENTIALS"}


def is_remote(pattern: str) -> bool:
    return bool(URL.match(pattern))


def with_local_paths(settings: _Settings, say: Say | None, without: Sequence[str] = ()) -> _Settings:
    """Returns the settings with the paths of the copies. With `say` it fetches all but the joins `without`."""
    mirror = mirror_in(settings.cache_dir)
    paths = {PATH_FIELDS[split]: local(own, mirror, KEYS[split], say) for split, own in given_paths(settings).items()}
    joins = {
        name: join.model_copy(
            update={"path": local(join.path, mirror, f"data.join.{name}.path", None if name in without else say)}
        )
        for name, join in getattr(settings, "join", {}).items()
    }
    return settings.model_copy(update=paths | ({"join": joins} if joins else {}))


def mirror_in(cache_dir: str) -> Path:
    return Path(cache_dir).expanduser() / "remote"


def local(patterns: Sequence[str], mirror: Path, key: str, say: Say | None) -> tuple[str, ...]:
    """Returns each pattern, or that of its copies. With `say`, those are first brought up to date."""
    return tuple(_Remote(one, mirror, key).fetched(say) if is_remote(one) else one for one in patterns)


class _Remote:
    def __init__(self, url: str, mirror: Path, key: str) -> None:
        self._url, self._key = url, key
        self._scheme, _, name = url.partition("://")
        self._name, self._root = PurePosixPath(name.strip("/")), mirror / self._scheme
        if self._scheme not in _SCHEMES:
            raise RecsysError(f"{key}: {self._scheme}:// cannot be read; give a file, or an s3:// or gs:// path")
        if not self._name.parts or ".." in self._name.parts or re.search(r"[*?\[@:]", self._name.parts[0]):
            raise RecsysError(
                f"{key} must be {self._scheme}://BUCKET/NAME; credentials and the server come from the environment"
            )

    def fetched(self, say: Say | None) -> str:
        import pyarrow as pa  # slow to import, and few runs need it

        try:
            if say:
                self._root.mkdir(parents=True, exist_ok=True)
                with FileLock(self._root / ".lock"):
                    self._fetch(say)
        except (OSError, pa.ArrowException) as error:
            hint = f" (access goes by {_CREDENTIALS[self._scheme]})" * (getattr(error, "errno", None) is None)
            cause = " ".join(str(error).partition(" error_info=")[0].split())
            raise RecsysError(f"{self._key}: cannot fetch {self._url}: {cause}{hint}") from None
        path = self._root / self._name
        return str(path if path.exists() else Path(glob.escape(str(self._root)), self._name))

    def _fetch(self, say: Say) -> None:
        store = _store(self._scheme, self._name.parts[0])
        if not (sizes := self._listed(store)):
            raise RecsysError(f"{self._key}: {self._url} does not exist, or holds no file")
        for path in [path for path in self._root.glob(f"{self._name.parts[0]}/**/*") if path.is_file()]:
            if (name := path.relative_to(self._root).as_posix()) not in sizes and self._names(name):
                path.unlink()
        with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
            versions = dict(zip(sizes, pool.map(lambda name: _version(store, name), sizes), strict=True))
            if due := [name for name in sizes if not self._has(name, versions[name])]:
                room = require_disk(self._root, sum(sizes[name] for name in due), counts_own=False)
                say(f"Fetching {counted(len(due), 'file')} of {self._url}: {room}")
                list(pool.map(lambda name: self._copy(store, name, versions[name]), due))
        for folder in sorted(self._root.glob(f"{self._name.parts[0]}/**/"), reverse=True):
            if not any(folder.iterdir()):
                folder.rmdir()

    def _listed(self, store: Any) -> dict[str, int]:
        """Returns the size of each object that it names."""
        from pyarrow.fs import FileSelector

        found = [store.get_file_info(str(self._name))]
        if not found[0].is_file:
            fixed = next(one for one in (self._name, *self._name.parents) if not glob.has_magic(str(one)))
            found = store.get_file_info(FileSelector(str(fixed), allow_not_found=True, recursive=True))
        return {one.path: one.size for one in found if one.is_file and self._names(one.path)}

    def _names(self, name: str) -> bool:
        """Whether the pattern names this object, or a folder above it."""
        return bool(self._pattern.fullmatch(name)) and not {"", ".", ".."} & {*name.split("/")}

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
        pieces = re.findall(r"\*\*/?|\[[^]]+\]|.", str(self._name), re.DOTALL)
        parts = (wildcards.get(one) or (one.replace("[!", "[^") if one[1:] else re.escape(one)) for one in pieces)
        return re.compile(f"(?s)(?:{re.escape(str(self._name))}|{''.join(parts)})(?:/.*)?")

    def _record(self, name: str) -> Path:
        return self._root / ".versions" / name

    def _marks(self, name: str, version: str) -> str:
        """Returns what changes with the object, and with its copy."""
        copy = (self._root / name).stat()
        return f"{version} {copy.st_size} {copy.st_mtime_ns}"

    def _has(self, name: str, version: str) -> bool:
        copy, record = self._root / name, self._record(name)
        return copy.is_file() and record.is_file() and record.read_bytes() == self._marks(name, version).encode()

    def _copy(self, store: Any, name: str, version: str) -> None:
        for path in (self._root / name, self._record(name)):
            path.parent.mkdir(parents=True, exist_ok=True)
        with (
            whole_or_absent(self._root / name) as partial,
            partial.open("wb") as file,
            store.open_input_stream(name, compression=None) as stream,
        ):
            shutil.copyfileobj(stream, file, 16 << 20)
        write_whole(self._record(name), self._marks(name, version))


def _store(scheme: str, bucket: str) -> Any:
    from pyarrow.fs import FileSystem, GcsFileSystem

    if scheme == "s3":
        return FileSystem.from_uri(f"s3://{bucket}")[0]  # which finds the bucket's region
    options: dict[str, Any] = {"retry_time_limit": datetime.timedelta(seconds=30)}  # in place of 15 minutes
    if emulator := os.environ.get("STORAGE_EMULATOR_HOST"):  # as Google's own clients have it
        protocol, _, host = emulator.rpartition("://")
        options |= {"anonymous": True, "scheme": protocol or "http", "endpoint_override": host}
    return GcsFileSystem(**options)


def _version(store: Any, name: str) -> str:
    """Returns what changes whenever the object does. Its time counts in whole seconds, so that alone would not do."""
    with store.open_input_file(name) as file:
        marks = {key: value.decode() for key, value in file.metadata().items()}
    return json.dumps([marks.get(key) for key in ("ETag", "Last-Modified", "generation")])
