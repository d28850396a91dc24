"""Settings of `hydra/sweeper`, which act under `-m`. docs/run-sweeps.md explains them."""

from typing import Annotated, Any, Literal

from pydantic import Field

from recsys.config.section import Count, CountOrZero, Section, execution

MAX_TRIALS = 10_000


class _Sweeper(Section):
    params: Annotated[dict[str, Any], execution("Overrides by key, for a config file; the command line wins.")] = Field(
        {}
    )
    n_jobs: Annotated[Count, execution("Trials side by side, each on its own cores and GPUs.", le=1024)] = 1


class Grid(_Sweeper):
    kind: Literal["grid"] = "grid"


class Search(_Sweeper):
    kind: Literal["optuna"] = "optuna"
    n_trials: Annotated[Count, execution("Points to try, earlier starts included.", le=MAX_TRIALS)] = 20
    n_startup_trials: Annotated[CountOrZero, execution("How many of the first are drawn at random.")] = 10
    seed: Annotated[CountOrZero, execution("Fixes the points, whatever the runs' seed.")] = 0


SweepSettings = Grid | Search
