"""What a SavedModel was made from, so that the command which wrote it can be given again, as after a kill."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from recsys.checksums import Damaged, Stamp, checksum_of, read_checked, write_checked
from recsys.errors import RecsysError
from recsys.serving.trained import Trained
from recsys.tracking.model_source import source_files
from recsys.tracking.provenance import code_digest

FILE = "assets.extra/receipt.json"
_REMEDY = "remove the export, or name another output"


class _Receipt(BaseModel):
    source: dict[str, str]
    files: dict[str, Stamp]


def write_receipt(folder: Path, trained: Trained, check_input: str | None) -> None:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    files = {str(path.relative_to(folder)): Stamp.of(path) for path in paths}
    write_checked(folder / FILE, _Receipt(source=_source(trained, check_input), files=files).model_dump())


def check_receipt(folder: Path, trained: Trained, check_input: str | None) -> None:
    """Raises unless the folder holds what exporting would write. Files that were added to it do not matter."""
    try:
        receipt = _Receipt.model_validate(read_checked(folder / FILE, _REMEDY))
    except ValidationError:
        raise Damaged(folder / FILE, "it is no receipt", _REMEDY) from None
    for name, checksum in _source(trained, check_input).items():
        if receipt.source.get(name) != checksum:
            raise RecsysError(f"output: {folder} holds an export that differs in its {name}; name another")
    for name, stamp in receipt.files.items():
        if fault := stamp.fault_of(folder / name):
            raise Damaged(folder / name, fault, _REMEDY)


def _source(trained: Trained, check_input: str | None) -> dict[str, str]:
    values, code = trained.settings.as_dict(), source_files(trained.settings.model.target).values()
    return {
        "weights": trained.checkpoint.digest(),
        "encoding": trained.folder.provenance["encoding_digest"],  # `Trained.open` has verified it
        "model and tasks": checksum_of([values["model"], values["tasks"]]),
        "model's code": checksum_of([Stamp.of(path).xxh3 for path in code]),
        "version of recsys": code_digest(),
        "check_input": checksum_of(check_input),
    }
