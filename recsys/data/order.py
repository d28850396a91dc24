"""The order in which an epoch visits the rows: a pure function of the seed and the epoch.

Blocks of consecutive rows are permuted, and rows are mixed within a window of blocks. Reads then stay in a few
stretches of the disk at a time, and memory does not grow with the data.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from recsys.randomness import generator

BLOCK_ROWS = 4096
WINDOW_BLOCKS = 256


class ShuffledOrder:
    def __init__(self, rows: int, seed: int, epoch: int) -> None:
        self._rows, self._stream = rows, (seed, "order", epoch)
        self._blocks = generator(*self._stream).permutation(-(-rows // BLOCK_ROWS)) * BLOCK_ROWS
        sizes = np.minimum(BLOCK_ROWS, rows - self._blocks)
        self._window_starts = (np.cumsum(sizes) - sizes)[::WINDOW_BLOCKS]
        self._window = functools.lru_cache(maxsize=2)(self._mix_window)

    def between(self, start: int, stop: int) -> NDArray[np.int64]:
        """Returns the rows at places [start, stop) of the epoch."""
        parts = [np.empty(0, np.int64)]
        while start < stop:
            window = int(np.searchsorted(self._window_starts, start, "right")) - 1
            first = self._window_starts[window]
            parts.append(self._window(window)[start - first : stop - first])
            start += len(parts[-1])
        return np.concatenate(parts)

    def _mix_window(self, window: int) -> NDArray[np.int64]:
        blocks = self._blocks[window * WINDOW_BLOCKS : (window + 1) * WINDOW_BLOCKS]
        rows = (blocks[:, None] + np.arange(BLOCK_ROWS)).ravel()
        return generator(*self._stream, window).permutation(rows[rows < self._rows])
