"""What a caller gives as data: paths, or a table in memory."""

import hashlib
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.data.reading.frames import Frame
from recsys.errors import RecsysError
from recsys.files import sync


def paths_or_frame(data: Any, title: str = "the frame") -> tuple[str, ...] | Frame:
    listed = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(one, str | os.PathLike) for one in listed):
        return tuple(map(os.fspath, listed))
    return Frame.of(data, title)


def store_frame(frame: Frame, cache_dir: str, ignored: Sequence[str]) -> Path:
    """Writes it as Parquet, named after its bytes. So the same rows find what was prepared, and resume their run."""
    folder = Path(cache_dir).expanduser() / "frames"
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{secrets.token_hex(4)}.partial"
    try:
        pq.write_table(frame.to_arrow(ignored), partial, row_group_size=1 << 17)
        with partial.open("rb") as file:
            path = folder / f"{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}.parquet"
        if not path.exists():
            sync(partial)
            partial.rename(path)
        return path
    except pa.ArrowException as error:
        raise RecsysError(f"{frame.path} cannot be stored as Parquet: {error}") from None
    finally:
        partial.unlink(missing_ok=True)
