"""Values written as YAML that Hydra reads back unchanged."""

import re
from typing import Any

import yaml


class _Dumper(yaml.SafeDumper):
    """Hydra reads more as numbers than PyYAML does, such as 1e5, so those need quotes too."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+.0-9_]+[Ee][-+]?[0-9]+$"), list("-+.0123456789")
)


def escaped(value: Any) -> Any:
    """Escapes ${, which Hydra would take for an interpolation. A key is never interpolated."""
    if isinstance(value, dict):
        return {key: escaped(own) for key, own in value.items()}
    if isinstance(value, list):
        return [*map(escaped, value)]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def as_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(
        escaped(values), Dumper=_Dumper, default_flow_style=None, sort_keys=False, allow_unicode=True, width=116
    )
