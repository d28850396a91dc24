"""Which class of settings stands behind each option of each group."""

from collections.abc import Iterable
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from recsys.config.embedding import EmbeddingSettings
from recsys.config.events import HistorySettings, JoinSettings
from recsys.config.features import FeatureSettings
from recsys.config.model import MODELS, Member
from recsys.config.optimizer import OptimizerSettings
from recsys.config.run import TrackingSettings
from recsys.config.schedule import ScheduleSettings
from recsys.config.section import CONF as CONF
from recsys.config.section import Section
from recsys.config.sources import DataSettings
from recsys.config.strategy import StrategySettings
from recsys.config.sweep import SweepSettings
from recsys.config.tasks import TaskSettings
from recsys.config.trainer import AnyTrainer
from recsys.errors import did_you_mean


def _by_kind(union: Any) -> dict[str, type[Section]]:
    return {cls.model_fields["kind"].default: cls for cls in get_args(union)}


OPTIONS: dict[str, dict[str, type[Section]]] = {
    "data": _by_kind(DataSettings),
    "model": {**MODELS},
    "embedding": {"embedding": EmbeddingSettings},
    "optimizer": _by_kind(OptimizerSettings),
    "schedule": _by_kind(ScheduleSettings),
    "strategy": _by_kind(StrategySettings),
    "trainer": _by_kind(AnyTrainer),
    "tracking": {"tracking": TrackingSettings},
    "hydra.sweeper": _by_kind(SweepSettings),
}

# Groups whose entries the user names, with the key that each entry starts from.
ENTRIES: dict[str, tuple[type[Section], str]] = {
    "data.features": (FeatureSettings, "KEY"),
    "data.join": (JoinSettings, "path"),
    "data.histories": (HistorySettings, "of"),
    "model.ensemble_with": (Member, "model"),
    "tasks": (TaskSettings, "label"),
}


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Returns the message for a key that its section lacks, given those that the section has."""
    group, _, name = key.rpartition(".")
    if group == "strategy.table_sharding":
        return f"{key} is a new entry, so write +{key}=..."
    for entries, (section, first) in ENTRIES.items():
        if group == entries or (group.startswith(f"{entries}.") and name in section.model_fields):
            return f"{key} is a new entry, so write +{key}{f'.{first}' * (group == entries)}=..."
    options = OPTIONS.get(group.removeprefix("embedding_"), {})
    owners = [f"{group.replace('.', '/')}={option}" for option, cls in options.items() if name in cls.model_fields]
    if owners:
        return f"unknown key {key}; it comes with {' or '.join(owners)}. If an experiment sets it, add '~{key}'"
    return f"unknown key {key}" + did_you_mean(name, known, prefix=key.removesuffix(name))


def defaults(section: type[Section]) -> dict[str, Any]:
    """Returns every key of a section with its default, or OmegaConf's mark of a missing value."""
    return {
        field.alias or name: "???" if field.is_required() else to_jsonable_python(field.default)
        for name, field in section.model_fields.items()
    }
