"""Groups of parsed pieces, which are the shards of the stages after parsing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recsys.data.cuts import Cut

GROUP_BYTES = 24 << 20


@dataclass(frozen=True)
class ParsedPiece:
    path: Path  # an Arrow file of one chunk's values
    rows: int
    size: int
    keep_short: bool
    bag_totals: Sequence[int] = ()  # as in `Parsed`
    times: tuple[int, int] | None = None

    def load(self) -> pl.DataFrame:
        return pl.read_ipc(self.path.read_bytes()).filter(self.keep_short | ~pl.col("short"))


@dataclass(frozen=True)
class PieceGroup:
    """A group holds rows [start, stop) of those given for the split `source`."""

    source: str
    start: int
    stop: int
    pieces: tuple[ParsedPiece, ...]

    def meets(self, cut: Cut) -> bool:
        return cut.source == self.source and cut.start < self.stop and self.start < cut.stop

    def load(self) -> pl.DataFrame:
        return pl.concat((piece.load() for piece in self.pieces), how="vertical_relaxed")

    def select(self, table: pl.DataFrame, cut: Cut) -> tuple[int, pl.DataFrame]:
        """Returns the cut's rows of what was loaded, and the first one's number in the cut."""
        first, rows = cut.pick(self.start, self.stop)
        if cut.lottery or not len(rows):
            return first, table[rows - self.start]
        return first, table.slice(rows[0] - self.start, len(rows))


def into_groups(source: str, pieces: Iterable[ParsedPiece]) -> list[PieceGroup]:
    groups: list[list[ParsedPiece]] = []
    for piece in pieces:
        if not groups or sum(one.size for one in groups[-1]) >= GROUP_BYTES:
            groups.append([])
        groups[-1].append(piece)
    placed, start = [], 0
    for group in groups:
        placed.append(PieceGroup(source, start, start := start + sum(piece.rows for piece in group), tuple(group)))
    return placed
