"""How well scores order the rows. In every AUC a tie counts half."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

_CHUNK_ROWS = 1 << 14
SOK_THRESHOLDS = 8000


class _Class:
    """The scores of the clicks, or of the other rows, in ascending order."""

    def __init__(self, scores: NDArray[np.floating], weights: NDArray[np.float32] | None) -> None:
        self._weights = self._sums = None
        if weights is None:
            scores.sort()
        else:
            order = np.argsort(scores)
            order = order[weights[order] > 0]
            scores, self._weights = scores[order], weights[order]
            self._sums = np.r_[0, np.cumsum(self._weights, dtype=np.float64)]
        self.scores = scores
        self.total = float(len(scores) if self._sums is None else self._sums[-1])

    def below(self, ascending: NDArray[np.floating], side: Literal["left", "right"]) -> NDArray[Any]:
        """Returns the weight of the scores below each value, and with `right` of those that equal it."""
        low, high = self.scores.searchsorted(ascending[0]), self.scores.searchsorted(ascending[-1], "right")
        stretch = self.scores[low:high]  # which fits in the cache
        places: NDArray[np.intp] = low + stretch.searchsorted(ascending, side)
        return places if self._sums is None else np.asarray(self._sums[places])

    def chunks(self) -> Iterator[tuple[NDArray[np.floating], NDArray[np.float64] | float]]:
        """Yields scores, and their shares of the total weight."""
        for start in range(0, len(self.scores), _CHUNK_ROWS):
            part = slice(start, start + _CHUNK_ROWS)
            weights = 1.0 if self._weights is None else self._weights[part].astype(np.float64)
            yield self.scores[part], weights / self.total


class Ranking:
    """Each measure is None unless there are both classes."""

    def __init__(
        self, clicked: NDArray[np.bool_], logits: NDArray[np.floating], weights: NDArray[np.float32] | None = None
    ) -> None:
        self._clicks, self._others = (
            _Class(logits[own], None if weights is None else weights[own]) for own in (clicked, ~clicked)
        )
        self._defined = bool(self._clicks.total and self._others.total)

    def auc(self) -> tuple[float | None, float | None]:
        """Returns the share of (click, other) pairs in the right order, and its standard error by DeLong's method."""
        if not self._defined:
            return None, None
        variance, means = 0.0, []
        for own, other in ((self._clicks, self._others), (self._others, self._clicks)):
            sums = np.zeros(4)
            for scores, shares in own.chunks():
                beaten = (other.below(scores, "left") + other.below(scores, "right")) / (2 * other.total)
                terms = shares * beaten
                sums += [one.sum() for one in (terms, terms**2, terms * shares, np.broadcast_to(shares**2, len(terms)))]
            mean, squares, crossed, shares_squared = sums.tolist()
            spread = squares - 2 * mean * crossed + mean**2 * shares_squared
            variance += max(spread, 0) / (1 - shares_squared) if shares_squared < 1 else math.inf
            means.append(mean)
        return min(means[0], 1.0), math.sqrt(variance) if variance < math.inf else None

    def average_precision(self) -> float | None:
        """Returns the area under the steps of precision against recall."""
        if not self._defined:
            return None
        area = 0.0
        for scores, shares in self._clicks.chunks():
            found, wrong = (own.total - own.below(scores, "left") for own in (self._clicks, self._others))
            area += float(np.sum(shares * found / (found + wrong)))
        return area

    def thresholded_auc(self) -> float | None:
        """Returns trapezoids between evenly spaced thresholds of probability, as `keras.metrics.AUC` has them."""
        if not self._defined:
            return None
        inner = np.arange(1, SOK_THRESHOLDS - 1) / (SOK_THRESHOLDS - 1)
        logits = np.log(inner / (1 - inner)).astype(self._clicks.scores.dtype)
        true, false = (
            np.r_[0, 1 - own.below(logits, "right")[::-1] / own.total, 1] for own in (self._clicks, self._others)
        )
        return float(np.trapezoid(true, false))


def grouped_auc(
    clicked: NDArray[np.bool_],
    scores: NDArray[np.floating],
    weights: NDArray[np.float32] | None,
    groups: NDArray[np.int64],
) -> float | None:
    """Returns the mean AUC of the groups that have both classes, each counting as much as its rows. A pair weighs the
    product of its rows' weights."""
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
