"""Which candidates run, in the order in which they are likely to matter, so that a budget cuts the least useful."""

import dataclasses

from recsys.tuning.candidates import DEEP, FM, GIVEN, LINEAR, Candidate
from recsys.tuning.race import Race, Trial

_FACTOR, _MOST_MOVES = 4, 4
_NEGLIGIBLE = 0.001  # as a share of a metric


def search(race: Race) -> list[Trial]:
    """Returns the best trial of each family, under the encoding that suits the deep model best."""
    candidates, (encoding, *others) = race.candidates, race.candidates.shape.encodings
    linear, deep = (race.run(candidates.first(family, encoding)) for family in (LINEAR, DEEP))
    if candidates.given_keys:
        race.run(Candidate(GIVEN))
    deep, linear = _tune(race, deep), _tune(race, linear)
    for other in others:
        trial = race.try_in_time(dataclasses.replace(deep.candidate, encoding=other))
        if trial is None or trial.merit <= deep.merit:
            break  # they are in the order of how much they simplify
        deep = trial
    best, encoding = [deep], deep.candidate.encoding
    for family in (family for family in candidates.families if family != DEEP):
        first = _first(family, deep.candidate, linear.candidate)
        if trial := race.try_in_time(dataclasses.replace(first, family=family, encoding=encoding)):
            best.append(trial if family == LINEAR else _tune(race, trial))
    return best


def _first(family: str, deep: Candidate, linear: Candidate) -> Candidate:
    """Returns a family's first dial, from those of the two that are tuned. Batch norm makes a penalty act less."""
    if family == LINEAR or linear.epochs:
        return linear if family == LINEAR else dataclasses.replace(deep, epochs=1)
    penalty = _FACTOR * max(linear.penalty, 2) if family == FM else deep.penalty / _FACTOR
    return dataclasses.replace(deep, penalty=penalty)


def _tune(race: Race, best: Trial) -> Trial:
    """Turns the dial while that helps, first the way that the learning curve suggests.

    A gain in the monitored metric that the loss contradicts is taken for noise.
    """
    for way in (1, -1) if best.overfits else (-1, 1):
        start = best
        for _ in range(_MOST_MOVES):
            if (turned := _turned(best, way)) is None or (trial := race.try_in_time(turned)) is None:
                break
            gain = trial.merit - best.merit
            if not (gain > 0 and trial.loss <= best.loss * (1 + _NEGLIGIBLE)):
                race.discard(trial)
                break
            race.discard(best)
            best = trial
            if gain < _NEGLIGIBLE * abs(best.merit):
                break
        if best is not start:
            break
    return best


def _turned(trial: Trial, way: int) -> Candidate | None:
    """Returns the candidate with more regularisation, or for -1 with less."""
    own = trial.candidate
    if own.epochs is None:
        return dataclasses.replace(own, penalty=own.penalty * _FACTOR**way)
    return dataclasses.replace(own, epochs=2 * own.epochs) if way < 0 and own.epochs < 8 else None
