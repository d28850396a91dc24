"""How well scores order the rows. In every AUC a tie counts half."""

import numpy as np
from numpy.typing import NDArray

_CHUNK_ROWS = 1 << 20


def exact_auc(clicked: NDArray[np.bool_], scores: NDArray[np.floating]) -> float | None:
    """The share of (positive, negative) pairs in the right order. Counted in whole numbers."""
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


def grouped_auc(
    clicked: NDArray[np.bool_],
    scores: NDArray[np.floating],
    weights: NDArray[np.float32] | None,
    groups: NDArray[np.int64] | None,
) -> float | None:
    """The mean AUC of the groups that have both classes, each counting as much as its rows. A pair weighs the product
    of its rows' weights. Without groups, all rows are one."""
    groups = np.zeros(len(scores), np.int8) if groups is None else groups
    order = np.lexsort((scores, groups))
    clicked, scores, groups = clicked[order], scores[order], groups[order]
    weights = np.ones(len(order), np.float32) if weights is None else weights[order]
    new_group = np.r_[True, groups[1:] != groups[:-1]]
    ties = np.flatnonzero(new_group | np.r_[True, scores[1:] != scores[:-1]])
    positive, negative = (np.add.reduceat(weights * side, ties, dtype=np.float64) for side in (clicked, ~clicked))
    firsts = np.flatnonzero(new_group[ties])
    below = np.cumsum(negative) - negative
    below -= np.repeat(below[firsts], np.diff(firsts, append=len(ties)))
    ordered, positives, negatives = (
        np.add.reduceat(x, firsts) for x in (positive * (below + negative / 2), positive, negative)
    )
    both = (positives > 0) & (negatives > 0)
    if not both.any():
        return None
    return float(np.average(ordered[both] / (positives * negatives)[both], weights=(positives + negatives)[both]))
