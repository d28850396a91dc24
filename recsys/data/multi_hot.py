"""MLPerf's way of making bags out of single ids: id k becomes k, followed by row k of a fixed random matrix."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from recsys.config.data import per_feature
from recsys.data import cache
from recsys.data.schema import Schema
from recsys.data.shard import Strip
from recsys.errors import RecsysError, as_users_error

_CHUNK_VALUES = 1 << 22


class Expansion:
    """Expands ids as rows are read: MLPerf's matrices take 24 GiB, and its expanded rows would take 3 TiB."""

    def __init__(self, schema: Schema, lengths: Sequence[int], cache_dir: str, say: Callable[[str], None]) -> None:
        with as_users_error():
            lengths = per_feature(tuple(lengths), len(schema.features), "data.multi_hot")
        if bags := [feature.name for feature in schema.features if feature.length > 1 or feature.jagged]:
            raise RecsysError(f"data.multi_hot expands single ids, but {bags[0]} is a bag already")
        features = (dataclasses.replace(one, length=n) for one, n in zip(schema.features, lengths, strict=True))
        self.schema = Schema(schema.dense_features, tuple(features))
        shapes = [(feature.size or 0, feature.length - 1) for feature in self.schema.features]
        folder = cache.prepare(cache_dir, "multi-hot", shapes, lambda folder: _draw(folder, shapes, say), say).folder
        self.matrices = [
            Strip.packed(folder / f"{i}.bin", "int32", width).view(size) for i, (size, width) in enumerate(shapes)
        ]

    def expand(self, ids: NDArray[np.integer]) -> NDArray[np.integer]:
        columns = zip(ids.T, self.matrices, strict=True)
        return np.hstack([part for column, matrix in columns for part in (column[:, None], matrix.take(column, 0))])


def _draw(folder: Path, shapes: list[tuple[int, int]], say: Callable[[str], None]) -> cache.Built:
    say("Drawing the multi-hot bags: " + cache.require_disk(folder, sum(4 * size * width for size, width in shapes)))
    random = np.random.RandomState(0)  # one stream for all tables, as in MLPerf's reference
    for i, (size, width) in enumerate(shapes):
        chunk = max(1, _CHUNK_VALUES // max(width, 1))
        with (folder / f"{i}.bin").open("wb") as file:
            for start in range(0, size, chunk):
                file.write(random.randint(0, size, (min(chunk, size - start), width)).astype("<i4").data)
    return cache.Built()
