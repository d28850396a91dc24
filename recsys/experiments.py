"""A look into the experiment that a command names, before Hydra composes it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from recsys.config.data import Synthetic
from recsys.config.section import CONF, flatten
from recsys.config.sources import Table
from recsys.errors import RecsysError

Experiment = dict[Any, Any]  # what its file holds


def path_in(argument: str) -> Path | None:
    """Returns the file of an experiment that is given by its path, as in +experiment=runs/a/experiment.yaml."""
    if not (found := re.fullmatch(r"\+experiment=(['\"]?)(.*\.ya?ml)\1", argument)):
        return None
    path = Path(found[2]).expanduser()
    if "," in found[2] and not path.is_file():
        raise RecsysError("+experiment takes one file; to sweep several, give their names and --config-dir")
    return path if path.is_file() or "/" in found[2] else None


def named_in(arguments: Sequence[str], folders: Sequence[Path]) -> Experiment:
    """Returns the keys of its own file, or none. Hydra tells of a file that is missing or is no YAML."""
    for argument in (one for one in arguments if one.startswith("+experiment=")):
        name = argument.partition("=")[2].removesuffix(".yaml")
        for path in filter(None, (path_in(argument), *(one / f"experiment/{name}.yaml" for one in (CONF, *folders)))):
            try:
                experiment = yaml.safe_load(path.read_bytes())
            except (OSError, ValueError, yaml.YAMLError):
                continue
            return _checked(experiment or {}, path)
    return {}


def _checked(experiment: Any, path: Path) -> Experiment:
    if not isinstance(experiment, dict):
        raise RecsysError(f"+experiment: {path} must hold keys, such as `data:`")
    if not isinstance(experiment.get("defaults", []), list):
        raise RecsysError(f"{path}: `defaults` must be a list, such as [override /model: dcnv2]")
    for group, option in (*experiment.items(), *_entries(experiment).items()):
        if not (str(group).isidentifier() and isinstance(option, str) and option.isidentifier()):
            continue
        if (CONF / group).is_dir() and not (path.parent / group).is_dir():
            raise RecsysError(f"{path}: to choose {option}, write `defaults: [override /{group}: {option}]`")
    return experiment


def _entries(experiment: Experiment) -> dict[str, Any]:
    """Returns its `defaults` as a mapping, with None for a config that it includes."""
    listed = (entry if isinstance(entry, dict) else {entry: None} for entry in experiment.get("defaults", []))
    return {str(name): option for entry in listed for name, option in entry.items()}


def implies_table(experiment: Experiment) -> bool:
    """Whether it has keys for a table, while neither it nor a config that it includes may choose the reader."""
    if not isinstance(data := experiment.get("data"), dict):
        return False
    has_keys = data.keys() & Table.model_fields.keys() - Synthetic.model_fields.keys()
    return bool(has_keys) and all(re.fullmatch(r"_self_|override /(?!data$).*", name) for name in _entries(experiment))


def as_overrides(experiment: Experiment) -> list[str]:
    """Returns the options that it chooses, and the keys that it sets without their values."""
    options = (f"{name.removeprefix('override /')}={option}" for name, option in _entries(experiment).items())
    return [*options, *(f"{key}=" for key, _ in flatten(experiment))]
