"""After the last step: which weights the run keeps, their metrics on the test rows, and the fields of result.json."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from recsys.config.run import Settings
from recsys.data.splits import Splits
from recsys.evaluation.metrics import Metrics, merged
from recsys.runs.checkpoints import Checkpoints
from recsys.runs.continuing.lineage import Link
from recsys.runs.continuing.parent import Parent
from recsys.runs.ending import write_result
from recsys.runs.folder import RunFolder
from recsys.runtime.memory import peak_memory_bytes
from recsys.tasks.task import Task
from recsys.tracking.recorder import Recorder
from recsys.training.early_stopping import Evaluation
from recsys.training.evaluating import evaluate
from recsys.training.progress import Progress
from recsys.training.stepper import Stepper


@dataclass(frozen=True)
class Finisher:
    """Every rank calls `test`, and the chief alone calls `write`. `progress` is the one that the loop advances."""

    settings: Settings
    data: Splits
    task: Task
    folder: RunFolder
    parent: Parent | None
    stepper: Stepper
    progress: Progress

    def test(self, checkpoints: Checkpoints, recorder: Recorder) -> Metrics | None:
        """Loads the kept weights and returns their metrics on the test rows, unless there is to be no test."""
        trainer, steps = self.settings.trainer, self.progress.steps
        if "test" not in self.data.datasets or not trainer.test or (kept := self._kept()) is None:
            return None
        if kept.step != steps:
            checkpoints.load_weights(self.folder, kept.step)
        metrics = evaluate(self.stepper, self.task, self.data.datasets["test"], trainer.global_batch_size, steps)
        recorder.evaluated(kept.step, "test", metrics)
        return self._with_best_possible("test", metrics)

    def write(self, status: str, stop_reason: str, seconds: float, **more: Any) -> dict[str, Any]:
        """Writes result.json, however the run ended, and returns what it holds."""
        if (kept := self._kept()) and not self.folder.checkpoint(kept.step).exists():
            kept = None  # the run ended before these weights were saved
        return write_result(
            self.folder,
            status=status,
            stop_reason=stop_reason,
            steps=self.progress.steps,
            rehearsal=self.settings.rehearsal is True,
            workers=self.stepper.state.peers.size,
            seconds=seconds,
            rows_per_second=self.progress.whole_run.rows_per_second,
            weights_step=kept and kept.step,
            valid=self._with_best_possible("valid", kept.metrics) if kept and kept.metrics else None,
            **self._earlier_runs(kept.step if kept else None, more.get("weights_digest")),
            **{"peak_memory_bytes": peak_memory_bytes()} | more,
        )

    def _kept(self) -> Evaluation | None:
        """Returns the evaluation of the weights that the run keeps. Without validation rows it has no metrics."""
        stopping = self.progress.stopping
        if "valid" not in self.data.datasets:
            return Evaluation(self.progress.steps, {})
        return stopping.best if self.settings.trainer.keep_best else stopping.latest

    def _with_best_possible(self, split: str, metrics: Metrics) -> Metrics:
        """For generated rows, the chief adds what the rule that made their labels would score."""
        if self.stepper.state.peers.rank == 0 and (path := self.data.true_logits.get(split)):
            labels = self.data.datasets[split].labelled(self.task.label_dtype).labels
            return merged(metrics, self.task.best_possible(labels, np.fromfile(path, np.float32)))
        return metrics

    def _earlier_runs(self, weights_step: int | None, digest: str | None) -> dict[str, Any]:
        """Returns the result's fields about the runs before this one."""
        before = self.progress.before
        if not self.parent:
            return {"before": before} if before else {}
        links = [*self.parent.lineage, Link.of(self.folder, weights_step, digest, before)]
        return {
            "start_step": self.progress.earlier_steps,
            "before": before,
            "lineage": [link.summary() for link in links],
        }
