"""How two sets of settings differ, by the roles of their keys."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from recsys.config.run import Settings
from recsys.config.section import Section


class Change(NamedTuple):
    key: str
    role: str
    before: Any
    after: Any


def changes(before: Settings, after: Settings) -> list[Change]:
    """A key that one side lacks counts as having its default there."""
    old, new = dict(keys_of(before)), dict(keys_of(after))
    found = []
    for key, (role, default, _) in (old | new).items():
        values = [side[key][2] if key in side else default for side in (old, new)]
        if values[0] != values[1]:
            found.append(Change(key, role, *values))
    return found


def keys_of(section: Section, prefix: str = "") -> Iterator[tuple[str, tuple[str, Any, Any]]]:
    """Each key's role, default and value."""
    fields, plain = type(section).model_fields, section.model_dump(mode="json")
    for name, value in section:
        field = fields.get(name)  # the arguments of a user's model have none
        key = prefix + ((field and field.alias) or name)
        if isinstance(value, Section):
            yield from keys_of(value, f"{key}.")
            continue
        marks = field.json_schema_extra if field else None
        unmarked = "execution" if key in ("strategy.kind", "expected_data") else "mathematics"
        default = None if field is None or field.is_required() or name == "kind" else field.default
        default = to_jsonable_python(default)
        yield key, (str(marks["role"]) if isinstance(marks, dict) else unmarked, default, plain[name])
