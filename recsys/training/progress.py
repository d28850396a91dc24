"""All that the loop knows besides the weights. A checkpoint holds it, so fields may be added but never changed."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from recsys.evaluation.metrics import Metrics
from recsys.training.early_stopping import StoppingState
from recsys.training.schedules import PlateauState


@dataclass
class Tally:
    rows: int = 0
    loss: float = 0.0
    timed_rows: int = 0
    seconds: float = 0.0

    def add(self, rows: int, mean_loss: float, seconds: float | None) -> None:
        self.rows, self.loss = self.rows + rows, self.loss + mean_loss * rows
        if seconds is not None:
            self.timed_rows, self.seconds = self.timed_rows + rows, self.seconds + seconds

    @property
    def rows_per_second(self) -> float | None:
        return self.timed_rows / self.seconds if self.seconds else None


@dataclass
class Progress:
    """The order of rows and all randomness follow from `steps`."""

    schedule_steps: int  # the run's length at its first start
    steps: int = 0
    seconds: float = 0.0
    stopping: StoppingState = field(default_factory=StoppingState)
    plateaus: tuple[PlateauState, PlateauState] = field(default_factory=lambda: (PlateauState(), PlateauState()))
    whole_run: Tally = field(default_factory=Tally)
    since_log: Tally = field(default_factory=Tally)
    hash_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    earlier_steps: int = 0  # how many of `steps` were taken by the runs that this one continues
    before: Metrics | None = None  # the metrics of the weights that it started from

    @property
    def own_steps(self) -> int:
        return self.steps - self.earlier_steps

    @staticmethod
    def from_json(values: dict[str, Any]) -> "Progress":
        return _ADAPTER.validate_python(values)

    def as_json(self) -> dict[str, Any]:
        return dict(_ADAPTER.dump_python(self, mode="json"))


_ADAPTER = TypeAdapter(Progress)
