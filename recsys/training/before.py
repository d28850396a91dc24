"""`before` in result.json: how the weights that a run starts from do on its rows, before it has learnt anything."""

import dataclasses
from collections.abc import Callable

import numpy as np

from recsys.config.run import Settings
from recsys.config.sources import FileSource
from recsys.data.dataset import Dataset, Renumbering
from recsys.data.paths import given_paths
from recsys.data.splits import Splits
from recsys.data.unseen import SeenIds, UnseenCount
from recsys.data.vocabulary import UNSEEN_ROW
from recsys.evaluation.metrics import Metrics
from recsys.runs.continuing.parent import Parent
from recsys.tasks.task import Task
from recsys.training.evaluating import measure, score
from recsys.training.stepper import Stepper

MOST_SCORED_ROWS = 1 << 26  # of the training rows, whose scores the chief holds


def score_before(stepper: Stepper, task: Task, settings: Settings, data: Splits, step: int) -> Metrics:
    """Returns the metrics on all rows of data.path, and under `valid` and `test` those on the run's held-out rows."""
    size = settings.trainer.global_batch_size
    parts = {split: score(stepper, task, rows, size, step) for split, rows in _in_earlier_vocabularies(data).items()}
    held_out = {split: measure(stepper, task, [own]) for split, own in parts.items() if split != "train"}
    return measure(stepper, task, [parts[split] for split in _splits_of_path(settings, data)]) | held_out


def new_ids(parent: Parent, settings: Settings, data: Splits, say: Callable[[str], None]) -> Metrics:
    """Returns, as `unseen`, each feature's share of ids in data.path that the parent does not know."""
    if not data.encoding.columns:
        return {}
    rows = (own for split, own in _in_earlier_vocabularies(data).items() if split in _splits_of_path(settings, data))
    count = UnseenCount(SeenIds.read(parent.path)).over(rows, data.encoding.schema)
    for warning in count.warnings():
        say(warning)
    return {"unseen": count.shares()}


def _splits_of_path(settings: Settings, data: Splits) -> list[str]:
    """Returns the splits that are cut from data.path, and not given as files of their own."""
    apart = given_paths(settings.data).keys() - {"train"} if isinstance(settings.data, FileSource) else set()
    return [split for split in data.datasets if split not in apart]


def _in_earlier_vocabularies(data: Splits) -> dict[str, Dataset]:
    """Returns the rows as the earlier run's vocabularies number them."""
    datasets, train = dict(data.datasets), data.datasets["train"]
    datasets["train"] = dataclasses.replace(train, rows=min(train.rows, MOST_SCORED_ROWS))
    rows = {}
    for name, size in data.encoding.vocabulary_sizes().items() if data.grown_from else ():
        own = train.renumbering.rows[name] if train.renumbering else np.r_[:size, -1].astype(np.int32)
        rows[name] = np.where(own < data.grown_from[name], own, UNSEEN_ROW)
    renumbering = Renumbering(data.encoding.schema, rows) if rows else train.renumbering
    return {split: dataclasses.replace(own, renumbering=renumbering) for split, own in datasets.items()}
