"""One run from its first step, or its last checkpoint, to result.json, whichever way it ends."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from recsys.config.identity import sizes_in
from recsys.config.run import Settings
from recsys.data.sharing import in_vocabularies_of
from recsys.data.splits import Splits
from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.evaluation.metrics import Metrics, merged
from recsys.models.sharing import with_shared_vocabularies
from recsys.runs.checkpoint import Manifest
from recsys.runs.checkpoints import Checkpoints
from recsys.runs.continuing.lineage import Link
from recsys.runs.continuing.parent import Parent
from recsys.runs.digest import weights_digest
from recsys.runs.folder import RunFolder
from recsys.runs.resuming import inherited_encoding
from recsys.runs.warm_start import warm_start
from recsys.runtime.failures import plain_errors
from recsys.runtime.memory import peak_memory_bytes
from recsys.runtime.signals import Interrupted
from recsys.tasks import task_of
from recsys.tracking.mlflow_link import SWEEP_VARIABLE
from recsys.tracking.recorder import Recorder
from recsys.tracking.terminal import Terminal
from recsys.training import overview
from recsys.training.agreement import check_same_model
from recsys.training.diverged import Diverged
from recsys.training.early_stopping import Evaluation
from recsys.training.evaluating import evaluate
from recsys.training.gpu_check import prepare_gpu
from recsys.training.loop import Loop
from recsys.training.minibatch import MinibatchStepper
from recsys.training.pipeline.stepper import PipelineStepper
from recsys.training.progress import Progress
from recsys.training.starting import fit_outputs, new_ids, score_before, take_over
from recsys.training.stepper import Stepper
from recsys.training.verdict import verdict

_PROGRESS = TypeAdapter(Progress)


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


def _continued(parent: Parent, data: Splits) -> str:
    assert parent.checkpoint is not None
    sizes = data.encoding.vocabulary_sizes()
    owners = (one.name for one in data.encoding.schema.features if not one.shares and one.name in data.grown_from)
    grown = [f"{name} {new:,}" for name in owners if (new := sizes[name] - data.grown_from[name])]
    return f"{parent.checkpoint.folder}" + f"; new rows in the vocabularies: {', '.join(grown)}" * bool(grown)


class Job:
    """Each rank starts up here, whatever the strategy. It writes nothing to the folder until `begin`."""

    def __init__(
        self, settings: Settings, data: Splits, folder: RunFolder, terminal: Terminal, peers: Communicator
    ) -> None:
        data = _for_model(data, settings, folder, terminal)
        self._settings, self._data, self._folder, self._terminal = settings, data, folder, terminal
        self._peers, self._chief, self._task = peers, peers.rank == 0, task_of(settings.tasks)
        self._recorder = Recorder(folder.path if self._chief else None, terminal)
        self._progress = Progress(settings.trainer.total_steps(data.trained_on.rows))
        self._parent = Parent.of(settings)
        self._origin: dict[str, str] = {}  # in words
        self._provenance: dict[str, str] = {}
        self._resumed: Manifest | None = None
        self._trained_on: dict[str, str] = {}
        prepare_gpu(settings.embedding.kind, settings.fused_ops, settings.trainer.tf32)
        batch_size = settings.trainer.global_batch_size
        self._sizes = {"trainer.global_batch_size": (batch_size, -(-batch_size // peers.size)), **sizes_in(settings)}
        with plain_errors(self._sizes):
            self.stepper = _stepper_class(settings)(settings, data.schema, self._task, peers)
            fit_outputs(self.stepper.state, self._task, data)
            check_same_model(state := self.stepper.state)
            self.checkpoints = Checkpoints(folder, state, settings.trainer.keep_checkpoints, terminal.say)
            if manifest := self.checkpoints.restore():
                self._resume(manifest)
            elif parent := self._parent:
                self._progress = take_over(parent, settings, data, state, self.checkpoints, self._progress)
                self._origin, self._provenance = {"continues": _continued(parent, data)}, parent.provenance()
            elif source := settings.init_from:
                text, self._provenance = warm_start(source, state, data.encoding, self.checkpoints, terminal.say)
                self._origin = {"starts from": text}
        self.loop = Loop(settings, self.stepper, self._task, data, self._progress, self._recorder, self.save)

    def _resume(self, manifest: Manifest) -> None:
        self._progress, self._resumed = _PROGRESS.validate_python(manifest.trainer), manifest
        self._origin = {"resumes": f"after step {manifest.step:,}"}
        stopping = self._progress.stopping
        if self._settings.trainer.keep_best and manifest.best_step is None:  # there is none yet, or it was damaged
            scored_here = stopping.latest and stopping.latest.step == manifest.step
            stopping.best = stopping.latest if scored_here else None

    def begin(self, begun: Callable[[], object] = lambda: None) -> None:
        """Creates the folder, or readies it to go on, and then calls `begun`."""
        self._peers.share()  # a run that some rank cannot start leaves no folder
        if self._chief:
            self._folder.begin(self._settings, self._data, self._resumed, self._provenance)
            self._trained_on = self._folder.trained_on()
            if self._parent and self._parent.checkpoint:
                self._parent.copy_into(self._folder)
        begun()
        self._peers.share()
        if not self._folder.has_run:
            raise RecsysError(f"cannot see {self._folder.path}; put run_dir on a file system that all hosts share")

    def run(self) -> dict[str, Any]:
        """The chief gets the result."""
        self._terminal.facts(self._facts())
        with self._faults_recorded():
            progress, is_warm = self._progress, self._settings.init_from or self._parent
            with self._terminal.progress(self.loop.total_steps, progress.earlier_steps):
                is_unscored = is_warm and progress.before is None and not progress.own_steps
                reason = self.loop.fit(self._score_start if is_unscored else None)
            digest, test = weights_digest(self.stepper.state), self._test()
            peak = max(self._peers.share(peak_memory_bytes()))
            result = self._finish("finished", reason, weights_digest=digest, test=test, peak_memory_bytes=peak)
        if self._chief:
            self._terminal.summary(result, self._task, self._folder.path)
            stopping, advises = self._progress.stopping, self._terminal.advises
            if remark := verdict(self._settings, self._task, self._data, stopping, result, advises):
                self._terminal.say(remark)
        return result

    def _score_start(self) -> None:
        """The starting weights may be the best, but count neither towards patience nor towards a target."""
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
            trainer=_PROGRESS.dump_python(self._progress, mode="json"),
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

    def _facts(self) -> dict[str, str]:
        settings, data, state = self._settings, self._data, self.stepper.state
        rows = data.trained_on.rows
        return {
            "data": f"{settings.data.kind}: {data.describe()}",
            **overview.of_work(settings, state.model, state.plan, rows, self._progress),
            **self.stepper.facts,
            "runs on": overview.of_machine(settings, self._peers.gpu_transport),
            "run_dir": str(self._folder.path),
            **self._origin,
        }

    def _kept(self) -> Evaluation | None:
        """Returns the evaluation of the weights that the run gives. Without validation rows it has no metrics."""
        stopping = self._progress.stopping
        if "valid" not in self._data.datasets:
            return Evaluation(self._progress.steps, {})
        return stopping.best if self._settings.trainer.keep_best else stopping.latest

    def _test(self) -> dict[str, Any] | None:
        if "test" not in self._data.datasets or not self._settings.trainer.test or (kept := self._kept()) is None:
            return None
        if kept.step != self._progress.steps:
            self.checkpoints.load_weights(self._folder, kept.step)
        size = self._settings.trainer.global_batch_size
        metrics = evaluate(self.stepper, self._task, self._data.datasets["test"], size, self._progress.steps)
        self._recorder.evaluated(kept.step, "test", metrics)
        return self._scores("test", metrics)

    def _scores(self, split: str, metrics: Metrics) -> Metrics:
        if self._chief and (path := self._data.true_logits.get(split)):
            labels = self._data.datasets[split].labelled(self._task.label_dtype).labels
            return merged(metrics, self._task.best_possible(labels, np.fromfile(path, np.float32)))
        return metrics

    def _finish(self, status: str, stop_reason: str, **more: Any) -> dict[str, Any]:
        if not self._chief:
            return {}
        if (kept := self._kept()) and not self._folder.checkpoint(kept.step).exists():
            kept = None  # the run ended before these weights were saved
        return self._folder.write_result(
            status=status,
            stop_reason=stop_reason,
            steps=self._progress.steps,
            rehearsal=self._settings.rehearsal is True,
            workers=self._peers.size,
            seconds=self.loop.seconds,
            rows_per_second=self._progress.whole_run.rows_per_second,
            weights_step=kept and kept.step,
            valid=self._scores("valid", kept.metrics) if kept and kept.metrics else None,
            **self._descent(kept.step if kept else None, more.get("weights_digest")),
            **{"peak_memory_bytes": peak_memory_bytes()} | more,
        )

    def _descent(self, weights_step: int | None, digest: str | None) -> dict[str, Any]:
        """Returns the result's fields about the runs before this one."""
        before = self._progress.before
        if not self._parent:
            return {"before": before} if before else {}
        links = [*self._parent.lineage, Link.of(self._folder, weights_step, digest, before)]
        return {
            "start_step": self._progress.earlier_steps,
            "before": before,
            "lineage": [link.summary() for link in links],
        }
