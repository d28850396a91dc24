"""The MLflow store that MLFLOW_TRACKING_URI names."""

import contextlib
import hashlib
import os
import posixpath
import re
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH

from recsys.files import write_whole
from recsys.tracking import run_files
from recsys.tracking.mlflow_link import stored_run_id


def connect() -> MlflowClient:
    if (path := _sqlite_path()) and not path.exists():
        _create_sqlite_store(path)
    return MlflowClient()


def experiment_id(client: MlflowClient, name: str) -> str:
    """Creates the experiment if need be. A SQLite store's artifacts lie beside it."""
    artifacts = (path.resolve().parent / "mlflow-artifacts").as_uri() if (path := _sqlite_path()) else None
    if client.get_experiment_by_name(name) is None:
        with contextlib.suppress(MlflowException):  # another run was first; any other cause shows below
            return str(client.create_experiment(name, artifacts))
    experiment = client.get_experiment_by_name(name)
    return str(experiment.experiment_id if experiment else client.create_experiment(name, artifacts))


def create_run(
    client: MlflowClient, folder: Path, experiment: str, started_ms: int | None, tags: dict[str, str]
) -> Run:
    tags = tags | _place_of(folder)
    return client.create_run(experiment_id(client, experiment), started_ms, tags, folder.name[:MAX_ENTITY_KEY_LENGTH])


def earlier_run(client: MlflowClient, folder: Path) -> Run | None:
    """Returns the folder's MLflow run, unless that was deleted, is in another store, or is its original's.

    The run's tags follow a folder that has moved.
    """
    if not (run_id := stored_run_id(folder)):
        return None
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise
    if run.info.lifecycle_stage != "active":
        return None
    tags, place = run.data.tags, _place_of(folder)
    if Path(tags.get("run_dir", folder)) != folder and _is_copy(folder, tags, run_id):
        return None
    for key in (key for key in place if tags.get(key) != place[key]):
        client.set_tag(run_id, key, place[key])
    return run


def _place_of(folder: Path) -> dict[str, str]:
    status = folder.stat()
    return {"run_dir": str(folder), "run_dir_inode": f"{status.st_dev}:{status.st_ino}"}


def _is_copy(folder: Path, tags: dict[str, str], run_id: str) -> bool:
    """A move within one file system keeps the folder's inode. From another, it leaves no original behind."""
    (device, _, inode), status = tags.get("run_dir_inode", "").partition(":"), folder.stat()
    if device == str(status.st_dev):
        return inode != str(status.st_ino)
    try:
        return stored_run_id(original := Path(tags["run_dir"])) == run_id and not original.samefile(folder)
    except PermissionError:  # it is another user's
        return True


def sweep_run_id(client: MlflowClient, sweep_dir: Path, experiment: str) -> str:
    """Whichever of the sweep and its trials reaches the tracker first creates it."""
    with FileLock(sweep_dir / ".mlflow-parent.lock"):
        if not (run := earlier_run(client, sweep_dir)):
            run = create_run(client, sweep_dir, experiment, None, {})
            try:
                write_whole(sweep_dir / run_files.MLFLOW_RUN, run.info.run_id)
            except OSError:
                client.delete_run(run.info.run_id)  # or each try would leave one
                raise
        return str(run.info.run_id)


def legal_name(name: str) -> str:
    """MLflow's names are short, plain paths. One that is not gets a stand-in, with a hash to keep it apart."""
    plain = re.fullmatch(r"\w[\w./ -]*", name) and posixpath.normpath(name) == name
    if plain and len(name) <= MAX_ENTITY_KEY_LENGTH:
        return name
    kept = re.sub(r"[^\w./ -]|(?<!\w)[./]|/$", "_", name[: MAX_ENTITY_KEY_LENGTH - 9])
    return f"{kept}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _sqlite_path() -> Path | None:
    uri = os.environ["MLFLOW_TRACKING_URI"]
    return Path(uri.removeprefix("sqlite:///").partition("?")[0]) if uri.startswith("sqlite:///") else None


def _create_sqlite_store(path: Path) -> None:
    """Builds it aside and under a lock: MLflow's set-up of a database survives neither a kill nor a second process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            partial = Path(f"{path}.partial")
            partial.unlink(missing_ok=True)
            MlflowClient(f"sqlite:///{partial}").search_experiments()
            partial.rename(path)
