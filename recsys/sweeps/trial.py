"""One trial: the sweep's side, and as `python -m recsys.sweeps.trial` its own process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from recsys.commands.train import train
from recsys.config.parse import parse_settings
from recsys.config.run import Settings, TrackingSettings
from recsys.errors import RecsysError
from recsys.runs.ending import close_unfinished, record_refusal
from recsys.runs.folder import RunFolder
from recsys.runtime.signals import TERMINATIONS, follow_parent, set_handlers
from recsys.sweeps.slots import Slot
from recsys.sweeps.space import Point
from recsys.tracking.mlflow_link import SWEEP_VARIABLE, MlflowLink, stored_run_id

OUTPUT = "output.log"
_DIVERGED, _INTERRUPTED = 3, 130  # exit statuses


class TrialProcess:
    def __init__(self, point: Point, path: Path) -> None:
        self.point, self.folder = point, RunFolder(str(path))
        self.result: dict[str, Any] = {}  # once it has ended
        self._values = point.values | {"run_dir": str(path)}

    def start(self, slot: Slot, sweep_dir: Path, tracking: TrackingSettings) -> None:
        def in_child() -> None:
            os.sched_setaffinity(0, slot.cores)
            follow_parent()

        self.slot, settings = slot, self.point.settings
        environment = slot.environment(settings if isinstance(settings, Settings) else None)
        self.folder.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile("w+") as order, (self.folder.path / OUTPUT).open("ab") as output:
            json.dump([self._values, tracking.model_dump()], order)
            order.seek(0)
            self._logged_before = output.tell()
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-m", __spec__.name],
                stdin=order,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment | {SWEEP_VARIABLE: str(sweep_dir.resolve())},
                preexec_fn=in_child,
            )

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def has_ended(self) -> bool:
        """Polls the process. Once that has ended the trial has a result, however it went."""
        if (code := self._process.poll()) is None:
            return False
        if code == 0:
            self.result = self.folder.read_result()
        elif code in (_INTERRUPTED, -signal.SIGTERM):
            self.result = {"status": "interrupted"}
        elif code > 0:  # the folder may be another run's, so the trial's own last words count
            error = "".join(self.said()[-1:]).removeprefix("error: ")
            self.result = {"status": "diverged" if code == _DIVERGED else "failed", "error": error}
        else:
            hint = "; if nobody killed it, memory may have run out" * (code == -signal.SIGKILL)
            self.result = {"status": "failed", "error": f"the trial died of {signal.Signals(-code).name}{hint}"}
            with contextlib.suppress(RecsysError, OSError):
                record_refusal(self.folder, self._values, self.result["error"])
                if self.folder.has_run:
                    close_unfinished(self.folder, "failed", "error", self.result["error"])
        return True

    def said(self) -> list[str]:
        """Returns the lines of output since this start."""
        with (self.folder.path / OUTPUT).open(errors="replace") as output:
            output.seek(self._logged_before)
            return output.read().splitlines()


def _run(values: dict[str, Any], tracking: TrackingSettings) -> None:
    folder = RunFolder(values["run_dir"])
    try:
        train(parse_settings(values))
    except Exception as error:
        if not isinstance(error, RecsysError | OSError):
            traceback.print_exc()
        result = {}
        with contextlib.suppress(RecsysError, OSError):  # a damaged file or a full disk is the error already
            record_refusal(folder, values, str(error))  # a run that began has recorded its own end
            if folder.has_run and not folder.provenance and not stored_run_id(folder.path):
                with MlflowLink(tracking, print) as mlflow:
                    mlflow.follow(folder.path)
            result = folder.read_result()
        print(f"error: {error}")
        sys.exit(_DIVERGED if result.get("status") == "diverged" and result.get("error", "") in str(error) else 1)


if __name__ == "__main__":
    set_handlers(TERMINATIONS, signal.default_int_handler)
    try:
        settings, tracking = json.load(sys.stdin)
        _run(settings, TrackingSettings(**tracking))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
