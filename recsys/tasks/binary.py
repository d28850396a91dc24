"""A label of 0 or 1, such as a click. The score is the probability of 1."""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.evaluation.binary import measure_binary
from recsys.evaluation.metrics import Metrics, standard_error
from recsys.evaluation.ranking import Ranking
from recsys.tasks.task import Task, Weights

_POSITIVE = re.compile(r"1|t|y|yes|pos|positive|click(ed)?")
_NEGATIVE = re.compile(r"0|-1|f|n|no|neg|negative|(no|not|non|un)[ _-]?click(ed)?")
CLICK = ""


class BinaryTask(Task):
    main_metrics, label_dtype, labels = ("auc", "logloss"), np.bool_, "0 or 1"
    loss_metric = "logloss"
    measure = staticmethod(measure_binary)

    def __init__(self) -> None:
        self.titles = {
            "auc": "AUC",
            "auc_standard_error": "its standard error",
            "gauc": "AUC within groups",
            "best_possible_auc": "best possible AUC",
            "pr_auc": "PR-AUC",
            "logloss": "log loss",
            "accuracy": "accuracy",
            "normalized_entropy": "normalised entropy",
            "mean_prediction": "mean prediction",
            "mean_label": "mean label",
            "rows": "rows",
        }

    def is_label(self, stored: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray((stored == 0) | (stored == 1))

    def read_label(self, text: str, positive_label: str | None) -> str | None:
        """Returns CLICK, or the spelling of a label that is no click, or None if it is neither."""
        word = _spelling(text)
        if positive_label is not None:
            return CLICK if word == _spelling(positive_label) else word
        return CLICK if _POSITIVE.fullmatch(word) else word if _NEGATIVE.fullmatch(word) else None

    def losses(self, labels: Any, logits: Any, scale: Any = None) -> Any:
        import tensorflow as tf

        return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)

    def constant(self, labels: NDArray[Any], weights: Weights) -> NDArray[np.float32]:
        rate = np.clip(np.average(labels, weights=weights), 1e-7, 1 - 1e-7)
        return np.asarray(np.log(rate / (1 - rate)), np.float32)

    def gpu_loss(self) -> str | None:
        return "log_loss"

    def score_tensor(self, logits: Any) -> Any:
        import tensorflow as tf

        return tf.sigmoid(logits)

    def scores(self, logits: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))

    def best_possible(self, labels: NDArray[np.bool_], true_logits: NDArray[np.float32]) -> Metrics:
        return {"best_possible_auc": Ranking(labels, true_logits).auc()[0]}

    def standard_errors(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> Metrics:
        losses = np.logaddexp(0, np.where(labels, -logits, logits).astype(np.float64))
        return {"logloss_standard_error": standard_error(losses, weights)}

    def skills(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> dict[str, float]:
        """That is 2 AUC − 1."""
        auc, _ = Ranking(labels.astype(bool), logits, weights).auc()
        return {"": 0 if auc is None else 2 * auc - 1}

    def warnings(self, metrics: Metrics) -> Iterator[str]:
        """The means may differ by a quarter of the rarer class's share, and by what chance explains."""
        predicted, rate = metrics["mean_prediction"], metrics["mean_label"]
        if predicted is None or rate in (None, 0, 1):
            return
        if abs(predicted - rate) <= max(min(rate, 1 - rate) / 4, 3 * math.sqrt(rate * (1 - rate) / metrics["rows"])):
            return
        yield (
            f"the model is miscalibrated: its mean prediction is {predicted:.3g} where the mean label is {rate:.3g}. "
            "It may still rank well; for probabilities, train longer, or keep the weights by log loss (trainer.monitor)"
        )

    def with_notes(self, metrics: Metrics, grouped: bool) -> Metrics:
        """Adds why a metric is undefined."""
        if grouped and metrics.get("gauc") is None:
            metrics = metrics | {"gauc": None, "note": "GAUC is undefined: no group has both classes"}
        if metrics["auc"] is None:
            note = f"AUC is undefined: the rows have one class, every label being {metrics['mean_label']:.0f}"
            metrics = metrics | {"note": note}
        return metrics


def _spelling(text: str) -> str:
    """Returns the same for 1, 1.0 and TRUE."""
    with contextlib.suppress(ValueError):
        return repr(float(text) + 0.0).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text.casefold(), text.casefold())


BINARY = BinaryTask()
