"""Whether a finished run has left accuracy unused, as far as its validation rows show."""

from collections.abc import Mapping
from typing import Any

from recsys.config.run import Settings
from recsys.config.tasks import metric_named
from recsys.data.splits import Splits
from recsys.evaluation.metrics import metric_at
from recsys.tasks.task import Task, path_of
from recsys.training.early_stopping import StoppingState

_LEAST_GAIN = 0.001  # as a share of the metric. A rate that decays to 0 nearly always ends on a smaller one
_REMEDY = "`recsys auto` takes the same data and tasks, and chooses the model and its settings"


def verdict(
    settings: Settings, task: Task, data: Splits, stopping: StoppingState, result: Mapping[str, Any]
) -> str | None:
    if not result["valid"] or settings.rehearsal is True or settings.trainer.kind == "lbfgs":
        return None
    rows = data.datasets["valid"].labelled(task.label_dtype)
    constant = task.measure_constant(task.constant(rows.labels, rows.weights), rows)
    for name, part in task.parts.items():
        path = path_of(name, part.loss_metric)
        own, least = metric_at(result["valid"], path), metric_at(constant, path)
        if own is not None and least and own >= least and not (name and settings.tasks[name].weight == 0):
            title = getattr(metric_named(path), "title", path)
            return f"the validation {title} is no better than a constant's: {own:.4g} against {least:.4g}. {_REMEDY}"
    best, before = stopping.best, stopping.before_best
    is_cut_short = result["stop_reason"] in ("epochs", "max_steps", "max_seconds") and not settings.continue_from
    if not is_cut_short or best is None or best.step != result["steps"]:
        return None
    if before:
        new, old = (metric_at(one.metrics, settings.trainer.monitor) or 0.0 for one in (best, before))
        if abs(new - old) <= _LEAST_GAIN * abs(old):
            return None
    how = "was still improving at the end" if before else "ran only at the end, and may still be improving"
    return f"validation {how}. A higher trainer.{result['stop_reason']} goes on from here, and {_REMEDY}"
