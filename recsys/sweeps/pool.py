"""Runs the trials that a proposer asks for, as slots come free."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from recsys.config.run import Settings
from recsys.errors import RecsysError
from recsys.files import write_whole
from recsys.runs import resuming
from recsys.runs.opening import open_run_data
from recsys.runs.settling import settled
from recsys.sweeps.record import SweepRecord
from recsys.sweeps.search import Proposer
from recsys.sweeps.slots import Slot
from recsys.sweeps.space import Point
from recsys.sweeps.trial import OUTPUT, TrialProcess
from recsys.tasks import task_of
from recsys.tracking.mlflow_link import send_missing
from recsys.tracking.model_source import changed_source
from recsys.tracking.provenance import edited_model
from recsys.training import rehearsal

_POLL_SECONDS = 0.1
_KEY = ".trial"  # in a folder whose name does not hold the key


class Pool:
    def __init__(self, proposer: Proposer, slots: list[Slot], record: SweepRecord, say: Callable[[str], None]) -> None:
        self._proposer, self._free, self._record, self._say = proposer, slots, record, say
        self._trials: dict[str, TrialProcess] = {}  # by the key of their settings
        self._running: dict[TrialProcess, list[int]] = {}  # with the numbers of the points that wait for them
        self._warned: set[str] = set()

    def run(self, asked_to_stop: threading.Event) -> None:
        """Runs the trials. However it ends, none is left running, and unless Ctrl-C came twice each has saved."""
        try:
            for number in range(self._proposer.count):
                self._wait(lambda: bool(self._free) or asked_to_stop.is_set())
                if asked_to_stop.is_set():
                    return
                self._try(number, self._proposer.ask(number))
            self._wait(asked_to_stop.is_set)
        except KeyboardInterrupt:
            for trial in self._running:
                trial.kill()
            raise
        finally:
            for trial in self._running:
                trial.ask_to_stop()
            self._wait(lambda: False)

    def _try(self, number: int, point: Point) -> None:
        if known := self._trials.get(point.key):
            self._record.begun(point, known.folder.path)
            self._line(number, f"{point.overrides} has the settings of {known.folder.path}")
            if known in self._running:
                self._running[known].append(number)
            else:
                self._settle(known, [number])
            return
        trial = self._trials[point.key] = TrialProcess(point, self._folder_of(point))
        self._record.begun(point, trial.folder.path)
        if _is_over(trial):
            trial.result = trial.folder.read_result()
            self._line(number, f"{point.overrides}: {_outcome(trial)} (from before)")
            assert isinstance(point.settings, Settings)
            changed = (path for path, _ in changed_source(point.settings.model.target, trial.folder.path))
            if source := edited_model(trial.folder.provenance) or next(changed, None):
                self._warn(f"warning: {source} has changed since trials that are skipped; a new run_dir repeats them")
            send_missing(trial.folder.path, self._record.tracking, self._say, in_passing=True)
            self._settle(trial, [number])
            return
        verb = "resumes" if trial.folder.checkpoint_steps() else "starts"
        trial.start(self._free.pop(0), self._record.path, self._record.tracking)
        self._running[trial] = [number]
        self._line(number, f"{point.overrides}: {verb}; see {trial.folder.path / OUTPUT}")

    def _folder_of(self, point: Point) -> Path:
        if self._record.holds_trials:
            return next(self._record.path.glob(f"*_{point.key}"), self._record.path / point.folder_name)
        path = Path(point.values["run_dir"]).expanduser()
        if (mark := path / _KEY).exists() and mark.read_bytes() != point.key.encode():
            raise RecsysError(
                f"run_dir: {path} holds a trial with other settings than {point.overrides or 'these'}, by {mark}"
            )
        path.mkdir(parents=True, exist_ok=True)
        write_whole(mark, point.key)
        return path

    def _wait(self, enough: Callable[[], bool]) -> None:
        """Waits until `enough`, or until no trial runs."""
        while self._running and not enough():
            time.sleep(_POLL_SECONDS)
            for trial in [trial for trial in self._running if trial.has_ended()]:
                self._free.append(trial.slot)
                numbers = self._running.pop(trial)
                for warning in (line for line in trial.said() if line.startswith("warning:")):
                    self._warn(warning)
                self._line(numbers[0], f"{trial.point.overrides}: {_outcome(trial)}")
                self._settle(trial, numbers)

    def _settle(self, trial: TrialProcess, numbers: list[int]) -> None:
        for number in numbers:
            self._proposer.tell(number, self._record.ended(number, trial.result))

    def _warn(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            self._say(warning)

    def _line(self, number: int, text: str) -> None:
        self._say(f"[{number + 1}/{self._proposer.count}] {text.removeprefix(': ')}")


def _is_over(trial: TrialProcess) -> bool:
    """Whether the trial has finished or diverged. A failed one may have lacked only memory, and is tried again."""
    folder, settings = trial.folder, trial.point.settings
    try:
        if not isinstance(settings, Settings) or folder.read_result().get("status") not in ("finished", "diverged"):
            return False
        settings, _ = rehearsal.resolve(settings, lambda _: None)
        settings = settled(settings.replace(run_dir=str(folder.path)), lambda _: None)
        if not resuming.check_settings(folder, settings) and folder.read_result()["status"] == "finished":
            return False
        data = open_run_data(settings, lambda _: None)
        resuming.check_data(folder, data)
    except RecsysError:
        return False  # its own process will meet the same fault, and report it
    return True


def _outcome(trial: TrialProcess) -> str:
    result = trial.result
    if result["status"] != "finished":
        return ": ".join([result["status"], *(result.get("error") or "").splitlines()[-1:]])
    settings = trial.point.settings
    assert isinstance(settings, Settings)
    scores = "finished"
    if result["valid"]:
        scores = f"valid {task_of(settings.tasks).headline(result['valid'], ', ', settings.trainer.monitor)}"
    return f"{scores} after {result['steps']:,} steps" + " of a REHEARSAL" * bool(result["rehearsal"])
