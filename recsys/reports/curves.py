"""A run's learning curves, from metrics.jsonl."""

import functools
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError, create_model

from recsys.errors import counted
from recsys.reports.reading import Run
from recsys.tracking import run_files

_MOST_POINTS = 200

Points = NDArray[np.float64]  # [points, 2]: a step and a value


class _Line(BaseModel):
    step: Annotated[int, Field(ge=0, lt=2**63)]
    epoch: float | None = Field(None, alias="train/epoch", allow_inf_nan=False)
    loss: float | None = Field(None, alias="train/loss")


@functools.cache
def _line_with(metric: str) -> Any:
    return create_model(
        "_Line", __base__=_Line, valid=(float | None, Field(None, alias=f"valid/{metric.replace('.', '/')}"))
    )


@dataclass(frozen=True)
class Curves:
    loss: Points = field(default_factory=lambda: np.zeros((0, 2)))
    valid: Points = field(default_factory=lambda: np.zeros((0, 2)))
    epochs_per_step: float | None = None
    fault: str | None = None


def read_curves(run: Run, metric: str) -> Curves:
    loss: dict[int, float | None] = {}
    valid: dict[int, float | None] = {}
    pace, skipped, form = None, 0, _line_with(metric)
    try:
        with (run.path / run_files.METRICS).open("rb") as file:
            for text in filter(bytes.strip, file):
                try:
                    line = form.model_validate_json(text)
                except ValidationError:
                    skipped += 1
                    continue
                step = line.step - run.result.start_step
                for curve, value in ((loss, line.loss), (valid, line.valid)):
                    if value is not None and abs(value) < 1e100:
                        curve[step] = value
                if line.epoch and step:
                    pace = line.epoch / step
    except OSError as error:
        return Curves(fault=f"{run.name} has no curves, since {run_files.METRICS} cannot be read: {error.strerror}.")
    fault = None
    if skipped:
        fault = f"The curves of {run.name} lack {counted(skipped, 'damaged line')} of its {run_files.METRICS}."
    elif not loss and not valid:
        fault = f"{run.name} has no curves, since its {run_files.METRICS} holds none."
    return Curves(_thinned(loss), _thinned(valid), pace, fault)


def _thinned(curve: dict[int, float | None]) -> Points:
    """Returns the means of neighbouring points, so that a page of long runs stays small."""
    points = np.array(sorted(curve.items()), np.float64).reshape(-1, 2)
    if len(points) <= _MOST_POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, _MOST_POINTS)])
