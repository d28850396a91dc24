"""Which point to try next: each of a grid in turn, or the one that Optuna proposes.

Points are asked for in order. A higher score is better, and a trial that did not finish has none.
"""

from typing import Any

from recsys.config.sweep import Search
from recsys.errors import RecsysError
from recsys.randomness import derive_seed
from recsys.sweeps.space import Axis, Interval, Point, Space


class GridProposer:
    def __init__(self, points: list[Point]) -> None:
        self._points, self.count = points, len(points)

    def ask(self, number: int) -> Point:
        return self._points[number]

    def tell(self, number: int, score: float | None) -> None:
        pass


class OptunaProposer:
    """The study lives in memory. After an interruption the `earlier` points are proposed again, and so rebuild it."""

    def __init__(self, settings: Search, space: Space, earlier: list[dict[str, Any]]) -> None:
        import optuna

        if not space.axes:
            raise RecsysError("there is nothing to search; add a range, as in 'optimizer.lr=interval(0.001,0.1)'")
        if "seed" in space.axes:
            raise RecsysError("a search over seeds would pick a lucky one; search with one, then sweep them in a grid")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._settings, self._space, self._earlier = settings, space, earlier
        self._distributions = {key: _distribution(axis) for key, axis in space.axes.items()}
        self._study = optuna.create_study(direction="maximize")
        self.count = settings.n_trials

    def ask(self, number: int) -> Point:
        from optuna.samplers import TPESampler

        if number < len(self._earlier):
            self._study.enqueue_trial(self._earlier[number])
        # A seed for each point, so that it does not matter whether this process drew the ones before it.
        seed = derive_seed(self._settings.seed, "search", number) % 2**32
        self._study.sampler = TPESampler(
            seed=seed, n_startup_trials=self._settings.n_startup_trials, constant_liar=True
        )
        params = self._study.ask(self._distributions).params
        return self._space.compose({key: params[key] for key in self._space.axes})

    def tell(self, number: int, score: float | None) -> None:
        from optuna.trial import TrialState

        # TPE ignores a failed trial and would return to its region. A pruned one counts among the worst.
        self._study.tell(number, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)


Proposer = GridProposer | OptunaProposer


def _distribution(axis: Axis) -> Any:
    from optuna import distributions

    if not isinstance(axis, Interval):
        return distributions.CategoricalDistribution(axis)
    if isinstance(axis.low, int) and isinstance(axis.high, int):
        return distributions.IntDistribution(axis.low, axis.high, axis.log)
    return distributions.FloatDistribution(*axis)
