"""Hydra's `-m`, kept at the edge: overrides become axes, and each point of them is composed as one run would be."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import DictConfig, OmegaConf

from recsys.composition import check_next_day, one_line_errors, values_of
from recsys.config.options import OPTIONS
from recsys.config.parse import parse_section
from recsys.config.run import Settings
from recsys.config.sweep import MAX_TRIALS, Grid, Search
from recsys.errors import RecsysError
from recsys.overrides import undisguised
from recsys.sweeps.space import Axis, Interval, Point, Space
from recsys.sweeps.sweep import sweep


def multirun(config: DictConfig, loader: ConfigLoader, task: Any, arguments: Sequence[str]) -> None:
    if config.hydra.runtime.choices["hydra/launcher"] != "basic":
        raise RecsysError("this sweeper starts its own trials; another hydra/launcher needs hydra/sweeper=basic")
    settings = _settings(config)
    parser = OverridesParser.create(loader)
    given = parser.parse_overrides([*(f"{key}={value}" for key, value in settings.params.items()), *arguments])
    overrides = {one.get_key_element().lstrip("+"): one for one in given}.values()
    numbers = itertools.count()

    def configure(choices: dict[str, Any]) -> DictConfig:
        lines = [
            f"{one.get_key_element()}={choices[_key(one)]}" if one.is_sweep_override() else one.input_line
            for one in overrides
        ]
        point = loader.load_sweep_config(config, list(filter(None, lines)))
        point.hydra.job.num = point.hydra.job.id = next(numbers)
        HydraConfig.instance().set_config(point)
        return point

    def compose(choices: dict[str, Any]) -> Point:
        try:
            with one_line_errors():
                point = configure(choices)
                found = Point(choices, values_of(point, point.hydra), OmegaConf.is_interpolation(point, "run_dir"))
            if isinstance(found.settings, Settings):
                check_next_day(found.settings, sys.argv[1:])
            return found
        except RecsysError as error:
            swept = " ".join(f"{key}={value}" for key, value in choices.items())
            raise RecsysError(f"{error}" + f" (in the trial {swept})" * bool(swept)) from None

    axes = {_key(one): _axis(one) for one in overrides if one.is_sweep_override()}
    fixed = {one.key_or_group: str(one.input_line) for one in overrides if not one.is_sweep_override()}
    space = Space(axes, compose, fixed)
    if task.command == "train":
        sweep(settings, space, str(config.hydra.sweep.dir))
        return
    for choices in space.grid():
        task(configure(choices))


def _settings(config: DictConfig) -> Grid | Search:
    keys = cast(dict[str, Any], OmegaConf.to_container(config.hydra.sweeper, resolve=True))
    del keys["_target_"]
    try:
        return cast(Grid | Search, parse_section(OPTIONS["hydra.sweeper"][keys["kind"]], keys))
    except RecsysError as error:
        raise RecsysError(f"hydra.sweeper: {error}") from None


def _key(override: Override) -> str:
    return undisguised(override.get_key_element())


def _axis(override: Override) -> Axis:
    key, value = _key(override), override.value()
    if isinstance(value, IntervalSweep):
        interval = Interval(cast(float, value.start), cast(float, value.end), "log" in value.tags)
        if interval.low >= interval.high or (interval.log and interval.low <= 0):
            raise RecsysError(f"{key}: an interval must ascend, and lie above 0 if it is tagged log")
        return interval
    choices = tuple(dict.fromkeys(itertools.islice(override.sweep_string_iterator(), MAX_TRIALS + 1)))
    if not 1 <= len(choices) <= MAX_TRIALS:
        raise RecsysError(f"{key} must sweep 1 to {MAX_TRIALS:,} values, got {'more' if choices else 'none'}")
    return choices
