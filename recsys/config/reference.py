"""What the schema says of each key, for `--help` and the manual."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args, get_origin

from recsys.config.section import Section


class Key(NamedTuple):
    name: str
    default: str | None  # as it is typed; None if the key is required
    role: str
    meaning: str
    choices: tuple[str, ...]


def documented_keys(section: type[Section], values: dict[str, Any], prefix: str = "") -> Iterator[Key]:
    """Yields the keys that have a description, with their defaults from `values`."""
    for name, field in section.model_fields.items():
        key = field.alias or name
        if isinstance(field.default, Section):
            yield from documented_keys(type(field.default), values[key], f"{prefix}{key}.")
        elif field.description and isinstance(field.json_schema_extra, dict):
            default = None if values[key] == "???" else json.dumps(values[key]).strip('"')
            choices = tuple(str(choice).lower() for choice in _choices(field.annotation))
            which = "Such as" if str in get_args(field.annotation) else "One of"
            meaning = field.description + (f" {which} `{'`, `'.join(choices)}`." if len(choices) > 1 else "")
            yield Key(prefix + key, default, str(field.json_schema_extra["role"]), meaning, choices)


def _choices(annotation: Any) -> tuple[Any, ...]:
    return next((get_args(kind) for kind in (annotation, *get_args(annotation)) if get_origin(kind) is Literal), ())
