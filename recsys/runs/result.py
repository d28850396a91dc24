"""The form of result.json."""

import functools
import operator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError, model_validator

from recsys.checksums import Damaged
from recsys.evaluation.metrics import Metrics
from recsys.tasks.task import Task
from recsys.tracking.terminal import STOP_REASONS

REMEDY = "if you remove it, resuming the run writes it again"


class _Result(BaseModel, strict=True):
    """The fields that every format has, and those of later ones that are read back."""

    status: Literal["finished", "diverged", "failed", "interrupted"]
    stop_reason: str
    steps: int
    rehearsal: bool | str | None
    workers: int | None
    seconds: float | None
    rows_per_second: float | None
    peak_memory_bytes: int | None
    weights_digest: str | None
    weights_step: int | None
    weights: str | None
    valid: Metrics | None
    test: Metrics | None
    error: str | None = None
    start_step: int = 0

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.weights_step is not None and not (self.weights or "").endswith(f"step-{self.weights_step:09d}"):
            raise ValueError("weights and weights_step disagree")
        if self.status == "finished" and self.stop_reason not in STOP_REASONS:
            raise ValueError("its stop_reason is unknown")
        return self


FIELDS = [name for name, field in _Result.model_fields.items() if field.is_required()]


def check_form(result: dict[str, Any], path: Path) -> None:
    try:
        _Result.model_validate(result)
    except ValidationError as error:
        first = error.errors()[0]
        what = f"it has no usable {first['loc'][0]}" if first["loc"] else str(first["ctx"]["error"])
        raise Damaged(path, what, REMEDY) from None


def check_scores(result: dict[str, Any], path: Path, task: Task) -> None:
    """Refuses a result that lacks a metric by which its run is shown or ranked."""
    try:
        for scores in filter(None, (result["valid"], result["test"])):
            for metric in task.main_metrics:
                functools.reduce(operator.getitem, metric.split("."), scores)
            list(task.warnings(scores))
    except (KeyError, TypeError) as error:
        raise Damaged(path, f"its scores have no usable {error}", REMEDY) from None
