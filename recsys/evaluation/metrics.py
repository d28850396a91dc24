"""Metrics over every row of a split, from its labels and logits."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.evaluation.calibration import Calibration
from recsys.evaluation.ranking import Ranking, grouped_auc

_CHUNK_ROWS = 1 << 16


@dataclass(frozen=True)
class Metrics:
    """What needs both classes is undefined, and None, when the rows have only one."""

    rows: int
    auc: float | None
    logloss: float
    accuracy: float  # of predicting a click above probability 0.5
    normalized_entropy: float | None  # log loss over that of always predicting the mean label
    mean_prediction: float
    mean_label: float
    auc_standard_error: float | None = None
    pr_auc: float | None = None
    thresholded_auc: float | None = None
    calibration: list[dict[str, int | float]] = dataclasses.field(default_factory=list)
    gauc: float | None = None  # where the data has groups, and one of them has both classes

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if (name, value) != ("gauc", None)}

    def scalars(self) -> dict[str, float | None]:
        return {name: value for name, value in self.as_dict().items() if name != "calibration"}


def measure(
    clicked: NDArray[np.bool_],
    logits: NDArray[np.floating],
    weights: NDArray[np.float32] | None = None,
    groups: NDArray[np.int64] | None = None,
) -> Metrics:
    """With `weights`, each row counts that many times in everything but `rows`."""
    sums, calibration = np.zeros(5), Calibration(logits)
    for start in range(0, len(clicked), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        chunk, clicks = logits[part].astype(np.float64), clicked[part]
        surprises = np.logaddexp(0, -chunk)  # of a click
        losses, predictions = np.where(clicks, surprises, surprises + chunk), np.exp(-surprises)
        own = np.ones(len(chunk)) if weights is None else weights[part].astype(np.float64)
        calibration.add(logits[part], predictions, clicks, own)
        terms = (~clicks, clicks, losses, predictions, (chunk > 0) == clicks)
        sums += [np.sum(term * own) for term in terms]
    _, rate, loss, predicted, accuracy = (sums / (sums[0] + sums[1] or 1)).tolist()
    entropy = -sum(p * math.log(p) for p in (rate, 1 - rate) if 0 < p < 1)
    ranking = Ranking(clicked, logits, weights)
    auc, standard_error = ranking.auc()
    return Metrics(
        rows=len(clicked),
        auc=auc,
        logloss=loss,
        accuracy=accuracy,
        normalized_entropy=loss / entropy if entropy else None,
        mean_prediction=predicted,
        mean_label=rate,
        auc_standard_error=standard_error,
        pr_auc=ranking.average_precision(),
        thresholded_auc=ranking.thresholded_auc(),
        calibration=calibration.table(),
        gauc=None if groups is None else grouped_auc(clicked, logits, weights, groups),
    )
