"""What every kind of task offers. Importing it loads no TensorFlow."""

import abc
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config.tasks import metric_named
from recsys.evaluation.metrics import Metrics, format_metric, metric_at

Weights = NDArray[np.float32] | None
Groups = NDArray[np.int64] | None


def path_of(task: str, metric: str) -> str:
    return f"tasks.{task}.{metric}" if task else metric


def merit(path: str, value: float) -> float:
    """Returns the metric's value with the sign that makes more of it better."""
    metric = metric_named(path)
    return value if metric and metric.higher_is_better else -value


class Task(abc.ABC):
    main_metrics: tuple[str, ...]  # the paths of those that one line shows
    titles: Mapping[str, str]  # of all the metrics that a run's summary shows, by path and in its order
    loss_metric: str  # of a single task: the metric that its loss stands for
    label_dtype: type[np.generic]  # the smallest that holds a label
    shape: tuple[int, ...] = ()  # of a row's labels, and of its logits

    @abc.abstractmethod
    def losses(self, labels: Any, logits: Any, scale: Any = None) -> Any:
        """Returns the loss of each row, [rows]. `scale` is a variable with what `fit_scale` gave."""

    def gpu_loss(self) -> str | None:
        """Returns the name of our GPU op, if one takes logits, labels, weights and all rows' count to the mean loss."""
        return None

    @abc.abstractmethod
    def scores(self, logits: NDArray[np.float32]) -> NDArray[np.float64]:
        """Returns what `predict` writes."""

    @abc.abstractmethod
    def score_tensor(self, logits: Any) -> Any:
        """Returns `scores` in stock TensorFlow ops, for the export."""

    @abc.abstractmethod
    def measure(
        self, labels: NDArray[Any], logits: NDArray[np.floating], weights: Weights = None, groups: Groups = None
    ) -> Metrics: ...

    @abc.abstractmethod
    def best_possible(self, labels: NDArray[Any], true_logits: NDArray[np.float32]) -> Metrics:
        """Returns what the rule that generated the labels would score."""

    @abc.abstractmethod
    def standard_errors(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> Metrics:
        """Returns those of the main metrics that `measure` does not give, as NAME_standard_error."""

    @abc.abstractmethod
    def skills(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> dict[str, float]:
        """Returns, by the names of `parts`, how good the scores are: 0 for a constant and 1 for perfect ones."""

    @property
    def parts(self) -> Mapping[str, "Task"]:
        """The single tasks by their names. One that is not among `tasks` has none."""
        return {"": self}

    def fit_scale(self, labels: NDArray[Any], weights: NDArray[np.float32]) -> Any:
        """Returns what the model's output must be scaled by to be of the size of these labels, if anything."""
        return None

    @abc.abstractmethod
    def constant(self, labels: NDArray[Any], weights: Weights) -> NDArray[np.float32]:
        """Returns the logits, in `shape`, that fit these labels best if they must be the same for every row."""

    def base_rate(self, labels: NDArray[Any], weights: Weights) -> NDArray[np.float32]:
        """Returns what a model's last block must give for its logits to be that constant."""
        return self.constant(labels, weights)

    def measure_constant(self, logits: NDArray[np.float32], rows: Any) -> Metrics:
        """Returns the metrics of a batch of labelled rows that all get these logits."""
        return self.measure(rows.labels, np.broadcast_to(logits, rows.labels.shape).copy(), rows.weights, rows.groups)

    def named(self, prefix: str, values: Any) -> dict[str, Any]:
        """Returns scores or logits by their names in `predict`'s file and in the export."""
        return {prefix: values}

    def warnings(self, metrics: Metrics) -> Iterator[str]:
        """Yields why scores with these metrics should not be taken at their word."""
        yield from ()

    def with_notes(self, metrics: Metrics, grouped: bool) -> Metrics:
        """Adds why a metric is undefined."""
        return metrics

    def headline(self, metrics: Metrics, separator: str, monitor: str | None = None) -> str:
        paths = dict.fromkeys(filter(None, (*self.main_metrics, monitor)))
        shown = ((metric_named(path), metric_at(metrics, path)) for path in paths)
        return separator.join(f"{metric.title} {format_metric(value)}" for metric, value in shown if metric)
