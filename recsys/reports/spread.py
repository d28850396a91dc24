"""Statistics over seeds."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Spread:
    values: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation, √(Σ(x − mean)² / (n − 1)). One value has none."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None


def spread_of(values: Iterable[float | None]) -> Spread | None:
    """Returns None if any value is missing, so that no mean covers fewer runs than its row says."""
    given = list(values)
    known = tuple(value for value in given if value is not None)
    return Spread(known) if given and len(known) == len(given) else None


def paired(own: Mapping[int, float | None], baseline: Mapping[int, float | None]) -> Spread | None:
    """Returns own − baseline, for each seed that both have."""
    pairs = ((own[seed], baseline[seed]) for seed in sorted(own.keys() & baseline.keys()))
    return spread_of(None if first is None or second is None else first - second for first, second in pairs)
