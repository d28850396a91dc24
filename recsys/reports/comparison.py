"""Everything that a report says, before any format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from recsys.config.tasks import MEANS, metric_named
from recsys.data.paths import natural_order
from recsys.reports.baseline import find_baseline
from recsys.reports.curves import Curves, read_curves
from recsys.reports.groups import Group, canonical, group_runs, traits_of
from recsys.reports.labels import RowLabel, describe, labels_of, main_labels
from recsys.reports.reading import LeftOut, Run, Split
from recsys.reports.spread import Spread, paired
from recsys.tasks.task import merit

SPLIT_NAMES: dict[Split, str] = {"valid": "validation", "test": "test"}


def metric_name(path: str) -> str:
    metric = metric_named(path)
    return metric.title if metric else path


@dataclass(frozen=True)
class Comparison:
    metric: str
    rows: list[Group]  # within a league, the best first
    leagues: list[int]  # by row; a league is the rows with the same validation data, whose scores can be compared
    labels: list[RowLabel]
    baseline: int | None
    left_out: list[LeftOut]
    curves: dict[Path, Curves]  # by run
    search_faults: Sequence[str] = ()

    @property
    def shown_metrics(self) -> dict[str, str]:
        """The metrics in the table, with their names: the main ones that some run has, and the one that ranks."""
        runs = [run for row in self.rows for run in row.runs]
        names = dict.fromkeys(name for run in runs for name in run.settings.tasks)
        paths = ["gauc", *(f"tasks.{name}.{metric}" for name in names for metric in ("auc", "gauc", "rmse"))]
        found = [
            path for path in paths if any(run.score(split, path) is not None for run in runs for split in SPLIT_NAMES)
        ]
        return {path: metric_name(path) for path in (*MEANS, *found, self.metric)}

    def describe(self, row: int) -> str:
        return describe(main_labels(self.labels), row)

    def above_baseline(self, row: int, split: Split) -> Spread | None:
        base = self.baseline
        if base is None or row == base or self.leagues[row] != self.leagues[base]:
            return None
        return paired(self.rows[row].by_seed(split, self.metric), self.rows[base].by_seed(split, self.metric))

    def pairs(self, row: int) -> int | None:
        if self.baseline is None or row == self.baseline:
            return None
        differences = self.above_baseline(row, "valid")
        return len(differences.values) if differences else 0

    def describe_left_out(self) -> list[str]:
        """Returns each left-out run's seed, and the settings that tell it from the other runs."""
        own = [traits_of(one.settings) if one.settings and one.status != "rehearsal" else None for one in self.left_out]
        counted = [traits_of(group.runs[0].settings) for group in self.rows]
        distinct = {canonical(traits): traits for traits in (*counted, *own) if traits}
        labels, places = labels_of(list(distinct.values())), {key: place for place, key in enumerate(distinct)}
        return [
            f"{describe(labels, places[canonical(traits)])}, seed={one.settings.seed}"
            if traits and one.settings
            else (one.settings and one.settings.name) or ""
            for one, traits in zip(self.left_out, own, strict=True)
        ]


def compare(
    runs: Sequence[Run],
    left_out: Sequence[LeftOut],
    metric: str,
    baseline: Sequence[str] = (),
    search_faults: Sequence[str] = (),
) -> Comparison:
    groups, repeats = group_runs(runs, left_out)
    league_of = _leagues(groups, metric)

    def rank(group: Group) -> tuple[int, float]:
        score = group.score("valid", metric)
        return league_of[group.fingerprint], float("inf") if not score else -merit(metric, score.mean)

    rows = sorted(groups, key=rank)
    traits = [group.traits for group in rows]
    labels = labels_of(traits)
    return Comparison(
        metric=metric,
        rows=rows,
        leagues=[league_of[group.fingerprint] for group in rows],
        labels=labels,
        baseline=find_baseline(baseline, traits, labels) if baseline else None,
        left_out=sorted([*left_out, *repeats], key=lambda one: natural_order(Path(one.name))),
        curves={run.path: read_curves(run, metric) for group in rows for run in group.runs},
        search_faults=search_faults,
    )


def _leagues(groups: Sequence[Group], metric: str) -> dict[str, int]:
    """Returns the number of each data fingerprint's league.

    A fingerprint also changes with the encoding or the training rows, which people sweep in order to compare them. So
    data with as many validation rows and the same click rate shares a league, under a warning.
    """
    numbers: dict[tuple[object, ...], int] = {}
    leagues: dict[str, int] = {}
    for group in groups:
        if group.fingerprint not in leagues:
            valid = group.runs[0].result.valid
            own = [valid.of(metric)] if metric.startswith("tasks.") or not valid.tasks else [*valid.tasks.values()]
            held_out = tuple(one and (one.rows, one.mean_label and round(one.mean_label, 9)) for one in own)
            leagues[group.fingerprint] = numbers.setdefault(held_out, len(numbers))
    return leagues
