"""Which code ran, with which packages."""

import importlib.metadata
import platform
import subprocess
from pathlib import Path

_PACKAGES = {"recsys", "tensorflow", "keras", "numpy", "polars", "hydra-core", "mlflow"}


def provenance() -> dict[str, str]:
    installed = (found for name in sorted(_PACKAGES) for found in importlib.metadata.distributions(name=name))
    return {
        "code_revision": _revision(),
        "working_directory": str(Path.cwd()),
        "version.python": platform.python_version(),
        **{f"version.{package.name.lower()}": package.version for package in installed},
    }


def _revision() -> str:
    """The checkout's commit, with `-dirty` if it has changes, or the same of the checkout that built the wheel."""
    root = Path(__file__).resolve().parents[2]
    if (root / ".git").exists():
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"
    stamp = root / "recsys/revision.txt"
    return (stamp.read_text().strip() if stamp.exists() else "") or "unknown"
