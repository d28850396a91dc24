"""The trainer's end of MLflow tracking.

MLflow runs in a process of its own, which copies the run folder's files to the tracker as they grow. So a tracker
that is slow or down cannot hold up a step, and MLflow's import does not delay the first one.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Self

from recsys.config.run import TrackingSettings
from recsys.files import write_whole
from recsys.tracking import run_files

LOCAL_STORE = Path("outputs/mlflow.db")
SWEEP_VARIABLE = "RECSYS_SWEEP_DIR"  # a sweep sets it for its trials, whose runs go below its own
SENT = "MLflow has the whole run now"  # the last line of a log whose faults are over
_COPIER = "from recsys.runtime.memory import import_for_good; import_for_good('recsys.tracking.mlflow_copy').main()"


def without_password(text: str) -> str:
    return re.sub(r"(://)[^/\s]*@", r"\1***@", text)


def mlflow_environment() -> dict[str, str]:
    """The user's own variables win."""
    defaults = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{LOCAL_STORE}"
    return defaults | dict(os.environ) | {"MLFLOW_TRACKING_URI": uri}


def stored_run_id(folder: Path) -> str | None:
    """Returns the id of the folder's MLflow run, unless it has none or the file is damaged."""
    path = folder / run_files.MLFLOW_RUN
    found = re.fullmatch(rb"\w[\w-]*", path.read_bytes().strip()) if path.is_file() else None
    return found[0].decode() if found else None


def _tracker() -> str:
    """Returns a name of the tracker that holds in any working directory."""
    uri = mlflow_environment()["MLFLOW_TRACKING_URI"]
    path = uri.removeprefix("sqlite:///")
    return without_password(uri) if path == uri else f"sqlite:///{Path(path).resolve()}"


def _mark_unsent(folder: Path) -> None:
    with contextlib.suppress(OSError):
        write_whole(folder / run_files.MLFLOW_UNSENT, _tracker())


def send_missing(
    folder: Path, settings: TrackingSettings, say: Callable[[str], None], in_passing: bool = False
) -> None:
    """Completes the MLflow run of a folder whose training has ended, if that is due.

    A command that does so `in_passing` makes one try, and only if its tracker is the one that the run was meant for.
    """
    unsent, log = folder / run_files.MLFLOW_UNSENT, folder / run_files.MLFLOW_LOG
    if unsent.exists():
        is_due = not in_passing or unsent.read_bytes() == _tracker().encode()
    else:  # a run of format 1 has only its log to tell
        is_due = not in_passing and log.exists() and not log.read_bytes().rstrip().endswith(SENT.encode())
    if is_due and settings.mlflow and (folder / run_files.RESULT).exists() and os.access(folder, os.W_OK):
        say(f"Sending MLflow what it lacks of {folder}")
        with MlflowLink(settings, say, retries=not in_passing) as link:
            link.follow(folder)


class MlflowLink:
    def __init__(self, settings: TrackingSettings, say: Callable[[str], None], retries: bool = True) -> None:
        self._settings, self._say, self._retries = settings, say, retries
        self._uri = mlflow_environment()["MLFLOW_TRACKING_URI"]
        self._process: subprocess.Popen[str] | None = None
        self._run_dir: Path | None = None

    def __enter__(self) -> Self:
        if self._settings.mlflow:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _COPIER],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                text=True,
                env=mlflow_environment(),
                start_new_session=True,  # Ctrl-C is for the trainer; this process then records how the run ended
            )
        return self

    def follow(self, run_dir: Path) -> None:
        """Starts the copying, once the folder has its settings. Further calls do nothing."""
        if self._run_dir:
            return
        self._run_dir = run_dir
        if self._process:
            _mark_unsent(run_dir)
        if self._process and self._process.stdin and self._process.poll() is None:
            order = {"run_dir": str(run_dir.resolve()), "retries": self._retries, **self._settings.model_dump()}
            print(json.dumps(order), file=self._process.stdin, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._process is None:
            return
        try:
            # The end of its input tells the process that the run is over.
            self._process.communicate(timeout=self._settings.timeout_seconds if self._run_dir else 0)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()
        if self._run_dir:
            self._say(self._outcome(self._run_dir, self._process.returncode))

    def _outcome(self, run_dir: Path, code: int) -> str:
        uri = without_password(self._uri)
        if code != 0:
            why = "it ran past tracking.timeout_seconds" if code < 0 else f"see {run_dir / run_files.MLFLOW_LOG}"
            _mark_unsent(run_dir)  # an earlier start's process may have removed the mark since
            remedy = "its folder is complete, and the next command on it sends the rest"
            return f"warning: MLflow at {uri} does not have the whole run ({why}); {remedy}"
        if uri.startswith(("http:", "https:", "databricks")):
            return f"MLflow: experiment {self._settings.experiment} at {uri}"
        program = Path(sys.executable).with_name("mlflow")
        shown = program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program
        return "MLflow: MLFLOW_DISABLE_TELEMETRY=true " + shlex.join([str(shown), "ui", "--backend-store-uri", uri])
