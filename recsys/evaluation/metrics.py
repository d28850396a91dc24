"""Metrics over every row of a split, from its labels and logits."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.evaluation.ranking import exact_auc, grouped_auc

_CHUNK_ROWS = 1 << 20


@dataclass(frozen=True)
class Metrics:
    """`auc` and `normalized_entropy` are undefined, and None, when the rows have only one class."""

    rows: int
    auc: float | None
    logloss: float
    accuracy: float  # of predicting a click above probability 0.5
    normalized_entropy: float | None  # log loss over that of always predicting the mean label
    mean_prediction: float
    mean_label: float
    gauc: float | None = None  # where the data has groups, and one of them has both classes

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if (name, value) != ("gauc", None)}


def measure(
    clicked: NDArray[np.bool_],
    logits: NDArray[np.floating],
    weights: NDArray[np.float32] | None = None,
    groups: NDArray[np.int64] | None = None,
) -> Metrics:
    """With `weights`, each row counts that many times in everything but `rows`."""
    sums = np.zeros(5)
    for start in range(0, len(clicked), _CHUNK_ROWS):
        part = slice(start, start + _CHUNK_ROWS)
        chunk, clicks = logits[part].astype(np.float64), clicked[part]
        losses, predictions = np.logaddexp(0, np.where(clicks, -chunk, chunk)), np.exp(-np.logaddexp(0, -chunk))
        terms = (~clicks, clicks, losses, predictions, (chunk > 0) == clicks)
        sums += [np.sum(term if weights is None else term * weights[part], dtype=np.float64) for term in terms]
    _, rate, loss, predicted, accuracy = (sums / (sums[0] + sums[1] or 1)).tolist()
    entropy = -sum(p * math.log(p) for p in (rate, 1 - rate) if 0 < p < 1)
    return Metrics(
        rows=len(clicked),
        auc=exact_auc(clicked, logits) if weights is None else grouped_auc(clicked, logits, weights, None),
        logloss=loss,
        accuracy=accuracy,
        normalized_entropy=loss / entropy if entropy else None,
        mean_prediction=predicted,
        mean_label=rate,
        gauc=None if groups is None else grouped_auc(clicked, logits, weights, groups),
    )
