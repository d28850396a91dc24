"""Everything that a report says, before any format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from recsys.config.report import Metric
from recsys.data.paths import natural_order
from recsys.reports.baseline import find_baseline
from recsys.reports.curves import Curves, read_curves
from recsys.reports.groups import Group, canonical, group_runs, traits_of
from recsys.reports.labels import Label, describe, labels_of, main_labels
from recsys.reports.reading import LeftOut, Run, Split
from recsys.reports.spread import Spread, paired

METRIC_NAMES: dict[Metric, str] = {"auc": "AUC", "logloss": "log loss"}
SPLIT_NAMES: dict[Split, str] = {"valid": "validation", "test": "test"}


@dataclass(frozen=True)
class Comparison:
    metric: Metric
    rows: list[Group]  # within a league, the best first
    leagues: list[int]  # by row: those whose scores can be compared have the same number
    labels: list[Label]
    baseline: int | None
    left_out: list[LeftOut]
    curves: dict[Path, Curves]  # by run
    search_faults: Sequence[str] = ()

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
        """The seed of each, and the settings that tell it from the other runs."""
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
    metric: Metric,
    baseline: Sequence[str] = (),
    search_faults: Sequence[str] = (),
) -> Comparison:
    groups, repeats = group_runs(runs, left_out)
    league_of = _leagues(groups)

    def rank(group: Group) -> tuple[int, float]:
        score = group.score("valid", metric)
        return league_of[group.fingerprint], float("inf") if not score else score.mean * (-1 if metric == "auc" else 1)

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


def _leagues(groups: Sequence[Group]) -> dict[str, int]:
    """By fingerprint. That also changes with the encoding or the training rows, which people sweep in order to compare.
    So data with as many validation rows and the same click rate among them shares a league, under a warning."""
    numbers: dict[tuple[int, float | None], int] = {}
    leagues: dict[str, int] = {}
    for group in groups:
        if group.fingerprint not in leagues:
            valid = group.runs[0].result.valid
            held_out = valid.rows, valid.mean_label and round(valid.mean_label, 9)
            leagues[group.fingerprint] = numbers.setdefault(held_out, len(numbers))
    return leagues
