"""What a SavedModel was made from, so that the command which wrote it can be given again, as after a kill."""

from pathlib import Path

from recsys.checksums import Damaged, Stamp, checksum_of, read_checked, write_checked
from recsys.data.vocabulary import FOLDER as ENCODING
from recsys.serving.trained import Trained
from recsys.tracking.model_source import source_files
from recsys.tracking.provenance import code_digest

FILE = "assets.extra/receipt.json"


def write_receipt(folder: Path, trained: Trained, check_input: str | None) -> None:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    files = {str(path.relative_to(folder)): Stamp.of(path).model_dump() for path in paths}
    write_checked(folder / FILE, {"source": _source(trained, check_input), "files": files})


def is_exported(folder: Path, trained: Trained, check_input: str | None) -> bool:
    """Whether the folder holds, unchanged, what exporting would write."""
    try:
        receipt = read_checked(folder / FILE, "")
        if receipt["source"] != _source(trained, check_input):
            return False
        return not any(Stamp(**stamp).fault_of(folder / name) for name, stamp in receipt["files"].items())
    except (OSError, KeyError, Damaged):
        return False


def _source(trained: Trained, check_input: str | None) -> str:
    """Returns a checksum of the weights, the encoding, the settings, the code and the name of the checked file."""
    run, settings = trained.folder.path, trained.folder.read_settings()
    files = [*sorted(run.glob(f"{ENCODING}/*")), *source_files(settings.model.target).values()]
    parts = trained.checkpoint.digest(), settings.as_dict(), code_digest(), check_input
    return checksum_of([*parts, *(Stamp.of(path).xxh3 for path in files if path.is_file())])
