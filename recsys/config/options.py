"""Which class of settings stands behind each option of each group."""

from typing import Any, get_args

from pydantic_core import to_jsonable_python

from recsys.config.data import DataSettings
from recsys.config.embedding import EmbeddingSettings
from recsys.config.model import MODELS
from recsys.config.optimizer import OptimizerSettings
from recsys.config.run import Single, TrackingSettings, TrainerSettings
from recsys.config.schedule import ScheduleSettings
from recsys.config.section import Section


def _by_kind(union: Any) -> dict[str, type[Section]]:
    return {cls.model_fields["kind"].default: cls for cls in get_args(union)}


OPTIONS: dict[str, dict[str, type[Section]]] = {
    "data": _by_kind(DataSettings),
    "model": {**MODELS},
    "embedding": {"embedding": EmbeddingSettings},
    "optimizer": _by_kind(OptimizerSettings),
    "schedule": _by_kind(ScheduleSettings),
    "strategy": {"single": Single},
    "trainer": {"minibatch": TrainerSettings},
    "tracking": {"tracking": TrackingSettings},
}


def defaults(section: type[Section]) -> dict[str, Any]:
    """Every key of a section with its default, or OmegaConf's mark of a missing value."""
    return {
        field.alias or name: "???" if field.is_required() else to_jsonable_python(field.default)
        for name, field in section.model_fields.items()
    }
