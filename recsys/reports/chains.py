"""Runs that continue each other, day after day. The last one's lineage tells of all, also of those that are gone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from recsys.config.tasks import metric_paths
from recsys.evaluation.metrics import format_metric
from recsys.reports.comparison import metric_name
from recsys.reports.reading import Before, LeftOut, LineageEntry, Run
from recsys.reports.table import Column
from recsys.reports.text import visible

_MOST_FEATURES = 5

Series = dict[str, list[float | None]]  # lines by their names, with a value for each day


@dataclass(frozen=True)
class Chain:
    name: str  # of its last run
    metric: str
    runs: list[str]
    days: list[str]
    scores: list[Before]  # of each day's rows, by the model of the day before

    @property
    def title(self) -> str:
        return f"The days up to {self.name}, each scored before it was trained on"

    @property
    def before(self) -> Series:
        key = self.metric.rpartition(".")[2]
        return {metric_name(self.metric): [getattr(one.of(self.metric), key, None) for one in self.scores]}

    @property
    def calibration(self) -> Series:
        """The mean prediction over the mean label."""
        tasks = {name: [one.tasks.get(name) for one in self.scores] for name in self.scores[-1].tasks}
        return {
            name: [(one.mean_prediction or 0) / one.mean_label if one and one.mean_label else None for one in own]
            for name, own in (tasks or {"": [*self.scores]}).items()
        }

    @property
    def new_ids(self) -> Series:
        """The features with the largest shares."""
        shares = {name: [one.unseen.get(name) for one in self.scores] for name in self.scores[-1].unseen}
        totals = {name: sum(filter(None, own)) for name, own in shares.items()}
        largest = sorted(filter(totals.__getitem__, totals), key=totals.__getitem__, reverse=True)
        return {name: shares[name] for name in largest[:_MOST_FEATURES]}

    def columns(self) -> list[Column]:
        def cells(values: list[float | None], form: str) -> list[str]:
            return ["" if value is None else format(value, form) for value in values]

        return [
            *(Column("", name, [*map(visible, own)], True) for name, own in (("day", self.days), ("run", self.runs))),
            Column("", "rows", [f"{one.rows:,}" for one in self.scores]),
            *(Column("", name, [*map(format_metric, own)]) for name, own in self.before.items()),
            *(Column("", f"{name} calibration".strip(), cells(own, ".3f")) for name, own in self.calibration.items()),
            *(Column("new ids", visible(name), cells(own, ".1%")) for name, own in self.new_ids.items()),
        ]


def _key(day: LineageEntry) -> tuple[str | None, str | None]:
    return day.fingerprint, day.weights_digest


def without_earlier_days(found: Sequence[Run | LeftOut]) -> list[Run | LeftOut]:
    """Leaves out the runs in the middle of a chain, whose last run has their results."""
    earlier = {(i + 1, _key(day)) for one in found for i, day in enumerate(one.lineage[:-1])}
    return [one for one in found if not (one.lineage and (len(one.lineage), _key(one.lineage[-1])) in earlier)]


def chains_of(found: Sequence[Run | LeftOut], metric: str) -> list[Chain]:
    """Runs that went on from the same one with the same rows, as the trials of a sweep do, give one chain."""
    chains: list[Chain] = []
    for last in found:
        days = [(day, day.before) for day in last.lineage[1:] if day.before]
        scores = [before for _, before in days]
        if days and last.settings and all(scores != one.scores for one in chains):
            own = metric if metric in metric_paths(last.settings.tasks) else last.settings.trainer.monitor
            runs = [PurePath(day.run_dir).name for day, _ in days]
            names = [day.day or str(number) for number, (day, _) in enumerate(days, 2)]
            chains.append(Chain(last.name, own, runs, names, scores))
    return chains
