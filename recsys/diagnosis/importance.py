"""What a model loses when a feature is shuffled, and what it keeps with one feature alone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.by_feature import Rows, rows_at
from recsys.data.progress import ProgressLines
from recsys.evaluation.metrics import metric_at, standard_error
from recsys.randomness import generator, mix
from recsys.tasks.task import Task, merit

_FOLDS, _STAND_INS, _SUSPECTS = 10, 5, 3
_NEAR_PERFECT, _NEARLY_ALL = 0.8, 0.9  # a skill, which is an AUC of 0.9; and a share of it


class Importance(NamedTuple):
    loss: float
    standard_error: float | None


class Leak(NamedTuple):
    task: str
    feature: str
    share: float  # of the model's lead over a constant, which the feature keeps alone


@dataclass(frozen=True)
class Permutations:
    """Rows by feature, whose values are exchanged and scored again."""

    features: Mapping[str, Rows]
    logits: NDArray[np.float32]  # of the rows as they are
    score: Callable[[Mapping[str, Rows]], NDArray[np.float32]]
    task: Task
    truth: Batch
    seed: int

    def importance(
        self, paths: Sequence[str], repeats: int, say: Callable[[str], None]
    ) -> dict[str, dict[str, Importance]]:
        """Returns how much each metric loses with each feature shuffled, the largest loss first.

        The standard error comes from the spread between tenths of the rows, so it covers the chance of which rows these
        are as well as that of the shuffles.
        """
        parts, progress = [np.arange(self.truth.rows), *self._folds()], ProgressLines("Shuffling features", say)
        before = self._merits(self.logits, paths, parts)
        found: dict[str, dict[str, Importance]] = {path: {} for path in paths}
        for done, (name, rows) in enumerate(self.features.items()):
            progress.advance(done / len(self.features))
            orders = (generator(self.seed, "shuffle", name, i).permutation(self.truth.rows) for i in range(repeats))
            after = [
                self._merits(self.score({**self.features, name: rows_at(rows, one)}), paths, parts) for one in orders
            ]
            for path, (whole, *folds) in zip(paths, (before - after).mean(axis=0), strict=True):
                error = standard_error(np.array([loss for loss in folds if not np.isnan(loss)]))
                found[path][name] = Importance(float(whole), error)
        return {path: dict(sorted(own.items(), key=lambda pair: -pair[1].loss)) for path, own in found.items()}

    def leaks(self, by_importance: Mapping[str, Sequence[str]]) -> Iterator[Leak]:
        """Yields the features that alone give a near-perfect model most of its skill, among each task's first few.

        One is scored alone by giving every row the other features of a few rows.
        """
        labels, weights = self.truth.labels, self.truth.weights
        skills = self.task.skills(labels, self.logits, weights)
        stand_ins = generator(self.seed, "alone").randint(self.truth.rows, size=_STAND_INS)
        for task, names in by_importance.items():
            for name in names[:_SUSPECTS] if skills.get(task, 0) >= _NEAR_PERFECT else ():
                logits = np.mean([self.score(self._alone(name, row)) for row in stand_ins], axis=0)
                if (share := self.task.skills(labels, logits, weights)[task] / skills[task]) >= _NEARLY_ALL:
                    yield Leak(task, name, min(share, 1))

    def _alone(self, name: str, row: int) -> dict[str, Rows]:
        same = np.full(self.truth.rows, row)
        return {other: rows if other == name else rows_at(rows, same) for other, rows in self.features.items()}

    def _folds(self) -> list[NDArray[np.intp]]:
        """Groups stay whole. Other rows are dealt out in the order of their labels, to spread a rare class."""
        truth = self.truth
        if truth.groups is not None and len(np.unique(truth.groups)) >= 10 * _FOLDS:
            owners = mix(truth.groups.view(np.uint64)) % np.uint64(_FOLDS)
            return [own for fold in range(_FOLDS) if len(own := np.flatnonzero(owners == fold))]
        lots = generator(self.seed, "folds").permutation(truth.rows)
        order = np.lexsort([lots, *truth.labels.reshape(truth.rows, -1).T])
        return [order[fold::_FOLDS] for fold in range(min(_FOLDS, truth.rows))]

    def _merits(
        self, logits: NDArray[np.float32], paths: Sequence[str], parts: Sequence[NDArray[np.intp]]
    ) -> NDArray[np.float64]:
        """Returns [metrics, parts], with NaN where a metric is undefined."""
        found = np.full((len(paths), len(parts)), np.nan)
        for column, rows in enumerate(parts):
            own = self.truth.take(rows)
            metrics = self.task.measure(own.labels, logits[rows], own.weights, own.groups)
            for row, path in enumerate(paths):
                if (value := metric_at(metrics, path)) is not None:
                    found[row, column] = merit(path, value)
        return found
