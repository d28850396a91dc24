"""Whether predicted probabilities come true."""

import numpy as np
from numpy.typing import NDArray

_BINS = 10
_SAMPLE_ROWS = 1 << 20


class Calibration:
    """Up to ten bins of about equally many rows. Equal widths would put nearly all clicks' scores into the first."""

    def __init__(self, logits: NDArray[np.floating]) -> None:
        sample = logits[:: -(-len(logits) // _SAMPLE_ROWS)]
        self._edges = np.quantile(sample, np.arange(1, _BINS) / _BINS, method="higher")
        self._sums = np.zeros((4, _BINS))

    def add(
        self,
        logits: NDArray[np.floating],
        predictions: NDArray[np.float64],
        clicked: NDArray[np.bool_],
        weights: NDArray[np.floating],
    ) -> None:
        bins = sum((logits >= edge for edge in self._edges), np.zeros(len(logits), np.uint8)).astype(np.intp)
        self._sums += [
            np.bincount(bins, each, _BINS) for each in (None, weights, weights * predictions, weights * clicked)
        ]

    def table(self) -> list[dict[str, float]]:
        return [
            {"rows": int(rows), "mean_prediction": predicted / weight, "mean_label": clicks / weight}
            for rows, weight, predicted, clicks in self._sums.T.tolist()
            if weight
        ]
