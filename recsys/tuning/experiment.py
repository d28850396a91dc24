"""experiment.yaml: a run's settings as an experiment, which holds only what differs from the defaults."""

from typing import Any

from recsys.composition import default_values
from recsys.config.as_yaml import as_yaml
from recsys.config.model import option_of
from recsys.config.run import Settings

_HEADER = """# @package _global_
# What `recsys auto` chose. To train it again: recsys +experiment=PATH/experiment.yaml run_dir=DIR
"""
_GROUPS = "data", "embedding", "optimizer", "embedding_optimizer", "schedule", "embedding_schedule", "strategy"


def experiment_of(settings: Settings) -> str:
    values, brief = settings.as_dict(), settings.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    options = {group: values[group]["kind"] for group in _GROUPS}
    options["model"] = option_of(settings.model.target)
    if values["embedding_schedule"] == values["schedule"]:
        del options["embedding_schedule"], values["embedding_schedule"]
    del values["run_dir"]
    usual = default_values([f"{group}={option}" if option else f"~{group}" for group, option in options.items()])
    defaults = "".join(f"  - override /{group}: {option or 'null'}\n" for group, option in options.items())
    return f"{_HEADER}defaults:\n{defaults}\n{as_yaml(_differences(values, usual, brief))}"


def _differences(values: dict[str, Any], usual: dict[str, Any], brief: dict[str, Any]) -> dict[str, Any]:
    """`brief` is `values` without the schema's defaults, for entries that only the user names."""
    found = {}
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(usual.get(key), dict):
            if own := _differences(value, usual[key], brief.get(key, {})):
                found[key] = own
        elif key not in usual:
            found |= {key: brief[key]} if key in brief else {}
        elif value != usual[key]:
            found[key] = value
    return found
