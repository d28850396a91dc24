"""Where a run starts: at its labels' level, or from trained weights, which are scored before it learns anything."""

import dataclasses
from collections.abc import Callable

import numpy as np
from pydantic import TypeAdapter

from recsys.config.run import Settings
from recsys.config.sources import FileSource
from recsys.data.dataset import Dataset, Renumbering
from recsys.data.paths import given_paths
from recsys.data.splits import Splits
from recsys.data.unseen import SeenIds, UnseenCount
from recsys.data.vocabulary import UNSEEN_ROW
from recsys.evaluation.metrics import Metrics
from recsys.models.outputs import BaseRate
from recsys.runs.checkpoints import Checkpoints
from recsys.runs.continuing.parent import Parent
from recsys.runs.state import ModelState
from recsys.tasks.task import Task
from recsys.training.evaluating import measure, score
from recsys.training.progress import Progress
from recsys.training.schedules import PlateauState
from recsys.training.stepper import Stepper

MOST_SCORED_ROWS = 1 << 26  # of the training rows, whose scores the chief holds


def fit_outputs(state: ModelState, task: Task, data: Splits) -> None:
    """Sets regressions' scales and any base rate by the training labels. Stored weights then bring their own."""
    scales = state.model.task_outputs.scales if state.model.task_outputs else {}
    if (base_rate := state.variables.get(f"{BaseRate.NAME}/logits")) is None and not scales:
        return
    rows = data.training_labels()
    weights = np.ones(rows.rows, np.float32) if rows.weights is None else rows.weights
    for name, scale in task.fit_scale(rows.labels, weights).items() if scales else ():
        scales[name].assign(scale)
    if base_rate is not None:
        base_rate.assign(task.base_rate(rows.labels, weights).reshape(-1))


def take_over(
    parent: Parent, settings: Settings, data: Splits, state: ModelState, checkpoints: Checkpoints, fresh: Progress
) -> Progress:
    """Loads the parent's weights and optimizer state. Returns where it stood, with the rest as in `fresh`."""
    assert parent.checkpoint is not None
    grown = {lookup.table for lookup in state.model.lookups if lookup.feature in data.grown_from}
    manifest = checkpoints.take_over(parent.run, parent.checkpoint.manifest.step, grown).manifest
    old = TypeAdapter(Progress).validate_python(manifest.trainer)
    dense, tables = (
        PlateauState() if getattr(schedule, "start_step", None) is None else own
        for schedule, own in zip((settings.schedule, settings.embedding_schedule), old.plateaus, strict=True)
    )
    return dataclasses.replace(
        fresh, steps=old.steps, earlier_steps=old.steps, plateaus=(dense, tables), hash_counts=old.hash_counts
    )


def score_before(stepper: Stepper, task: Task, settings: Settings, data: Splits, step: int) -> Metrics:
    """Returns the metrics on all rows of data.path, and under `valid` and `test` those on the run's held-out rows."""
    size = settings.trainer.global_batch_size
    parts = {split: score(stepper, task, rows, size, step) for split, rows in _as_before(data).items()}
    held_out = {split: measure(stepper, task, [own]) for split, own in parts.items() if split != "train"}
    return measure(stepper, task, [parts[split] for split in _of_path(settings, data)]) | held_out


def new_ids(parent: Parent, settings: Settings, data: Splits, say: Callable[[str], None]) -> Metrics:
    """Returns, as `unseen`, each feature's share of ids in data.path that the parent does not know."""
    if not data.encoding.columns:
        return {}
    rows = (own for split, own in _as_before(data).items() if split in _of_path(settings, data))
    count = UnseenCount(SeenIds.read(parent.path)).over(rows, data.encoding.schema)
    for warning in count.warnings():
        say(warning)
    return {"unseen": count.shares()}


def _of_path(settings: Settings, data: Splits) -> list[str]:
    apart = given_paths(settings.data).keys() - {"train"} if isinstance(settings.data, FileSource) else set()
    return [split for split in data.datasets if split not in apart]


def _as_before(data: Splits) -> dict[str, Dataset]:
    """Returns the rows as the earlier run's vocabularies number them."""
    datasets, train = dict(data.datasets), data.datasets["train"]
    datasets["train"] = dataclasses.replace(train, rows=min(train.rows, MOST_SCORED_ROWS))
    rows = {}
    for name, size in data.encoding.vocabulary_sizes().items() if data.grown_from else ():
        own = train.renumbering.rows[name] if train.renumbering else np.r_[:size, -1].astype(np.int32)
        rows[name] = np.where(own < data.grown_from[name], own, UNSEEN_ROW)
    renumbering = Renumbering(data.encoding.schema, rows) if rows else train.renumbering
    return {split: dataclasses.replace(own, renumbering=renumbering) for split, own in datasets.items()}
