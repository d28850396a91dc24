"""Learning rates by step. Steps count from 1."""

import math
from dataclasses import dataclass

from recsys.config.run import Settings
from recsys.config.schedule import Constant, Cosine, Plateau, ScheduleSettings, WarmupPoly


@dataclass
class PlateauState:
    cuts: int = 0
    waited: int = 0


class Schedule:
    """The constant rate, and what every schedule offers."""

    def __init__(self, peak: float) -> None:
        self._peak = peak

    def rate(self, step: int) -> float:
        return self._peak

    def observe(self, gained: bool) -> None:
        """Learns whether an evaluation improved on the best."""

    def describe(self) -> str:
        return f"constant {self._peak:g}"


class _WarmupDecay(Schedule):
    def __init__(
        self, settings: WarmupPoly | Cosine, peak: float, total_steps: int, batch_size: int, earlier_steps: int
    ) -> None:
        super().__init__(peak)
        self._settings, self._last_step = settings, earlier_steps + total_steps
        self._origin = earlier_steps if settings.start_step is None else settings.start_step
        self._warmup, self._start, self._length = settings.phases(total_steps, batch_size)

    def rate(self, step: int) -> float:
        step = max(step - self._origin, 0)
        done = min(max(step - self._start, 0) / self._length, 1)
        if step < self._warmup:
            share = step / self._warmup
        elif isinstance(self._settings, WarmupPoly):
            share = (1 - done) ** self._settings.power
        else:
            share = (1 + math.cos(math.pi * done)) / 2
        return max(self._peak * share, self._settings.min_lr)

    def describe(self) -> str:
        start = self._origin + self._start
        decay = f"decay over steps {start:,} to {start + self._length:,}"
        decay = "which the run does not finish" if self._origin + self._warmup > self._last_step else decay
        return f"{self._settings.kind} with peak {self._peak:g}, {self._warmup:,} steps of warm-up, {decay}"


class _Plateau(Schedule):
    def __init__(self, settings: Plateau, peak: float, state: PlateauState) -> None:
        super().__init__(peak)
        self._settings, self._state = settings, state

    def rate(self, step: int) -> float:
        return max(self._peak * self._settings.factor**self._state.cuts, self._settings.min_lr)

    def observe(self, gained: bool) -> None:
        state = self._state
        state.waited = 0 if gained else state.waited + 1
        if state.waited == self._settings.patience_evals:
            state.cuts, state.waited = state.cuts + 1, 0

    def describe(self) -> str:
        return f"{self._peak:g}, times {self._settings.factor:g} at each plateau"


def create_schedules(
    settings: Settings,
    total_steps: int,
    states: tuple[PlateauState | None, PlateauState | None] = (None, None),
    earlier_steps: int = 0,
) -> tuple[Schedule, Schedule]:
    """Returns the schedule of the dense weights, and that of the tables. `earlier_steps` precede the run's own."""
    length = total_steps, settings.trainer.global_batch_size
    return (
        create_schedule(settings.schedule, settings.optimizer.lr, *length, states[0], earlier_steps),
        create_schedule(
            settings.embedding_schedule, settings.embedding_optimizer.lr, *length, states[1], earlier_steps
        ),
    )


def create_schedule(
    settings: ScheduleSettings,
    peak: float,
    total_steps: int,
    batch_size: int,
    state: PlateauState | None = None,
    earlier_steps: int = 0,
) -> Schedule:
    if isinstance(settings, Constant):
        return Schedule(peak)
    if isinstance(settings, Plateau):
        return _Plateau(settings, peak, state or PlateauState())
    return _WarmupDecay(settings, peak, total_steps, batch_size, earlier_steps)
