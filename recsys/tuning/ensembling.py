"""Which of the raced models are worth averaging, and whether their ensemble wins."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.config.commands import UsingRun
from recsys.data.batch import Batch
from recsys.data.sharing import in_vocabularies_of
from recsys.evaluation.metrics import metric_at
from recsys.runs.opening import open_run_data
from recsys.serving.scorer import Scorer
from recsys.serving.trained import Trained
from recsys.tasks import task_of
from recsys.tasks.task import merit
from recsys.tuning.candidates import HISTORIES
from recsys.tuning.race import Race, Trial

Logits = NDArray[Any]

_FOLDS, _BATCH_ROWS = 10, 4096
_WEIGHTS = 1.0, 1 / 3  # of a further member, where the best has 1
_LEAST_GAIN = 0.0003  # as a share of the metric, for which a member is worth its time in serving


def _validation_logits(race: Race, trial: Trial) -> Logits:
    race.restore(trial)
    rows = in_vocabularies_of(trial.path, open_run_data(trial.settings, lambda _: None)).datasets["valid"]
    scorer = Scorer(Trained.open(UsingRun(run_dir=str(trial.path)), lambda _: None), rows.schema, _BATCH_ROWS)
    return np.concatenate([scorer.logits(rows.take(numbers)) for numbers in rows.chunks()])


class _Comparison:
    """Compares two sets of logits on the validation rows."""

    def __init__(self, trial: Trial) -> None:
        self._task, self._monitor = task_of(trial.settings.tasks), trial.settings.trainer.monitor
        self._rows = open_run_data(trial.settings, lambda _: None).datasets["valid"].labelled(self._task.label_dtype)

    def merit(self, logits: Logits, rows: Batch | None = None) -> float:
        rows = rows or self._rows
        value = metric_at(self._task.measure(rows.labels, logits, rows.weights, rows.groups), self._monitor)
        return merit(self._monitor, value or 0.0)

    def standard_error(self, first: Logits, second: Logits) -> float:
        """Returns that of the difference between their merits, by the jackknife over groups of rows."""
        folds, differences = np.arange(self._rows.rows) % _FOLDS, []
        for kept in (np.flatnonzero(folds != fold) for fold in range(_FOLDS)):
            rows = self._rows.take(kept)
            differences.append(self.merit(first[kept], rows) - self.merit(second[kept], rows))
        return math.sqrt((_FOLDS - 1) * np.var(differences))


def choose_winner(race: Race, finalists: list[Trial], notes: list[str]) -> Trial:
    """Races an ensemble of the finalists. That wins unless another leads by more than a standard error.

    On few validation rows the highest of many figures is mostly luck, while an average is seldom worse than its parts.
    """
    finalists = sorted((one for one in finalists if one.merit > -math.inf), key=lambda one: -one.merit)
    if len(finalists) < 2:
        return race.trials[0]
    comparison = _Comparison(finalists[0])
    members = _choose_members(race, finalists, comparison)
    if len(members) < 2:
        return race.trials[0]
    # The first member sets the tables' rate and penalty, and DIN can be no other.
    members.sort(key=lambda pair: (pair[0].candidate.family != HISTORIES, -pair[0].candidate.penalty))
    (first, unit), *rest = members
    candidate = dataclasses.replace(first.candidate, others=tuple((one.candidate, own / unit) for one, own in rest))
    seconds = sum(one.result["seconds"] for one, _ in members) * (1 + race.rows_to_come)
    ensemble, leader = race.try_in_time(candidate, seconds), race.trials[0]
    if ensemble is None or ensemble is leader or ensemble.merit == -math.inf:
        return leader
    error = comparison.standard_error(_validation_logits(race, leader), _validation_logits(race, ensemble))
    if (lead := leader.merit - ensemble.merit) > error:
        return leader
    notes.append(
        f"The ensemble wins, since the lead of {lead:.2g} over it is within its standard error of {error:.2g}."
    )
    return ensemble


def _choose_members(race: Race, finalists: list[Trial], comparison: _Comparison) -> list[tuple[Trial, float]]:
    """Starts from the best, and adds each other one that may help, given the noise."""
    members, mean, total = [(finalists[0], 1.0)], _validation_logits(race, finalists[0]), 1.0
    for trial in finalists[1:]:
        own, before = _validation_logits(race, trial), comparison.merit(mean)
        blends = {weight: (total * mean + weight * own) / (total + weight) for weight in _WEIGHTS}
        gains = {weight: comparison.merit(blend) - before for weight, blend in blends.items()}
        weight = max(gains, key=gains.__getitem__)
        if gains[weight] + comparison.standard_error(blends[weight], mean) > _LEAST_GAIN * abs(before):
            members, mean, total = [*members, (trial, weight)], blends[weight], total + weight
    return members
