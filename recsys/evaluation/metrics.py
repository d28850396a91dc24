"""Metrics travel as a mapping from their names to what JSON can hold. One that is undefined is None."""

import functools
import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator

Metrics = dict[str, Any]
# A checkpoint of format 1 may hold a null `gauc` for data without groups, which no result has.
StoredMetrics = Annotated[
    Metrics, AfterValidator(lambda old: {k: v for k, v in old.items() if (k, v) != ("gauc", None)})
]


def scalars(metrics: Metrics) -> dict[str, float | None]:
    """Returns the numbers, those of tasks under names such as tasks/like/auc."""
    found: dict[str, float | None] = {}
    for name, value in metrics.items():
        if isinstance(value, dict):
            found |= {f"{name}/{inner}": number for inner, number in scalars(value).items()}
        elif not isinstance(value, list):
            found[name] = value
    return found


def metric_at(metrics: Metrics | None, path: str) -> Any:
    """Returns the value at a path such as tasks.like.auc, or None."""
    return functools.reduce(lambda inner, name: (inner or {}).get(name), path.split("."), metrics)


def merged(metrics: Metrics, more: Metrics) -> Metrics:
    return metrics | {k: merged(metrics.get(k, {}), v) if isinstance(v, dict) else v for k, v in more.items()}


def format_metric(value: float | None) -> str:
    return (
        "undefined" if value is None else f"{value:,}" if isinstance(value, int) else format(value, float_form(value))
    )


def float_form(value: float) -> str:
    """Returns the format for a metric of this size: a regression's has its label's units."""
    return ",.1f" if abs(value) >= 1000 else ".3g" if 0 < abs(value) < 0.001 else ".4f"


def standard_error(values: NDArray[np.float64], weights: NDArray[np.float32] | None = None) -> float | None:
    """Returns that of the mean of independent rows, whose weights are no counts."""
    own = np.ones(len(values)) if weights is None else weights.astype(np.float64)
    if np.count_nonzero(own) < 2:
        return None
    shares = own / own.sum()
    return math.sqrt(np.square(shares * (values - shares @ values)).sum() / (1 - shares @ shares))
