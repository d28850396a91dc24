"""A label that is a number, such as watch time. The logit is the label, or its log1p, and the score is the label."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config.tasks import TaskSettings
from recsys.evaluation.metrics import Metrics, standard_error
from recsys.tasks.task import Groups, Task, Weights

_LARGEST_LOG = 88.0  # whose exponential float32 still holds


class RegressionTask(Task):
    """Errors are counted in deviations of the training labels, so that neither rate nor weight depends on the unit."""

    main_metrics, loss_metric, label_dtype = ("rmse",), "rmse", np.float32

    def __init__(self, settings: TaskSettings) -> None:
        self._settings, self._is_log = settings, settings.transform == "log1p"
        self.titles = {
            "rmse": "RMSE",
            "best_possible_rmse": "best possible RMSE",
            "mae": "MAE",
            "mean_prediction": "mean prediction",
            "mean_label": "mean label",
            "rows": "rows",
        }

    def fit_scale(self, labels: NDArray[Any], weights: NDArray[np.float32]) -> tuple[float, float]:
        """Returns the mean and the deviation."""
        values = np.log1p(labels, dtype=np.float64) if self._is_log else labels.astype(np.float64)
        if not weights.any():
            return 0.0, 1.0
        mean = float(np.average(values, weights=weights))
        return mean, math.sqrt(np.average(np.square(values - mean), weights=weights)) or 1.0

    def constant(self, labels: NDArray[Any], weights: Weights) -> NDArray[np.float32]:
        return np.asarray(self.fit_scale(labels, np.ones_like(labels) if weights is None else weights)[0], np.float32)

    def base_rate(self, labels: NDArray[Any], weights: Weights) -> NDArray[np.float32]:
        """Its output is scaled around the mean already."""
        return np.zeros((), np.float32)

    def losses(self, labels: Any, logits: Any, scale: Any = None) -> Any:
        """Returns e²/2, or under `huber` δ·(|e| − δ/2) where |e| is past δ."""
        import tensorflow as tf

        errors = (logits - (tf.math.log1p(labels) if self._is_log else labels)) / scale[1]
        if self._settings.loss == "squared":
            return tf.square(errors) / 2
        inner = tf.minimum(tf.abs(errors), self._settings.huber_delta)
        return inner * (tf.abs(errors) - inner / 2)

    def scores(self, logits: NDArray[np.float32]) -> NDArray[np.float64]:
        values = logits.astype(np.float64)
        return np.expm1(values.clip(0, _LARGEST_LOG)) if self._is_log else values

    def score_tensor(self, logits: Any) -> Any:
        import tensorflow as tf

        return tf.math.expm1(tf.clip_by_value(logits, 0, _LARGEST_LOG)) if self._is_log else logits

    def measure(
        self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None, groups: Groups = None
    ) -> Metrics:
        scores, truth = self.scores(logits), labels.astype(np.float64)
        terms = np.square(scores - truth), np.abs(scores - truth), scores, truth
        squared, absolute, predicted, mean = (float(np.average(term, weights=weights)) for term in terms)
        errors = {"rmse": math.sqrt(squared), "mae": absolute}
        return {"rows": len(labels), **errors, "mean_prediction": predicted, "mean_label": mean}

    def standard_errors(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> Metrics:
        errors = np.abs(self.scores(logits) - labels)
        of_squares, rmse = standard_error(errors**2, weights), math.sqrt(np.average(errors**2, weights=weights))
        of_rmse = of_squares and of_squares / (2 * rmse)
        return {"rmse_standard_error": of_rmse, "mae_standard_error": standard_error(errors, weights)}

    def skills(self, labels: NDArray[Any], logits: NDArray[Any], weights: Weights = None) -> dict[str, float]:
        """That is the squared correlation of scores and labels."""
        if len(labels) < 3:
            return {"": 0}
        (of_scores, shared), (_, of_labels) = np.cov(self.scores(logits), labels, ddof=0, aweights=weights)
        return {"": float(max(shared, 0) ** 2 / (of_scores * of_labels or math.inf))}

    def warnings(self, metrics: Metrics) -> Iterator[str]:
        predicted, mean = metrics["mean_prediction"], metrics["mean_label"]
        if (
            mean is not None
            and metrics["rows"] >= 100
            and abs(predicted - mean) > max(metrics["rmse"] / 2, abs(mean) / 4)
        ):
            yield f"the scores are off: the mean prediction is {predicted:.3g} where the mean label is {mean:.3g}"

    def best_possible(self, labels: NDArray[Any], true_logits: NDArray[np.float32]) -> Metrics:
        """`true_logits` are the labels' true means."""
        return {"best_possible_rmse": math.sqrt(np.square(labels - true_logits, dtype=np.float64).mean())}
