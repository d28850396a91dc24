"""Whether a finished run has left accuracy unused, as far as its validation rows show."""

from collections.abc import Mapping
from typing import Any

from recsys.config.run import Settings
from recsys.config.schedule import Cosine, WarmupPoly
from recsys.config.tasks import metric_named
from recsys.data.dataset import Dataset
from recsys.data.splits import Splits
from recsys.evaluation.metrics import Metrics, metric_at
from recsys.tasks.task import Task, path_of
from recsys.training.early_stopping import StoppingState

_LEAST_GAIN = 0.001  # as a share of the metric. A rate that decays to 0 nearly always ends on a smaller one
_AUTO = "`recsys auto` takes the same data and tasks, and chooses the model and its settings."


def verdict(
    settings: Settings, task: Task, data: Splits, stopping: StoppingState, result: Mapping[str, Any], advises: bool
) -> str | None:
    """Returns a note for the user, if there is one. Without `advises`, only that a constant scores as well."""
    if not result["valid"] or settings.rehearsal is True or settings.trainer.kind == "lbfgs":
        return None
    if found := _against_a_constant(settings, task, data.datasets["valid"], result["valid"]):
        return f"Note: {found}." + f" {_AUTO}" * advises
    if advises and (found := _cut_short(settings, stopping, result)):
        return f"Note: {found}, and {_AUTO}"
    return None


def _against_a_constant(settings: Settings, task: Task, valid: Dataset, metrics: Metrics) -> str | None:
    rows = valid.labelled(task.label_dtype)
    constant = task.measure_constant(task.constant(rows.labels, rows.weights), rows)
    for name, part in task.parts.items():
        path = path_of(name, part.loss_metric)
        own, least = metric_at(metrics, path), metric_at(constant, path)
        if own is not None and least and own >= least and not (name and settings.tasks[name].weight == 0):
            title = getattr(metric_named(path), "title", path)
            return f"the validation {title} is no better than a constant's: {own:.4g} against {least:.4g}"
    return None


def _cut_short(settings: Settings, stopping: StoppingState, result: Mapping[str, Any]) -> str | None:
    best, before, limit = stopping.best, stopping.before_best, result["stop_reason"]
    is_limited = limit in ("epochs", "max_steps", "max_seconds") and not settings.continue_from
    if not is_limited or best is None or best.step != result["steps"]:
        return None
    if before:
        new, old = (metric_at(one.metrics, settings.trainer.monitor) or 0.0 for one in (best, before))
        if abs(new - old) <= _LEAST_GAIN * abs(old):
            return None
    how = "was still improving at the end" if before else "ran only at the end, and may still be improving"
    has_decayed = isinstance(settings.schedule, Cosine | WarmupPoly) and limit != "max_seconds"
    return (
        f"validation {how}. A higher trainer.{limit} {'in a new run may help' if has_decayed else 'goes on from here'}"
    )
