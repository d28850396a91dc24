"""The metrics of a binary task, over every row of a split."""

import math

import numpy as np
from numpy.typing import NDArray

from recsys.evaluation.calibration import Calibration
from recsys.evaluation.metrics import Metrics
from recsys.evaluation.ranking import Ranking, grouped_auc

_CHUNK_ROWS = 1 << 16


def measure_binary(
    labels: NDArray[np.bool_],
    logits: NDArray[np.floating],
    weights: NDArray[np.float32] | None = None,
    groups: NDArray[np.int64] | None = None,
) -> Metrics:
    """Counts each row `weights` times in every metric but `rows`. A metric that needs both classes may be None."""
    clicked, sums, calibration = labels.astype(bool, copy=False), np.zeros(5), Calibration(logits)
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
    gauc = None if groups is None else grouped_auc(clicked, logits, weights, groups)
    return {
        "rows": len(clicked),
        "auc": auc,
        "logloss": loss,
        "accuracy": accuracy,  # of predicting a click above probability 0.5
        "normalized_entropy": loss / entropy if entropy else None,  # over the loss of always predicting the mean
        "mean_prediction": predicted,
        "mean_label": rate,
        "auc_standard_error": standard_error,
        "pr_auc": ranking.average_precision(),
        "thresholded_auc": ranking.thresholded_auc(),
        "calibration": calibration.table(),
        **({} if gauc is None else {"gauc": gauc}),
    }
