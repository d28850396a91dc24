"""The folder that a report is written to, where it replaces only what an earlier report left."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from recsys.errors import RecsysError
from recsys.files import whole_output

# A CSV has no place for a mark, and a mark would not show that the user has since edited the file.
_CHECKSUMS = ".{}-checksums"
_WRITERS = {"report": "a report", "explain": "explain"}


def check_files(folder: Path, names: Iterable[str], command: str = "report") -> list[str]:
    """Refuses names that would replace a file of the user's. Returns the checksums of ours that have them."""
    if folder.exists() and not folder.is_dir():
        raise RecsysError(f"output: {folder} is a file; name a folder")
    record, present = folder / _CHECKSUMS.format(command), []
    ours = record.read_text(errors="replace").split() if record.exists() else []
    for path in (folder / name for name in names):
        if path.exists() or path.is_symlink():
            if not path.is_file() or (checksum := _checksum(path.read_bytes())) not in ours:
                raise RecsysError(
                    f"output: {path} was not written by {_WRITERS[command]}, or has been edited since; "
                    "move it away, or choose another folder with output=DIR"
                )
            present.append(checksum)
    return present


def write_files(folder: Path, texts: Mapping[str, str], command: str = "report") -> None:
    """Writes all of the files, or none if one would replace a file of the user's."""
    try:
        present, record = check_files(folder, texts, command), folder / _CHECKSUMS.format(command)
        folder.mkdir(parents=True, exist_ok=True)
        # The old and the new, and first, so that a crash among the files does not block the next report.
        listed = "\n".join([*present, *(_checksum(text.encode()) for text in texts.values()), ""])
        for name, text in {record.name: listed, **texts}.items():
            with whole_output(folder / name) as partial:
                partial.write_text(text, "utf-8")
    except OSError as error:
        raise RecsysError(f"output: cannot write to {folder}: {error.strerror}; choose another folder") from None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
