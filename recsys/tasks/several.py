"""What `tasks` names, as one task. Labels and logits are [rows, tasks], and a label that is missing is NaN."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config.tasks import MEANS, METRICS, TaskSettings, trained_apart
from recsys.evaluation.metrics import Metrics
from recsys.tasks.binary import BINARY
from recsys.tasks.regression import RegressionTask
from recsys.tasks.task import Groups, Task, Weights


class SeveralTasks(Task):
    label_dtype = np.float32

    def __init__(self, tasks: Mapping[str, TaskSettings]) -> None:
        self._settings, self.shape = tasks, (len(tasks),)
        self._tasks: dict[str, Task] = {
            name: BINARY if own.kind == "binary" else RegressionTask(own) for name, own in tasks.items()
        }
        self._binary = [name for name, own in tasks.items() if own.kind == "binary"]
        self.main_metrics = tuple(f"tasks.{name}.{task.main_metrics[0]}" for name, task in self._tasks.items())
        titles: dict[str, str] = {}
        for name, task in self._tasks.items():
            own = {**task.titles, "rows_without_given": f"rows of 1 without {tasks[name].given}"}
            titles |= {f"tasks.{name}.{key}": f"{name}: {title}" for key, title in own.items()}
        means = {key: f"mean {METRICS['binary'][key].title}" for key in MEANS if len(self._binary) > 1}
        self.titles = titles | means

    def losses(self, labels: Any, logits: Any, scale: Any = None) -> Any:
        """Returns each row's weighted sum over the tasks that it has a label for. `scale` is by task."""
        import tensorflow as tf

        terms = []
        columns = zip(tf.unstack(labels, axis=1), tf.unstack(tf.reshape(logits, labels.shape), axis=1), strict=True)
        for (name, task), (label, logit) in zip(self._tasks.items(), columns, strict=True):
            if weight := self._settings[name].weight:
                missing = tf.math.is_nan(label)
                own = task.losses(tf.where(missing, 0.0, label), logit, scale.get(name))
                terms.append(tf.where(missing, 0.0, weight) * own)
        return tf.add_n(terms)

    def fit_scale(self, labels: NDArray[Any], weights: NDArray[np.float32]) -> dict[str, Any]:
        found = {name: task.fit_scale(labels[known, i], weights[known]) for i, name, task, known in self._each(labels)}
        return {name: scale for name, scale in found.items() if scale}

    def constant(self, labels: NDArray[Any], weights: Weights) -> NDArray[np.float32]:
        each = self._labelled(labels, labels, weights)
        found = {name: self._tasks[name].constant(own, own_weights) for name, (own, _, own_weights) in each}
        return np.array([found.get(name, 0) for name in self._tasks], np.float32)

    def base_rate(self, labels: NDArray[Any], weights: Weights) -> NDArray[np.float32]:
        """A task that is given another has its rate among the rows where that one is 1."""
        labels, places = labels.copy(), {name: i for i, name in enumerate(self._tasks)}
        skipped = {places[name]: labels[:, places[own.given]] != 1 for name, own in self._settings.items() if own.given}
        for place, rows in skipped.items():
            labels[rows, place] = np.nan
        each = self._labelled(labels, labels, weights)
        found = {name: self._tasks[name].base_rate(own, own_weights) for name, (own, _, own_weights) in each}
        return np.array([found.get(name, 0) for name in self._tasks], np.float32)

    def scores(self, logits: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.stack([task.scores(logits[:, i]) for i, task in enumerate(self._tasks.values())], axis=1)

    def score_tensor(self, logits: Any) -> Any:
        import tensorflow as tf

        return tf.stack([task.score_tensor(logits[:, i]) for i, task in enumerate(self._tasks.values())], axis=1)

    def named(self, prefix: str, values: Any) -> dict[str, Any]:
        return {f"{prefix}_{name}": values[:, i] for i, name in enumerate(self._tasks)}

    def measure(
        self, labels: NDArray[Any], logits: NDArray[np.floating], weights: Weights = None, groups: Groups = None
    ) -> Metrics:
        found: dict[str, Metrics] = {}
        for i, name, task, known in self._each(labels):
            own_weights = None if weights is None else weights[known]
            if not (known.any() if own_weights is None else own_weights.any()):
                undefined = [key for key in METRICS[self._settings[name].kind] if key != "gauc"]
                found[name] = {"rows": int(known.sum())} | dict.fromkeys([*undefined, "mean_prediction", "mean_label"])
                continue
            own = labels[known, i].astype(task.label_dtype)
            found[name] = task.measure(own, logits[known, i], own_weights, None if groups is None else groups[known])
        for name, count in self.without_given(labels).items():
            found[name]["rows_without_given"] = count
        trained = {"trained": _means(found, names)} if (names := trained_apart(self._settings)) else {}
        return {"rows": len(labels), **_means(found, self._binary), **trained, "tasks": found}

    def standard_errors(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> Metrics:
        each = self._labelled(labels, logits, weights)
        return {"tasks": {name: self._tasks[name].standard_errors(*rows) for name, rows in each}}

    def skills(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> dict[str, float]:
        return {name: self._tasks[name].skills(*rows)[""] for name, rows in self._labelled(labels, logits, weights)}

    @property
    def parts(self) -> Mapping[str, Task]:
        return self._tasks

    def _labelled(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights) -> Iterator[tuple[str, Any]]:
        """Yields the labels, logits and weights of each task that some row with any weight has a label for."""
        for i, name, _, known in self._each(labels):
            own = None if weights is None else weights[known]
            if known.any() if own is None else own.any():
                yield name, (labels[known, i], logits[known, i], own)

    def without_given(self, labels: NDArray[Any]) -> dict[str, int]:
        """Counts, for each task that is given another, the rows that are 1 although the other is 0."""
        columns = dict(zip(self._tasks, labels.T, strict=True))
        later = {name: own.given for name, own in self._settings.items() if own.given}
        return {name: int(np.sum((columns[name] == 1) & (columns[given] == 0))) for name, given in later.items()}

    def best_possible(self, labels: NDArray[Any], true_logits: NDArray[np.float32]) -> Metrics:
        truth = true_logits.reshape(labels.shape)
        each = self._each(labels)
        return {
            "tasks": {
                name: task.best_possible(labels[known, i].astype(task.label_dtype), truth[known, i])
                for i, name, task, known in each
            }
        }

    def warnings(self, metrics: Metrics) -> Iterator[str]:
        for name, task in self._tasks.items():
            if self._settings[name].weight:
                yield from (f"for {name}, {text}" for text in task.warnings(metrics["tasks"][name]))

    def with_notes(self, metrics: Metrics, grouped: bool) -> Metrics:
        def noted(name: str, own: Metrics) -> Metrics:
            if own["mean_label"] is None:
                return own | {"note": "no row has a label for this task"}
            return self._tasks[name].with_notes(own, grouped)

        return metrics | {"tasks": {name: noted(name, own) for name, own in metrics["tasks"].items()}}

    def headline(self, metrics: Metrics, separator: str, monitor: str | None = None) -> str:
        return super().headline(metrics, separator, None if monitor == "auc" and len(self._binary) == 1 else monitor)

    def _each(self, labels: NDArray[Any]) -> Iterator[tuple[int, str, Task, NDArray[np.bool_]]]:
        """Yields each task with its place and name, and which rows have its label."""
        return ((i, name, task, ~np.isnan(labels[:, i])) for i, (name, task) in enumerate(self._tasks.items()))


def _means(found: Mapping[str, Metrics], names: list[str]) -> Metrics:
    values = {key: [found[name][key] for name in names] for key in MEANS if names}
    return {key: None if None in own else statistics.fmean(own) for key, own in values.items()}
