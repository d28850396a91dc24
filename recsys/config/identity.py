"""Which settings make a run what it is. Sweeps name their trials by them, and reports group by them."""

from typing import Any

from recsys.config.changes import keys_of
from recsys.config.run import Settings

# Of the keys for execution these count, because they are what people compare speeds by.
_ENGINE = ("name", "embedding.", "strategy.", "trainer.xla")


def identity(settings: Settings) -> dict[str, Any]:
    """By dotted key: the mathematics, the limits and the engine, but not where and how often a run is recorded."""
    return {key: value for key, (_, value) in _telling(settings).items()}


def departures(settings: Settings) -> dict[str, Any]:
    """Those that are not at the schema's default. A key that a later version adds leaves them as they are."""
    return {key: value for key, (default, value) in _telling(settings).items() if value != default}


def _telling(settings: Settings) -> dict[str, tuple[Any, Any]]:
    return {
        key: (default, value)
        for key, (role, default, value) in keys_of(settings)
        if role != "execution" or (key.startswith(_ENGINE) and key != "strategy.timeout_seconds")
    }
