"""Hydra takes sweepers from this namespace alone. Every Hydra program imports it, so the work is in recsys.multirun."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class RecsysSweeper(Sweeper):
    def __init__(self, **_: Any) -> None:
        """The keys are read from the config, and checked there."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._setup = config, hydra_context.config_loader, task_function

    def sweep(self, arguments: list[str]) -> None:
        from recsys.multirun import multirun

        multirun(*self._setup, arguments)
