"""Finds rows by the keys in one column or several."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from recsys.randomness import mix

Keys = Sequence[NDArray[np.int64]]  # one array for each column. One of a single key stands for every row


class KeyIndex:
    def __init__(self, keys: Keys) -> None:
        merged = _merged(keys)
        self._order = np.argsort(merged, kind="stable")
        self._ascending = merged[self._order]

    def find(self, keys: Keys) -> NDArray[np.intp]:
        """Returns the first row with each of these, and where there is none the number of rows."""
        wanted, rows = _merged(keys), len(self._order)
        if not rows:
            return np.zeros(len(wanted), np.intp)
        places = self._ascending.searchsorted(wanted)
        is_found = self._ascending.take(places, mode="clip") == wanted
        return np.where(is_found, self._order.take(places, mode="clip"), rows)


def _merged(keys: Keys) -> NDArray[np.uint64]:
    """Keys are hashes already, so two rows clash no more often for being hashed into one."""
    return functools.reduce(lambda merged, more: mix(merged) + more, (own.view(np.uint64) for own in keys))
