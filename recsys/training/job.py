"""One run from its first step, or its last checkpoint, to result.json, whichever way it ends."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from recsys.config.identity import sizes_in
from recsys.config.run import Settings
from recsys.data.sharing import in_vocabularies_of
from recsys.data.splits import Splits
from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.models.sharing import with_shared_vocabularies
from recsys.runs.beginning import begin_run
from recsys.runs.checkpoints import Checkpoints
from recsys.runs.continuing.parent import Parent
from recsys.runs.digest import weights_digest
from recsys.runs.folder import RunFolder
from recsys.runs.resuming import inherited_encoding
from recsys.runtime.failures import plain_errors
from recsys.runtime.memory import peak_memory_bytes
from recsys.runtime.signals import Interrupted
from recsys.tasks import task_of
from recsys.tracking.mlflow_link import SWEEP_VARIABLE
from recsys.tracking.recorder import Recorder
from recsys.tracking.terminal import Terminal
from recsys.training import overview
from recsys.training.agreement import check_same_model
from recsys.training.before import new_ids, score_before
from recsys.training.diverged import Diverged
from recsys.training.early_stopping import Evaluation
from recsys.training.evaluating import evaluate
from recsys.training.finishing import Finisher
from recsys.training.gpu_check import prepare_gpu
from recsys.training.loop import Loop
from recsys.training.minibatch import MinibatchStepper
from recsys.training.pipeline.stepper import PipelineStepper
from recsys.training.starting import fit_outputs, load_start
from recsys.training.stepper import Stepper
from recsys.training.verdict import verdict


def _stepper_class(settings: Settings) -> Callable[..., Stepper]:
    if settings.trainer.kind == "lbfgs":
        from recsys.training.lbfgs.stepper import LbfgsStepper  # SciPy is slow to import

        return LbfgsStepper
    return PipelineStepper if settings.strategy.kind == "pipeline" else MinibatchStepper


def _for_model(data: Splits, settings: Settings, folder: RunFolder, terminal: Terminal) -> Splits:
    """Features that share a table get one vocabulary, unless a run's weights have fixed their rows already."""
    if folder.stored_encoding():
        return in_vocabularies_of(folder.path, data)
    return data if inherited_encoding(settings) else with_shared_vocabularies(data, settings, terminal.say)


class Job:
    """Each rank starts up here, whatever the strategy. It writes nothing to the folder until `begin`."""

    def __init__(
        self, settings: Settings, data: Splits, folder: RunFolder, terminal: Terminal, peers: Communicator
    ) -> None:
        data = _for_model(data, settings, folder, terminal)
        self._settings, self._data, self._folder, self._terminal = settings, data, folder, terminal
        self._peers, self._chief, self._task = peers, peers.rank == 0, task_of(settings.tasks)
        self._recorder = Recorder(folder.path if self._chief else None, terminal)
        self._parent = Parent.of(settings)
        self._trained_on: dict[str, str] = {}
        prepare_gpu(settings.embedding.kind, settings.fused_ops, settings.trainer.tf32)
        batch_size = settings.trainer.global_batch_size
        self._sizes = {"trainer.global_batch_size": (batch_size, -(-batch_size // peers.size)), **sizes_in(settings)}
        with plain_errors(self._sizes):
            self.stepper = _stepper_class(settings)(settings, data.schema, self._task, peers)
            fit_outputs(self.stepper.state, self._task, data)
            check_same_model(state := self.stepper.state)
            self.checkpoints = Checkpoints(folder, state, settings.trainer.keep_checkpoints, terminal.say)
            self._start = load_start(settings, data, state, self.checkpoints, self._parent, terminal.say)
        self._progress = progress = self._start.progress
        self.loop = Loop(settings, self.stepper, self._task, data, progress, self._recorder, self.save)
        self._finisher = Finisher(settings, data, self._task, folder, self._parent, self.stepper, progress)

    def begin(self, begun: Callable[[], object] = lambda: None) -> None:
        """Creates the folder, or readies it to go on, and then calls `begun`."""
        self._peers.share()  # a run that some rank cannot start leaves no folder
        if self._chief:
            begin_run(self._folder, self._settings, self._data, self._start.resumed, self._start.provenance)
            self._trained_on = self._folder.trained_on()
            if self._parent and self._parent.checkpoint:
                self._parent.copy_into(self._folder)
        begun()
        self._peers.share()
        if not self._folder.has_run:
            raise RecsysError(f"cannot see {self._folder.path}; put run_dir on a file system that all hosts share")

    def run(self) -> dict[str, Any]:
        """Trains, tests and writes result.json. Only the chief returns what that holds."""
        self._terminal.facts(self._facts())
        with self._faults_recorded():
            progress, is_warm = self._progress, self._settings.init_from or self._parent
            with self._terminal.progress(self.loop.total_steps, progress.earlier_steps):
                is_unscored = is_warm and progress.before is None and not progress.own_steps
                reason = self.loop.fit(self._score_start if is_unscored else None)
            digest, test = weights_digest(self.stepper.state), self._finisher.test(self.checkpoints, self._recorder)
            peak = max(self._peers.share(peak_memory_bytes()))
            result = self._finish("finished", reason, weights_digest=digest, test=test, peak_memory_bytes=peak)
        if self._chief:
            self._terminal.summary(result, self._task, self._folder.path)
            stopping, advises = self._progress.stopping, self._terminal.advises
            if remark := verdict(self._settings, self._task, self._data, stopping, result, advises):
                self._terminal.say(remark)
        return result

    def _score_start(self) -> None:
        """Scores a warm start's weights. They may be kept as the best, but count towards no patience or target."""
        settings, data, progress = self._settings, self._data, self._progress
        before = score_before(self.stepper, self._task, settings, data, progress.steps)
        if self._parent and self._chief:
            before |= new_ids(self._parent, settings, data, self._terminal.say)
        headline = self._task.headline(before, "  ", settings.trainer.monitor)
        self._terminal.say(f"before training, on {before['rows']:,} new rows: {headline}")
        if valid := before.get("valid"):
            if data.grown_from and any(table.hash for table in self.stepper.state.plan.layout.tables.values()):
                size = settings.trainer.global_batch_size  # there a new id reads zeros, and not the row for unseen ids
                valid = evaluate(self.stepper, self._task, data.datasets["valid"], size, progress.steps)
            progress.stopping.best = Evaluation(progress.steps, valid) if settings.trainer.keep_best else None
            self._recorder.evaluated(progress.steps, "valid", valid)
            self._terminal.validated(progress.steps, self._task.headline(valid, "  ", settings.trainer.monitor), False)
        self._recorder.evaluated(progress.steps, "before", before)
        progress.before = before

    def save(self) -> None:
        best = self._progress.stopping.best
        self.checkpoints.save(
            self._progress.steps,
            best_step=best.step if best and self._settings.trainer.keep_best else None,
            metrics_bytes=self._recorder.sync(),
            trained_on=self._trained_on,
            trainer=self._progress.as_json(),
        )

    @contextlib.contextmanager
    def _faults_recorded(self) -> Iterator[None]:
        try:
            with plain_errors(self._sizes):
                yield
        except (KeyboardInterrupt, Exception) as error:
            if isinstance(error, Interrupted):
                where = "" if SWEEP_VARIABLE in os.environ else f" with run_dir={self._folder.path}"
                self._terminal.say(f"Saved step {self._progress.steps:,}. To resume, run the same command{where}")
            with contextlib.suppress(OSError):  # a full disk must not hide the first error
                if isinstance(error, KeyboardInterrupt):
                    self._finish("interrupted", "signal")
                else:
                    ending = ("diverged", "not_finite") if isinstance(error, Diverged) else ("failed", "error")
                    self._finish(*ending, error=str(error))
            raise

    def _finish(self, status: str, stop_reason: str, **more: Any) -> dict[str, Any]:
        return self._finisher.write(status, stop_reason, self.loop.seconds, **more) if self._chief else {}

    def _facts(self) -> dict[str, str]:
        settings, data, state = self._settings, self._data, self.stepper.state
        rows = data.trained_on.rows
        return {
            "data": f"{settings.data.kind}: {data.describe()}",
            **overview.describe_run(settings, state.model, state.plan, rows, self._progress),
            **self.stepper.facts,
            "runs on": overview.describe_machine(settings, self._peers.gpu_transport),
            "run_dir": str(self._folder.path),
            **self._start.facts,
        }
