"""Ranks must have the same settings, data, versions and model before they train together."""

import hashlib
import importlib.metadata
from typing import TYPE_CHECKING, Any

from recsys.config.run import Settings
from recsys.config.section import flatten
from recsys.data.splits import Splits
from recsys.errors import RecsysError

if TYPE_CHECKING:
    from recsys.distribute.communicator import Communicator
    from recsys.runs.state import ModelState

# Every other key counts, whatever its role: most of those for execution decide which collectives a rank calls.
_LOCAL = (
    "tracking.mlflow",
    "tracking.experiment",
    "tracking.timeout_seconds",
    "run_dir",
    "data.path",
    "data.valid_path",
    "data.test_path",
    "data.cache_dir",
    "data.threads",
    "data.dask_scheduler",
    "strategy.timeout_seconds",
)


def check_agreement(settings: Settings, data: Splits, peers: "Communicator") -> None:
    own = {key: value for key, value in flatten(settings.as_dict()) if key not in _LOCAL}
    own |= {f"{name}'s version": importlib.metadata.version(name) for name in ("recsys", "tensorflow")}
    own["the data's fingerprint"] = data.fingerprint
    _compare(own, peers)


def check_same_model(state: "ModelState") -> None:
    """Each rank builds the model for itself, and the user's code may differ between hosts or draw random numbers."""
    if state.peers.size == 1:
        return
    model = state.model
    parts = {"the tables": repr((model.tables, model.lookups)).encode(), "the blocks": repr(model.inputs).encode()}
    if state.stages:
        parts["the layers"] = repr(state.stages).encode()
    else:
        parts |= {f"the first {name}": variable.numpy().tobytes() for name, variable in state.variables.items()}
    _compare({f"the hash of {name}": hashlib.sha256(part).hexdigest()[:8] for name, part in parts.items()}, state.peers)


def _compare(own: dict[str, Any], peers: "Communicator") -> None:
    chief, *others = peers.share(own)
    for rank, other in enumerate(others, 1):
        for key in chief | other:
            if chief.get(key) != other.get(key):
                raise RecsysError(
                    f"the ranks differ: {key} is {chief.get(key)} on rank 0, {other.get(key)} on rank {rank}"
                )
