"""Which code ran, with which packages."""

import hashlib
import importlib.metadata
import inspect
import pkgutil
import platform
import re
import subprocess
from pathlib import Path

from recsys.config.run import Settings
from recsys.runtime.machine import library_folder, thread_count

_PACKAGE = Path(__file__).resolve().parents[1]
_PACKAGES = {"recsys", "tensorflow", "keras", "numpy", "polars", "hydra-core", "mlflow"}


def provenance(settings: Settings) -> dict[str, str]:
    installed = (found for name in sorted(_PACKAGES) for found in importlib.metadata.distributions(name=name))
    return {
        "code_revision": _revision(),
        "code_digest": _digest([*_PACKAGE.rglob("*.py"), *library_folder().glob("*.so")]),
        **_model_digest(settings.model.target),
        "working_directory": str(Path.cwd()),
        "processor": _processor(),
        "threads": str(thread_count()),
        "version.python": platform.python_version(),
        **{f"version.{package.name.lower()}": package.version for package in installed},
    }


def edited_model(stored: dict[str, str]) -> Path | None:
    """The file of a run's own model class, if it is still there and has changed."""
    source = Path(stored.get("model_file", ""))
    return source if source.is_file() and _digest([source]) != stored["model_code_digest"] else None


def model_warning(stored: dict[str, str], settings: Settings) -> str | None:
    """If the user's model class, wherever it is imported from now, is not the one that the run began with."""
    before, now = stored.get("model_code_digest"), _model_digest(settings.model.target)
    if before and now and before != now["model_code_digest"]:
        return f"warning: {now['model_file']} has changed since the run began, so its weights may mean something else"
    return None


def _digest(paths: list[Path]) -> str:
    """A revision does not tell one set of uncommitted changes from another."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()[:16]


def _model_digest(target: str) -> dict[str, str]:
    """Of the file with the user's own model class."""
    source = getattr(inspect.getmodule(pkgutil.resolve_name(target)), "__file__", None)
    own = source and Path(source).is_file() and not Path(source).resolve().is_relative_to(_PACKAGE)
    return (
        {"model_file": str(Path(source).resolve()), "model_code_digest": _digest([Path(source)])}
        if source and own
        else {}
    )


def _processor() -> str:
    names = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return str(names[0]) if names else platform.machine()


def _revision() -> str:
    """The checkout's commit, with `-dirty` if it has changes, or the same of the checkout that built the wheel."""
    root = _PACKAGE.parent
    if (root / ".git").exists():
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"
    stamp = root / "recsys/revision.txt"
    return (stamp.read_text().strip() if stamp.exists() else "") or "unknown"
