"""Metrics over every row of a split, from its labels and logits."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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


def exact_auc(clicked: NDArray[np.bool_], scores: NDArray[np.floating]) -> float | None:
    """The share of (positive, negative) pairs in the right order, a tie counting half. Counted in whole numbers."""
    positives, negatives = scores[clicked], scores[~clicked]
    if not positives.size or not negatives.size:
        return None
    positives.sort()
    negatives.sort()
    halves = 0
    for start in range(0, positives.size, _CHUNK_ROWS):
        chunk = positives[start : start + _CHUNK_ROWS]
        halves += int(negatives.searchsorted(chunk, "left").sum() + negatives.searchsorted(chunk, "right").sum())
    return halves / (2 * positives.size * negatives.size)


def measure(clicked: NDArray[np.bool_], logits: NDArray[np.floating]) -> Metrics:
    rows, loss, predicted = len(clicked), 0.0, 0.0
    for start in range(0, rows, _CHUNK_ROWS):
        chunk = logits[start : start + _CHUNK_ROWS].astype(np.float64)
        loss += float(np.logaddexp(0, np.where(clicked[start : start + _CHUNK_ROWS], -chunk, chunk)).sum())
        predicted += float(np.exp(-np.logaddexp(0, -chunk)).sum())
    rate = int(np.count_nonzero(clicked)) / rows
    entropy = -sum(p * math.log(p) for p in (rate, 1 - rate) if p)
    return Metrics(
        rows=rows,
        auc=exact_auc(clicked, logits),
        logloss=loss / rows,
        accuracy=int(np.count_nonzero((logits > 0) == clicked)) / rows,
        normalized_entropy=loss / rows / entropy if entropy else None,
        mean_prediction=predicted / rows,
        mean_label=rate,
    )
