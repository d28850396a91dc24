"""One run from its first step to result.json, whichever way it ends."""

import time
from typing import Any

import numpy as np
import tensorflow as tf

from recsys.config.run import Settings
from recsys.data.splits import Splits
from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.evaluation.metrics import Metrics
from recsys.evaluation.ranking import exact_auc
from recsys.machine import peak_memory_bytes
from recsys.tracking.recorder import Recorder
from recsys.tracking.terminal import Terminal
from recsys.training import overview
from recsys.training.run_folder import RunFolder
from recsys.training.step import Step
from recsys.training.trainer import Diverged, Trainer
from recsys.training.weights import load_weights, save_weights, weights_digest


class Job:
    def __init__(
        self, settings: Settings, data: Splits, folder: RunFolder, terminal: Terminal, peers: Communicator
    ) -> None:
        self._settings, self._data, self._folder, self._terminal = settings, data, folder, terminal
        self._peers, self._chief = peers, peers.rank == 0
        self._recorder = Recorder(folder.path if self._chief else None, terminal)
        try:
            self.step = Step(settings, data.schema, peers)
        except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError) as error:
            raise _plain(error) from error
        self.trainer = Trainer(settings, self.step, data, self._recorder, self._keep)

    def run(self) -> dict[str, Any]:
        self._terminal.facts(self._facts())
        self._started = time.perf_counter()
        try:
            with self._terminal.progress(self.trainer.total_steps):
                reason = self.trainer.fit()
            digest, test = weights_digest(self.step), self._test()
            peak = max(self._peers.share(peak_memory_bytes()))
            result = self._finish("finished", reason, weights_digest=digest, test=test, peak_memory_bytes=peak)
        except KeyboardInterrupt:
            self._finish("interrupted", "signal")
            raise
        except Diverged as error:
            self._finish("diverged", "not_finite", error=str(error))
            raise
        except Exception as error:
            self._finish("failed", "error", error=str(error))
            if isinstance(error, tf.errors.InvalidArgumentError | tf.errors.ResourceExhaustedError):
                raise _plain(error) from error
            raise
        self._terminal.summary(result, self._folder.path)
        return result

    def _facts(self) -> dict[str, str]:
        settings, data = self._settings, self._data
        return {
            "data": f"{settings.data.kind}: {data.describe()}",
            **overview.of_work(settings, self.step.model, self.step.plan, data.datasets["train"].rows),
            "runs on": overview.of_machine(settings),
            "run_dir": str(self._folder.path),
        }

    def _keep(self, step: int) -> None:
        save_weights(self.step, self._folder.weights(step))
        if self._chief:
            self._folder.remove_weights_before(step)

    def _test(self) -> dict[str, Any] | None:
        kept = self.trainer.kept_step
        if "test" not in self._data.datasets or kept is None:
            return None
        if kept != self.trainer.steps:
            load_weights(self.step, self._folder.weights(kept))
        metrics = self.trainer.evaluate(self._data.datasets["test"])
        self._recorder.evaluated(kept, "test", metrics.as_dict())
        return self._scores("test", metrics)

    def _scores(self, split: str, metrics: Metrics) -> dict[str, Any]:
        scores = metrics.as_dict()
        if self._chief and (path := self._data.true_logits.get(split)):
            clicked = self._data.datasets[split].truth().clicked
            scores["best_possible_auc"] = exact_auc(clicked, np.fromfile(path, np.float32))
        return scores

    def _finish(self, status: str, stop_reason: str, **more: Any) -> dict[str, Any]:
        kept, metrics = self.trainer.kept_step, self.trainer.kept_metrics
        result = {
            "status": status,
            "stop_reason": stop_reason,
            "steps": self.trainer.steps,
            "rehearsal": self._settings.rehearsal is True,
            "workers": self._peers.size,
            "seconds": time.perf_counter() - self._started,
            "rows_per_second": self.trainer.rows_per_second,
            "peak_memory_bytes": peak_memory_bytes(),
            "weights_digest": None,
            "weights_step": kept,
            "weights": str(self._folder.weights(kept).relative_to(self._folder.path)) if kept else None,
            "valid": self._scores("valid", metrics) if metrics else None,
            "test": None,
        } | more
        if self._chief:
            self._folder.write_result(result)
        return result


def _plain(error: tf.errors.OpError) -> RecsysError:
    """An op's own message, without the graph's traceback that TensorFlow puts around it."""
    lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line and line[0] != " "]
    return RecsysError((lines or [error.message])[-1].rpartition("}} ")[2].partition(" [Op:")[0])
