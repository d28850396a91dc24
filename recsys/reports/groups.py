"""Runs that differ in nothing but the seed."""

import collections
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from recsys.config.identity import identity
from recsys.config.run import Published, Settings
from recsys.config.section import flatten
from recsys.reports.reading import LeftOut, Run, Split
from recsys.reports.spread import Spread, spread_of

FINGERPRINT, REVISION = "fingerprint", "revision"
# The fingerprint stands for the paths, and rehearsals are left out.
_UNTELLING = ("seed", "rehearsal", "data.path", "data.valid_path", "data.test_path")

Traits = dict[str, Any]  # the settings by which runs are grouped, by their dotted keys


def traits_of(settings: Settings) -> Traits:
    traits = {key: value for key, value in flatten(identity(settings)) if key not in _UNTELLING}
    unset = {
        f"tasks.{name}.{key}"
        for name, task in settings.tasks.items()
        for key, value in task
        if value == type(task).model_fields[key].default
    }
    unset |= {key for key, value in traits.items() if value is None and key.startswith("data.features.")}
    return {key: value for key, value in traits.items() if key not in unset}


def canonical(value: Any) -> str:
    """Returns a hashable form that is equal for equal settings."""
    return json.dumps(value, sort_keys=True)


@dataclass(frozen=True, eq=False)
class Group:
    traits: Traits  # with FINGERPRINT, and with REVISION if that alone tells some groups apart
    runs: tuple[Run, ...]  # one for each seed
    lost_seeds: tuple[int, ...]  # those that were tried, and of which no run counts

    def by_seed(self, split: Split, metric: str) -> dict[int, float | None]:
        return {run.seed: run.score(split, metric) for run in self.runs}

    def score(self, split: Split, metric: str) -> Spread | None:
        return spread_of(self.by_seed(split, metric).values())

    @property
    def seconds(self) -> Spread | None:
        return spread_of(run.result.seconds for run in self.runs)

    @property
    def rows_per_second(self) -> Spread | None:
        return spread_of(run.result.rows_per_second for run in self.runs)

    @property
    def fingerprint(self) -> str:
        return self.runs[0].fingerprint

    @property
    def revisions(self) -> list[str]:
        return sorted({run.revision for run in self.runs})

    @property
    def publications(self) -> list[Published]:
        """The published figures. There are several only if they were edited between the runs."""
        stated = (run.settings.published for run in self.runs)
        return list(dict.fromkeys(one for one in stated if any(one.model_dump(exclude={"source"}).values())))

    def published(self, metric: str) -> float | None:
        return getattr(self.publications[0], metric, None) if self.publications else None

    def above_published(self, metric: str) -> Spread | None:
        figure, ours = self.published(metric), self.score("test", metric)
        return Spread(tuple(value - figure for value in ours.values)) if figure and ours else None


def group_runs(runs: Sequence[Run], left_out: Sequence[LeftOut]) -> tuple[list[Group], list[LeftOut]]:
    """Returns the groups, and the runs that repeat a seed. The first by path counts, whatever the scores."""
    alike = collections.defaultdict(list)
    for run in runs:
        alike[canonical(traits_of(run.settings)), run.fingerprint].append(run)
    tried = collections.defaultdict(set)
    for one in left_out:
        if one.settings and one.status != "rehearsal":
            tried[canonical(traits_of(one.settings)), one.fingerprint].add(one.settings.seed)

    groups, repeats = [], []
    for (key, fingerprint), members in alike.items():
        # A trial that failed before it began has no fingerprint.
        lost = (tried[key, fingerprint] | tried[key, None]) - {run.seed for run in members}
        for part in _by_revision(members):
            first: dict[int, Run] = {}
            repeats += [_repeat(run, kept) for run in part if (kept := first.setdefault(run.seed, run)) is not run]
            traits = traits_of(part[0].settings) | {FINGERPRINT: fingerprint}
            groups.append(Group(traits, tuple(first[seed] for seed in sorted(first)), tuple(sorted(lost))))
    if len(groups) > len(alike):
        groups = [replace(one, traits=one.traits | {REVISION: _revision_of(one)}) for one in groups]
    return groups, repeats


def _revision_of(group: Group) -> str:
    return group.revisions[0] if len(group.revisions) == 1 else "several"


def _by_revision(runs: list[Run]) -> list[list[Run]]:
    """Splits the runs by revision if a seed shows that the code changed the weights. Other commits get a warning."""
    outcomes = collections.defaultdict(list)
    for run in runs:
        outcomes[run.seed].append((run.revision, run.result.weights_digest))
    if not any(a[0] != b[0] and a[1] != b[1] for seen in outcomes.values() for a in seen for b in seen):
        return [runs]
    return [[run for run in runs if run.revision == one] for one in dict.fromkeys(run.revision for run in runs)]


def _repeat(run: Run, kept: Run) -> LeftOut:
    weights = "the same" if run.result.weights_digest == kept.result.weights_digest else "other"
    reason = f"seed {run.seed} counts once, as {kept.name}, which ended with {weights} weights"
    return LeftOut(run.name, "repeated", reason, run.settings, run.fingerprint)
