"""What a sweep ranges over, and one point of it."""

import functools
import hashlib
import itertools
import json
import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recsys.config.identity import departures, identity, keys_of
from recsys.config.parse import parse_settings
from recsys.config.run import Settings
from recsys.config.sweep import MAX_TRIALS
from recsys.data.paths import KEYS
from recsys.errors import RecsysError

_LONGEST_NAME = 80


class Interval(NamedTuple):
    """It holds only integers, if its ends are integers."""

    low: float
    high: float
    log: bool


Axis = tuple[str, ...] | Interval  # choices are spelt as on the command line


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Point:
    choices: dict[str, Any]  # by the key of each axis
    values: dict[str, Any]  # all settings, unchecked
    interpolates_run_dir: bool  # as in runs/${seed}

    @functools.cached_property
    def settings(self) -> Settings | RecsysError:
        try:
            return parse_settings(self.values)
        except RecsysError as error:
            return error

    @functools.cached_property
    def key(self) -> str:
        """A hash that is equal for points with the same settings, however they were spelt."""
        if isinstance(self.settings, RecsysError):
            return short_hash(self.values | {"run_dir": None})
        telling = departures(self.settings)
        paths = {key: [*map(os.path.normpath, telling[key])] for key in KEYS.values() if key in telling}
        return short_hash(telling | paths)

    @property
    def overrides(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.choices.items())

    @property
    def folder_name(self) -> str:
        """A name that neither a shell nor Hydra needs quoted."""
        words = [
            f"{key.rpartition('.')[2]}-" * (key != "+experiment") + format(value, ".3g" * (type(value) is float))
            for key, value in self.choices.items()
        ]
        readable = "_".join(re.sub(r"[^A-Za-z0-9_.-]+", "_", word).strip("_.-") for word in words)
        return f"{readable[:_LONGEST_NAME] or 'trial'}_{self.key}"


@dataclass(frozen=True)
class Space:
    axes: dict[str, Axis]
    compose: Callable[[dict[str, Any]], Point]
    fixed: dict[str, str] = field(default_factory=dict)  # the other overrides, by key

    def key(self, settings: Settings) -> str:
        """Returns a hash of the command that ignores its axes' values, and where and how often runs are recorded."""
        recorded = {key for key, _ in keys_of(settings)} - identity(settings).keys()
        return short_hash([sorted(self.axes), {key: line for key, line in self.fixed.items() if key not in recorded}])

    def grid(self) -> Iterator[dict[str, Any]]:
        """The last axis varies fastest."""
        for key, axis in self.axes.items():
            if isinstance(axis, Interval):
                raise RecsysError(f"{key}: a grid cannot cover an interval; list values, or add hydra/sweeper=optuna")
        if (size := math.prod(map(len, self.axes.values()))) > MAX_TRIALS:
            raise RecsysError(f"the grid has {size:,} points, and the limit is {MAX_TRIALS:,}")
        return (dict(zip(self.axes, values, strict=True)) for values in itertools.product(*self.axes.values()))

    def probes(self) -> list[dict[str, Any]]:
        """Returns a point at the start of every axis, and that point with each axis at its other end."""
        ends = {key: axis[:2] if isinstance(axis, Interval) else (axis[0], axis[-1]) for key, axis in self.axes.items()}
        first = {key: low for key, (low, _) in ends.items()}
        return [first, *(first | {key: high} for key, (_, high) in ends.items())]
