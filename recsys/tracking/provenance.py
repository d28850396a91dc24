"""Which code ran, with which packages."""

import importlib.metadata
import json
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
    """The checkout's commit, with `-dirty` if it has changes, or the commit that pip installed from."""
    root = Path(__file__).resolve().parents[2]
    if (root / ".git").exists():
        command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return "unknown"
    origins = (package.read_text("direct_url.json") for package in importlib.metadata.distributions(name="recsys"))
    return str(json.loads(next(origins, None) or "{}").get("vcs_info", {}).get("commit_id", "unknown"))
