"""A row's first value, a function of (seed, table, key). kernels/cpu/table.cc is the C++ twin."""

import numpy as np
from numpy.typing import NDArray

from recsys.embedding.spec import TableSpec
from recsys.randomness import derive_seed, draw


def table_seed(seed: int, table: TableSpec) -> int:
    return derive_seed(seed, "table", table.name)


def initial_values(seed: int, table: TableSpec, keys: NDArray[np.int64]) -> NDArray[np.float32]:
    scale = np.float32(table.scale)
    if table.initializer == "constant":
        return np.full((len(keys), table.width), scale)
    streams = draw(np.uint64(table_seed(seed, table)), keys)
    words = draw(streams[:, None], np.arange((table.width + 1) // 2)).view(np.uint32)
    if table.initializer == "uniform":
        odd = ((words >> 7) | 1).view(np.int32) - (1 << 24)
        values = odd.astype(np.float32) * (scale * np.float32(2**-24))
    else:
        radius = scale * np.sqrt(-2 * np.log((words[:, ::2] + 0.5) * 2**-32))
        angle = 2 * np.pi * 2**-32 * words[:, 1::2]
        values = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=2).reshape(words.shape)
    return values[:, : table.width].astype(np.float32, copy=False)
