"""Follows the validation metric: which evaluation is the best, and whether to go on."""

from dataclasses import dataclass

from recsys.config.trainer import AnyTrainer
from recsys.evaluation.metrics import StoredMetrics, metric_at
from recsys.tasks.task import merit


@dataclass(frozen=True)
class Evaluation:
    step: int
    metrics: StoredMetrics


@dataclass
class StoppingState:
    latest: Evaluation | None = None
    best: Evaluation | None = None
    last_gain: float | None = None
    waited: int = 0
    before_best: Evaluation | None = None  # the best until then


class EarlyStopping:
    """Any improvement makes a new best. Only one of more than `min_delta` over the last gain is a gain."""

    def __init__(self, settings: AnyTrainer, state: StoppingState) -> None:
        self._settings, self._state = settings, state

    def observe(self, evaluation: Evaluation) -> bool:
        """Records an evaluation, and returns whether it is the best so far."""
        state = self._state
        state.latest = evaluation
        if state.best is None or self._value(evaluation) > self._value(state.best):
            state.before_best, state.best = state.best, evaluation
        return state.best is evaluation

    def count(self, evaluation: Evaluation) -> bool:
        """Counts it towards patience, and returns whether it is a gain."""
        state, value = self._state, self._value(evaluation)
        gained = state.last_gain is None or value > state.last_gain + self._settings.min_delta
        state.last_gain, state.waited = (value, 0) if gained else (state.last_gain, state.waited + 1)
        return gained

    def reason(self) -> str | None:
        """Returns why training should stop, if it should."""
        settings, state = self._settings, self._state
        for metric, target in settings.targets.items():
            if state.latest and self._value(state.latest, metric) >= merit(metric, target):
                return f"target_{metric}"
        return "patience" if settings.patience_evals and state.waited >= settings.patience_evals else None

    def _value(self, evaluation: Evaluation, metric: str | None = None) -> float:
        metric = metric or self._settings.monitor
        return merit(metric, metric_at(evaluation.metrics, metric) or 0.0)
