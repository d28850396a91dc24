"""What a caller gives as data: paths, or a table in memory."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.checksums import Stamp
from recsys.data.reading.frames import UNREADABLE, Frame
from recsys.errors import RecsysError
from recsys.files import sync, workplace


def paths_or_frame(data: Any, title: str = "the frame") -> tuple[str, ...] | Frame:
    listed = data if isinstance(data, list | tuple) and data else [data]
    if all(isinstance(one, str | os.PathLike) for one in listed):
        return tuple(map(os.fspath, listed))
    return Frame.of(data, title)


class StoredFrame(NamedTuple):
    path: Path
    title: str
    faults: dict[str, str]  # what each column holds that could not be stored

    @classmethod
    def of(cls, frame: Frame, cache_dir: str) -> "StoredFrame":
        """Writes Parquet named after its bytes, so the same rows find what was prepared, and resume their run."""
        folder, (table, faults) = Path(cache_dir).expanduser() / "frames", frame.to_arrow()
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with workplace(folder / ".frame") as partial:
                pq.write_table(table, partial, row_group_size=1 << 17)
                with partial.open("rb") as file:
                    path = folder / f"{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}.parquet"
                if Stamp.of(partial).fault_of(path):  # an intact one stays, since its times name what was prepared
                    sync(partial)
                    partial.rename(path)
            return cls(path, str(frame.path), faults)
        except pa.ArrowException as error:
            raise RecsysError(f"{frame.path} cannot be stored as Parquet: {error}") from None

    def reworded(self, message: str) -> str:
        """Returns a message about the file as one about the frame, whose rows count from 0."""

        def of_frame(found: re.Match[str]) -> str:
            return self.title + (f", row {int(found[1].replace(',', '')) - 1:,}" if found[1] else "")

        for name, fault in self.faults.items():
            message = re.sub(rf"(?i)(?<={re.escape(name)} holds ){UNREADABLE}[^.]*", fault.replace("\\", ""), message)
        paths = "|".join(re.escape(str(path)) for path in (self.path.absolute(), self.path))
        return re.sub(rf"(?:{paths})(?:, row ([\d,]*\d))?", of_frame, message)
