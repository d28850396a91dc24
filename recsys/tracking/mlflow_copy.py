"""The process that copies the folder of a run or a sweep to MLflow; mlflow_link.py starts it.

It reads one line of JSON that names the folder, and copies what is new every few seconds, trying again after any
failure. When its input ends, also because the trainer was killed, it copies the rest and closes the run, with a
few more tries at growing intervals.
"""

import contextlib
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import yaml
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_PARAM_VAL_LENGTH, MAX_TAG_VAL_LENGTH

from recsys.config.section import flatten
from recsys.files import write_whole
from recsys.runtime.memory import import_for_good
from recsys.tracking import metrics_file, run_files
from recsys.tracking.mlflow_link import SENT, SWEEP_VARIABLE, stored_run_id, without_password
from recsys.tracking.mlflow_store import connect, create_run, earlier_run, legal_name, sweep_run_id

_INTERVAL_SECONDS, _LONGEST_INTERVAL_SECONDS = 5, 20
_LAST_WAITS_SECONDS = 0.5, 1, 2, 4, 8
_STATUS = {"finished": "FINISHED", "interrupted": "KILLED"}


class _Copier:
    def __init__(self, run_dir: Path, experiment: str) -> None:
        self._run_dir, self._experiment = run_dir, experiment
        self._started_ms = int(time.time() * 1000)
        self._run_id: str | None = None
        self._created: str | None = None  # which a full disk may keep out of the folder
        self._logged: set[tuple[str, int]] = set()  # by earlier starts, which may have got past their last checkpoint
        self._has_config = False
        self._offset = 0

    def copy(self, last: bool) -> None:
        client = connect()
        self._run_id = self._run_id or self._open_run(client)
        self._copy_metrics(client, self._run_id)
        if last:
            self._close(client, self._run_id)
        if not self._has_config:  # after the rest, which a store that refuses files should still get
            client.log_artifact(self._run_id, str(self._run_dir / run_files.CONFIG))
            self._has_config = True
        if last and (self._run_dir / run_files.RESULT).exists():
            client.log_artifact(self._run_id, str(self._run_dir / run_files.RESULT))

    def _open_run(self, client: MlflowClient) -> str:
        settings = yaml.safe_load((self._run_dir / run_files.CONFIG).read_bytes())
        if run := client.get_run(self._created) if self._created else earlier_run(client, self._run_dir):
            client.update_run(run.info.run_id, "RUNNING")
            histories = (client.get_metric_history(run.info.run_id, key) for key in run.data.metrics)
            self._logged = {(point.key, point.step) for history in histories for point in history}
        else:
            tags = {"rehearsal": str(settings["rehearsal"] is True).lower()}
            if former := stored_run_id(self._run_dir):
                tags["former_run"] = former
            if sweep_dir := os.environ.get(SWEEP_VARIABLE) or _sweep_above(self._run_dir):
                tags[MLFLOW_PARENT_RUN_ID] = sweep_run_id(client, Path(sweep_dir), self._experiment)
            first = next(metrics_file.read_lines(self._run_dir), {"time": time.time()})
            started_ms = min(self._started_ms, int(first["time"] * 1000))
            run = create_run(client, self._run_dir, self._experiment, started_ms, tags)
            self._created = run.info.run_id
            with contextlib.suppress(OSError):
                write_whole(self._run_dir / run_files.MLFLOW_RUN, run.info.run_id)
        provenance = self._run_dir / run_files.PROVENANCE  # which a trial that could not begin lacks
        tags = json.loads(provenance.read_text()) if provenance.exists() else {}
        values = {legal_name(key): str(value)[:MAX_PARAM_VAL_LENGTH] for key, value in flatten(settings)}
        params = [Param(key, value) for key, value in values.items() if key not in run.data.params]
        # MLflow's parameters cannot change.
        changed = [key for key, value in values.items() if run.data.params.get(key, value) != value]
        tags |= {legal_name(f"resumed.{key}"): values[key] for key in changed}
        client.log_batch(run.info.run_id, params=params, tags=[RunTag(*tag) for tag in tags.items()])
        return str(run.info.run_id)

    def _copy_metrics(self, client: MlflowClient, run_id: str) -> None:
        path = self._run_dir / run_files.METRICS
        if not path.exists():
            return
        with path.open("rb") as file:
            file.seek(self._offset)
            while lines := [line for line in file.readlines(1 << 15) if line.endswith(b"\n")]:
                metrics = []
                for values in filter(None, map(metrics_file.parsed, lines)):
                    step, time_ms = values.pop("step"), int(values.pop("time") * 1000)
                    metrics += [Metric(legal_name(k), v, time_ms, step) for k, v in values.items() if v is not None]
                client.log_batch(run_id, [one for one in metrics if (one.key, one.step) not in self._logged])
                self._offset += sum(map(len, lines))
                file.seek(self._offset)

    def _close(self, client: MlflowClient, run_id: str) -> None:
        path = self._run_dir / run_files.RESULT
        result = json.loads(path.read_text()) if path.exists() else {"status": "interrupted"}
        for key in ("stop_reason", "weights_digest", "error"):
            if result.get(key) is not None:
                client.set_tag(run_id, key, result[key][-MAX_TAG_VAL_LENGTH:])
        ended_ms = int(path.stat().st_mtime * 1000) if path.exists() else None
        client.set_terminated(run_id, _STATUS.get(result["status"], "FAILED"), ended_ms)


def _sweep_above(run_dir: Path) -> Path | None:
    """Returns the sweep of a trial that a later command completes."""
    return run_dir.parent if (run_dir.parent / run_files.SWEEP).exists() and stored_run_id(run_dir.parent) else None


class _SweepCopier:
    """The parent of a sweep's runs. It ends with the best trial's scores."""

    def __init__(self, sweep_dir: Path, experiment: str) -> None:
        self._sweep_dir, self._experiment = sweep_dir, experiment
        self._run_id: str | None = None

    def copy(self, last: bool) -> None:
        client = connect()
        if not self._run_id:
            client.update_run(run_id := sweep_run_id(client, self._sweep_dir, self._experiment), "RUNNING")
            self._run_id = run_id
        if not last:
            return
        record = json.loads((self._sweep_dir / run_files.SWEEP).read_text())
        if best := record["best"]:
            client.set_tag(self._run_id, "best_trial", best["folder"])
            for name, value in best["valid"].items():
                if value is not None:
                    client.log_metric(self._run_id, f"best/valid/{name}", value)
        client.set_terminated(self._run_id, (_STATUS | {"running": "KILLED"}).get(record["status"], "FAILED"))
        client.log_artifact(self._run_id, str(self._sweep_dir / run_files.SWEEP))


def main() -> None:
    # MLflow would import this on first use, during the first steps. Now the trainer is still starting, on one core.
    import_for_good("mlflow.store.tracking.sqlalchemy_store")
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
    # The copier of a start that was killed may still be closing the run.
    with FileLock(run_dir / ".mlflow.lock"):
        _copy_until(over, run_dir, order["experiment"], _LAST_WAITS_SECONDS if order["retries"] else ())


def _copy_until(over: threading.Event, run_dir: Path, experiment: str, last_waits: Sequence[float]) -> None:
    copier = (_SweepCopier if (run_dir / run_files.SWEEP).exists() else _Copier)(run_dir, experiment)
    log, reported = run_dir / run_files.MLFLOW_LOG, set[str]()

    def note(text: str) -> None:
        with contextlib.suppress(OSError), log.open("a") as file:
            print(time.strftime("%F %T"), without_password(text), file=file)

    def copied(last: bool) -> bool:
        try:
            copier.copy(last)
        except Exception as error:
            if (kind := f"{type(error)} {last}") not in reported:
                reported.add(kind)
                note(str(error))
            return False
        return True

    interval = _INTERVAL_SECONDS
    while not over.is_set():
        interval = _INTERVAL_SECONDS if copied(last=False) else min(2 * interval, _LONGEST_INTERVAL_SECONDS)
        over.wait(interval)
    for wait in (0, *last_waits):
        time.sleep(wait)
        if copied(last=True):
            if log.exists():
                note(SENT)
            (run_dir / run_files.MLFLOW_UNSENT).unlink(missing_ok=True)
            return
    sys.exit(1)
