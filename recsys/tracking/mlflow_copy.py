"""The process that copies a run folder to MLflow; mlflow_link.py starts it.

It reads one line of JSON that names the folder, and copies what is new every few seconds, trying again after any
failure. When its input ends, also because the trainer was killed, it copies the rest and closes the run.
"""

import contextlib
import importlib
import json
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import yaml
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH

from recsys.config.section import flatten
from recsys.tracking import files
from recsys.tracking.mlflow_link import without_password

_INTERVAL_SECONDS = 5
_STATUS = {"finished": "FINISHED", "interrupted": "KILLED"}


def _legal(name: str) -> str:
    return re.sub(r"[^\w./ -]", "_", name)


def _create_sqlite_store(path: Path) -> None:
    """Out of sight and under a lock: MLflow's set-up of a new database survives neither a kill nor a second process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            partial = Path(f"{path}.partial")
            partial.unlink(missing_ok=True)
            MlflowClient(f"sqlite:///{partial}").search_experiments()
            partial.rename(path)


class _Copier:
    def __init__(self, run_dir: Path, experiment: str) -> None:
        self._run_dir, self._experiment = run_dir, experiment
        self._started_ms = int(time.time() * 1000)
        self._run_id: str | None = None
        self._described = False
        self._offset = 0
        uri = os.environ["MLFLOW_TRACKING_URI"]
        self._store = Path(uri.removeprefix("sqlite:///").partition("?")[0]) if uri.startswith("sqlite:///") else None

    def copy(self, last: bool) -> None:
        if self._store and not self._store.exists():
            _create_sqlite_store(self._store)
        client = MlflowClient()
        settings = yaml.safe_load((self._run_dir / files.CONFIG).read_bytes())
        if self._run_id is None:
            tags = json.loads((self._run_dir / files.PROVENANCE).read_text()) | {"run_dir": str(self._run_dir)}
            tags["rehearsal"] = str(settings["rehearsal"]).lower()
            run = client.create_run(self._experiment_id(client), self._started_ms, tags, self._run_dir.name)
            self._run_id = run.info.run_id
        if not self._described:
            params = [Param(_legal(key), str(value)[:MAX_PARAM_VAL_LENGTH]) for key, value in flatten(settings)]
            client.log_batch(self._run_id, params=params)
        self._copy_metrics(client, self._run_id)
        if last:
            self._close(client, self._run_id)
        if not self._described:  # after the rest, which a store that refuses files should still get
            client.log_artifact(self._run_id, str(self._run_dir / files.CONFIG))
            self._described = True
        if last and (self._run_dir / files.RESULT).exists():
            client.log_artifact(self._run_id, str(self._run_dir / files.RESULT))

    def _experiment_id(self, client: MlflowClient) -> str:
        artifacts = (self._store.resolve().parent / "mlflow-artifacts").as_uri() if self._store else None
        if client.get_experiment_by_name(self._experiment) is None:
            with contextlib.suppress(MlflowException):  # another run was first; any other cause shows below
                return str(client.create_experiment(self._experiment, artifacts))
        experiment = client.get_experiment_by_name(self._experiment)
        return str(experiment.experiment_id if experiment else client.create_experiment(self._experiment, artifacts))

    def _copy_metrics(self, client: MlflowClient, run_id: str) -> None:
        path = self._run_dir / files.METRICS
        if not path.exists():
            return
        with path.open("rb") as file:
            file.seek(self._offset)
            while lines := [line for line in file.readlines(1 << 15) if line.endswith(b"\n")]:
                metrics = []
                for values in map(json.loads, lines):
                    step, time_ms = values.pop("step"), int(values.pop("time") * 1000)
                    metrics += [Metric(_legal(k), v, time_ms, step) for k, v in values.items() if v is not None]
                client.log_batch(run_id, metrics)
                self._offset += sum(map(len, lines))
                file.seek(self._offset)

    def _close(self, client: MlflowClient, run_id: str) -> None:
        path = self._run_dir / files.RESULT
        result = json.loads(path.read_text()) if path.exists() else {"status": "interrupted"}
        for key in ("stop_reason", "weights_digest"):
            if result.get(key) is not None:
                client.set_tag(run_id, key, result[key])
        client.set_terminated(run_id, _STATUS.get(result["status"], "FAILED"))


def main() -> None:
    # MLflow would import this on first use, during the first steps. Now the trainer is still starting, on one core.
    importlib.import_module("mlflow.store.tracking.sqlalchemy_store")
    if not (line := sys.stdin.readline()):
        return
    order = json.loads(line)
    run_dir = Path(order["run_dir"])
    over = threading.Event()

    def wait_for_the_end() -> None:
        sys.stdin.read()
        over.set()
        signal.alarm(int(order["timeout_seconds"]) + 1)  # a killed trainer cannot end this process if MLflow hangs

    threading.Thread(target=wait_for_the_end, daemon=True).start()
    copier, reported = _Copier(run_dir, order["experiment"]), set()
    while True:
        last = over.is_set()
        try:
            copier.copy(last)
        except Exception as error:
            if (kind := type(error)) not in reported or last:
                reported.add(kind)
                with (run_dir / files.MLFLOW_LOG).open("a") as log:
                    print(time.strftime("%F %T"), without_password(str(error)), file=log)
            if last:
                sys.exit(1)
        if last:
            return
        over.wait(_INTERVAL_SECONDS)


if __name__ == "__main__":
    main()
