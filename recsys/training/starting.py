"""Where a run starts: afresh, from its own checkpoint, from the run that it continues, or from `init_from`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from recsys.config.run import Settings
from recsys.data.splits import Splits
from recsys.models.outputs import BaseRate
from recsys.runs.checkpoint import Manifest
from recsys.runs.checkpoints import Checkpoints
from recsys.runs.continuing.parent import Parent
from recsys.runs.state import ModelState
from recsys.runs.warm_start import warm_start
from recsys.tasks.task import Task
from recsys.training.progress import Progress
from recsys.training.schedules import PlateauState


class Start(NamedTuple):
    progress: Progress
    facts: Mapping[str, str] = {}  # for the start-up lines
    provenance: Mapping[str, str] = {}  # where weights of another run came from
    resumed: Manifest | None = None  # of the run's own checkpoint


def fit_outputs(state: ModelState, task: Task, data: Splits) -> None:
    """Sets regressions' scales and any base rate by the training labels. Loading weights overwrites both."""
    scales = state.model.task_outputs.scales if state.model.task_outputs else {}
    if (base_rate := state.variables.get(f"{BaseRate.NAME}/logits")) is None and not scales:
        return
    rows = data.training_labels()
    weights = np.ones(rows.rows, np.float32) if rows.weights is None else rows.weights
    for name, scale in task.fit_scale(rows.labels, weights).items() if scales else ():
        scales[name].assign(scale)
    if base_rate is not None:
        base_rate.assign(task.base_rate(rows.labels, weights).reshape(-1))


def load_start(
    settings: Settings,
    data: Splits,
    state: ModelState,
    checkpoints: Checkpoints,
    parent: Parent | None,
    say: Callable[[str], None],
) -> Start:
    """Loads into `state` the weights that the run goes on from, if there are any."""
    if manifest := checkpoints.restore():
        return Start(_resumed(manifest, settings), {"resumes": f"after step {manifest.step:,}"}, resumed=manifest)
    fresh = Progress(settings.trainer.total_steps(data.trained_on.rows))
    if parent:
        progress = _take_over(parent, settings, data, state, checkpoints, fresh)
        return Start(progress, {"continues": _describe_parent(parent, data)}, parent.provenance())
    if settings.init_from:
        text, provenance = warm_start(settings.init_from, state, data.encoding, checkpoints, say)
        return Start(fresh, {"starts from": text}, provenance)
    return Start(fresh)


def _resumed(manifest: Manifest, settings: Settings) -> Progress:
    progress = Progress.from_json(manifest.trainer)
    stopping = progress.stopping
    if settings.trainer.keep_best and manifest.best_step is None:  # there is none yet, or it was damaged
        scored_here = stopping.latest and stopping.latest.step == manifest.step
        stopping.best = stopping.latest if scored_here else None
    return progress


def _take_over(
    parent: Parent, settings: Settings, data: Splits, state: ModelState, checkpoints: Checkpoints, fresh: Progress
) -> Progress:
    """Loads the parent's weights and optimizer state. Returns where it stood, with the rest as in `fresh`."""
    assert parent.checkpoint is not None
    grown = {lookup.table for lookup in state.model.lookups if lookup.feature in data.grown_from}
    manifest = checkpoints.take_over(parent.run, parent.checkpoint.manifest.step, grown).manifest
    old = Progress.from_json(manifest.trainer)
    dense, tables = (
        PlateauState() if getattr(schedule, "start_step", None) is None else own
        for schedule, own in zip((settings.schedule, settings.embedding_schedule), old.plateaus, strict=True)
    )
    return dataclasses.replace(
        fresh, steps=old.steps, earlier_steps=old.steps, plateaus=(dense, tables), hash_counts=old.hash_counts
    )


def _describe_parent(parent: Parent, data: Splits) -> str:
    assert parent.checkpoint is not None
    sizes = data.encoding.vocabulary_sizes()
    owners = (one.name for one in data.encoding.schema.features if not one.shares and one.name in data.grown_from)
    grown = [f"{name} {new:,}" for name in owners if (new := sizes[name] - data.grown_from[name])]
    return f"{parent.checkpoint.folder}" + f"; new rows in the vocabularies: {', '.join(grown)}" * bool(grown)
