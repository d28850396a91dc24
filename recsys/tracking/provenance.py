"""Which code ran, with which packages."""

import functools
import hashlib
import importlib.metadata
import inspect
import pkgutil
import platform
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from recsys.config.run import Settings
from recsys.runtime.machine import library_folder, thread_count
from recsys.tracking.model_source import source_files

_PACKAGE = Path(__file__).resolve().parents[1]
_PACKAGES = {"recsys", "tensorflow", "keras", "numpy", "polars", "hydra-core", "mlflow"}


def provenance(settings: Settings) -> dict[str, str]:
    return {
        "format": "2",  # of the run's folder
        "code_revision": _revision(),
        "code_digest": code_digest(),
        **_model_digest(settings.model.target),
        "working_directory": str(Path.cwd()),
        "processor": _processor(),
        "threads": str(thread_count()),
        "version.python": platform.python_version(),
        **_versions(),
    }


@functools.cache  # a process keeps the code that it has loaded, and `auto` starts many runs in one
def code_digest() -> str:
    return _digest([*_PACKAGE.rglob("*.py"), *library_folder().glob("*.so")])


@functools.cache
def _versions() -> dict[str, str]:
    installed = (found for name in sorted(_PACKAGES) for found in importlib.metadata.distributions(name=name))
    return {f"version.{package.name.lower()}": package.version for package in installed}


def edited_model(stored: dict[str, str], found_now: Iterable[Path] = ()) -> Path | None:
    """Returns the file of a run's own model class, if it has changed. `found_now` may have it in another folder."""
    source = Path(stored.get("model_file", ""))
    source = next((path for path in found_now if path.name == source.name != "__init__.py"), source)
    return source if source.is_file() and _digest([source]) != stored["model_code_digest"] else None


def _digest(paths: list[Path]) -> str:
    """Hashes the files, since a revision does not tell one set of uncommitted changes from another."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


def _model_digest(target: str) -> dict[str, str]:
    source = getattr(inspect.getmodule(pkgutil.resolve_name(target)), "__file__", None)
    if not source or not (path := Path(source).resolve()).is_file() or path.is_relative_to(_PACKAGE):
        return {}
    imported = [other for other in source_files(target).values() if other != path]
    digests = {"model_imports_digest": _digest(imported)} if imported else {}
    return {"model_file": str(path), "model_code_digest": _digest([path]), **digests}


def _processor() -> str:
    names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return str(names[0]) if names else platform.machine()


def _revision() -> str:
    """Returns the checkout's commit, with `-dirty` if it has changes, or that of the checkout that built the wheel."""
    root = _PACKAGE.parent
    if (root / ".git").exists():
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"
    stamp = root / "recsys/revision.txt"
    return (stamp.read_text().strip() if stamp.exists() else "") or "unknown"
