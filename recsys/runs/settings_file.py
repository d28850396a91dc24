"""A run's config.yaml. Its first line says that recsys wrote it, and its second holds the checksum of the rest."""

from pathlib import Path
from typing import Any

import yaml

from recsys.checksums import Damaged, checksum_of
from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.errors import RecsysError
from recsys.files import write_whole
from recsys.tracking.run_files import CONFIG

REMEDY = "restore it from a backup, or from the artifacts of its MLflow run"
_FIRST_LINE = "# The settings of the run in this folder, as recsys resolved them.\n"


def write(run: Path, values: dict[str, Any]) -> None:
    text = yaml.safe_dump(values | {"run_dir": str(run)}, sort_keys=False)
    write_whole(run / CONFIG, _header(text) + text)


def read(run: Path) -> Settings:
    path = run / CONFIG
    try:
        return parse_settings(dict(yaml.safe_load(path.read_bytes())))
    except (RecsysError, yaml.YAMLError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise RecsysError(f"{path} does not hold a run's settings: {cause}. To go on, {REMEDY}") from None


def has_header(run: Path) -> bool:
    return (run / CONFIG).read_bytes().startswith(_FIRST_LINE.encode())


def verify(run: Path) -> None:
    """Raises `Damaged` if the checksum is wrong. A file of format 1 has none, and passes."""
    path = run / CONFIG
    first, second, *rest = [*path.read_text("utf-8", "replace").splitlines(keepends=True), "", ""]
    if second.startswith("#") and first + second != _header("".join(rest)):
        raise Damaged(path, "its checksum is wrong", f"{REMEDY}. If you edited it on purpose, remove its second line")


def _header(text: str) -> str:
    return f"{_FIRST_LINE}# Their checksum: {checksum_of(text)}\n"
