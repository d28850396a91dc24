"""Runs of pieces, which are the shards of the stages after parsing."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recsys.data.cuts import Cut

RUN_BYTES = 24 << 20


@dataclass(frozen=True)
class Piece:
    path: Path
    rows: int
    size: int
    keep_short: bool


@dataclass(frozen=True)
class Run:
    """Rows [start, stop) of those given for the split `source`."""

    source: str
    start: int
    stop: int
    pieces: tuple[Piece, ...]

    def meets(self, cut: Cut) -> bool:
        return cut.source == self.source and cut.start < self.stop and self.start < cut.stop

    def load(self) -> pl.DataFrame:
        tables = (
            pl.read_ipc(piece.path.read_bytes()).filter(piece.keep_short | ~pl.col("short")) for piece in self.pieces
        )
        return pl.concat(tables, how="vertical_relaxed")

    def select(self, table: pl.DataFrame, cut: Cut) -> tuple[int, pl.DataFrame]:
        """The cut's rows of what was loaded, and the first one's number in the cut."""
        first, rows = cut.pick(self.start, self.stop)
        if cut.lottery or not len(rows):
            return first, table[rows - self.start]
        return first, table.slice(rows[0] - self.start, len(rows))


def into_runs(source: str, pieces: Iterable[Piece]) -> list[Run]:
    groups: list[list[Piece]] = []
    for piece in pieces:
        if not groups or sum(one.size for one in groups[-1]) >= RUN_BYTES:
            groups.append([])
        groups[-1].append(piece)
    runs, start = [], 0
    for group in groups:
        runs.append(Run(source, start, start := start + sum(piece.rows for piece in group), tuple(group)))
    return runs
