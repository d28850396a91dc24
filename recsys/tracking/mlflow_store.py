"""The MLflow store that MLFLOW_TRACKING_URI names."""

import contextlib
import os
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException


def connect() -> MlflowClient:
    if (path := _sqlite_path()) and not path.exists():
        _create_sqlite_store(path)
    return MlflowClient()


def experiment_id(client: MlflowClient, name: str) -> str:
    """Creates it if need be. A SQLite store's artifacts lie beside it."""
    artifacts = (path.resolve().parent / "mlflow-artifacts").as_uri() if (path := _sqlite_path()) else None
    if client.get_experiment_by_name(name) is None:
        with contextlib.suppress(MlflowException):  # another run was first; any other cause shows below
            return str(client.create_experiment(name, artifacts))
    experiment = client.get_experiment_by_name(name)
    return str(experiment.experiment_id if experiment else client.create_experiment(name, artifacts))


def _sqlite_path() -> Path | None:
    uri = os.environ["MLFLOW_TRACKING_URI"]
    return Path(uri.removeprefix("sqlite:///").partition("?")[0]) if uri.startswith("sqlite:///") else None


def _create_sqlite_store(path: Path) -> None:
    """Out of sight and under a lock: MLflow's set-up of a new database survives neither a kill nor a second process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            partial = Path(f"{path}.partial")
            partial.unlink(missing_ok=True)
            MlflowClient(f"sqlite:///{partial}").search_experiments()
            partial.rename(path)
