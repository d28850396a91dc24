"""One run from its first step, or its last checkpoint, to result.json, whichever way it ends."""

import contextlib
import os
import pkgutil
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from recsys.config.run import Settings
from recsys.data.splits import Splits
from recsys.distribute.communicator import Communicator
from recsys.evaluation.metrics import Metrics
from recsys.evaluation.ranking import Ranking
from recsys.runs.checkpoint import Manifest
from recsys.runs.folder import RunFolder
from recsys.runtime.compiled import plain_errors
from recsys.runtime.memory import peak_memory_bytes
from recsys.runtime.signals import Interrupted
from recsys.tracking.mlflow_link import SWEEP_VARIABLE
from recsys.tracking.provenance import model_warning
from recsys.tracking.recorder import Recorder
from recsys.tracking.terminal import Terminal
from recsys.training import overview
from recsys.training.checkpoints import Checkpoints
from recsys.training.digest import weights_digest
from recsys.training.diverged import Diverged
from recsys.training.early_stopping import Evaluation
from recsys.training.loop import Loop
from recsys.training.pipeline.step import PipelineStep
from recsys.training.progress import Progress
from recsys.training.step import Step
from recsys.training.warm_start import warm_start

_PROGRESS = TypeAdapter(Progress)
_STEPS: dict[str, type[Step]] = {"pipeline": PipelineStep}
# By name, so that only L-BFGS waits for SciPy's import.
_TRAINERS = {"minibatch": "recsys.training.trainer:Trainer", "lbfgs": "recsys.training.lbfgs.trainer:LbfgsTrainer"}


class Job:
    """It writes nothing to the folder until `begin`, which the chief calls."""

    def __init__(
        self, settings: Settings, data: Splits, folder: RunFolder, terminal: Terminal, peers: Communicator
    ) -> None:
        self._settings, self._data, self._folder, self._terminal = settings, data, folder, terminal
        self._peers, self._chief = peers, peers.rank == 0
        self._recorder = Recorder(folder.path if self._chief else None, terminal)
        with plain_errors():
            self.step = _STEPS.get(settings.strategy.kind, Step)(settings, data.schema, peers)
        self.checkpoints = Checkpoints(folder, self.step, settings.trainer.keep_checkpoints, terminal.say)
        self._progress = Progress(settings.trainer.total_steps(data.datasets["train"].rows))
        self._origin: dict[str, str] = {}
        self._metrics_bytes = 0
        self.trainer = self._create_trainer()

    def restore(self) -> None:
        with plain_errors():
            if manifest := self.checkpoints.restore():
                self._resume(manifest)
            elif source := self._settings.init_from:
                taken = warm_start(source, self.step, self._data.encoding, self.checkpoints, self._terminal.say)
                self._origin = {"starts from": taken}
        self.trainer = self._create_trainer()

    def _resume(self, manifest: Manifest) -> None:
        self._progress, self._metrics_bytes = _PROGRESS.validate_python(manifest.trainer), manifest.metrics_bytes
        self._origin = {"resumes": f"after step {manifest.step:,}"}
        if warning := model_warning(self._folder.provenance, self._settings):
            self._terminal.say(warning)
        stopping = self._progress.stopping
        if self._settings.trainer.keep_best and manifest.best_step is None:  # there is none yet, or it was damaged
            scored_here = stopping.latest and stopping.latest.step == manifest.step
            stopping.best = stopping.latest if scored_here else None

    def begin(self) -> None:
        self._folder.begin(self._settings, self._data, self._metrics_bytes, self.checkpoints.origin)

    def _create_trainer(self) -> Loop:
        trainer: type[Loop] = pkgutil.resolve_name(_TRAINERS[self._settings.trainer.kind])
        return trainer(self._settings, self.step, self._data, self._progress, self._recorder, self.save)

    def run(self) -> dict[str, Any]:
        """The chief gets the result."""
        self._terminal.facts(self._facts())
        trainer = self.trainer
        with self._faults_recorded():
            with self._terminal.progress(trainer.total_steps):
                reason = trainer.fit()
            digest, test = weights_digest(self.step), self._test()
            peak = max(self._peers.share(peak_memory_bytes()))
            result = self._finish("finished", reason, weights_digest=digest, test=test, peak_memory_bytes=peak)
        if self._chief:
            self._terminal.summary(result, self._folder.path)
        return result

    def save(self) -> None:
        best = self._progress.stopping.best
        self.checkpoints.save(
            self._progress.steps,
            best_step=best.step if best and self._settings.trainer.keep_best else None,
            metrics_bytes=self._recorder.sync(),
            trainer=_PROGRESS.dump_python(self._progress, mode="json"),
        )

    @contextlib.contextmanager
    def _faults_recorded(self) -> Iterator[None]:
        try:
            with plain_errors():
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
        settings, data, step = self._settings, self._data, self.step
        rows = data.datasets["train"].rows
        return {
            "data": f"{settings.data.kind}: {data.describe()}",
            **overview.of_work(settings, step.model, step.plan, rows, self._progress.schedule_steps),
            **step.facts(),
            "runs on": overview.of_machine(settings),
            "run_dir": str(self._folder.path),
            **self._origin,
        }

    def _kept(self) -> Evaluation | None:
        """Of the weights that the run gives."""
        stopping = self._progress.stopping
        return stopping.best if self._settings.trainer.keep_best else stopping.latest

    def _test(self) -> dict[str, Any] | None:
        if "test" not in self._data.datasets or (kept := self._kept()) is None:
            return None
        if kept.step != self._progress.steps:
            self.checkpoints.load_weights(self._folder, kept.step)
        metrics = self.trainer.evaluate(self._data.datasets["test"])
        self._recorder.evaluated(kept.step, "test", metrics.scalars())
        return self._scores("test", metrics)

    def _scores(self, split: str, metrics: Metrics) -> dict[str, Any]:
        scores = metrics.as_dict()
        if self._chief and (path := self._data.true_logits.get(split)):
            clicked = self._data.datasets[split].truth().clicked
            scores["best_possible_auc"] = Ranking(clicked, np.fromfile(path, np.float32)).auc()[0]
        return scores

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
            seconds=self.trainer.seconds,
            rows_per_second=self._progress.whole_run.rows_per_second,
            weights_step=kept and kept.step,
            valid=kept and self._scores("valid", kept.metrics),
            **{"peak_memory_bytes": peak_memory_bytes()} | more,
        )
