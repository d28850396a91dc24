"""Which settings make a run what it is, by the roles of their keys. Resuming, sweeps and reports compare by them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from recsys.config.run import Settings
from recsys.config.section import Section, flatten

# Of the keys for execution these count, because they are what people compare speeds by.
_ENGINE = ("name", "embedding.", "strategy.", "trainer.xla", "trainer.tf32", "trainer.fused_ops")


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


def identity(settings: Settings) -> dict[str, Any]:
    """Returns the keys that affect the result or the speed, but not where and how often a run is recorded."""
    return {key: value for key, (_, value) in _telling(settings).items()}


def departures(settings: Settings) -> dict[str, Any]:
    """Returns the keys of `identity` that are not at their default, so that adding a key changes nothing."""
    return {key: value for key, (default, value) in _telling(settings).items() if value != default}


def sizes_in(settings: Settings) -> dict[str, list[int]]:
    """Returns the whole numbers that each of the model's keys holds, for a message about a lack of memory."""
    found = flatten(settings.as_dict()["model"], "model.")
    listed = {key: value if isinstance(value, list) else [value] for key, value in found}
    return {key: sizes for key, own in listed.items() if (sizes := [one for one in own if type(one) is int])}


def _telling(settings: Settings) -> dict[str, tuple[Any, Any]]:
    return {
        key: (default, value)
        for key, (role, default, value) in keys_of(settings)
        if role != "execution" or (key.startswith(_ENGINE) and key != "strategy.timeout_seconds")
    }


def keys_of(section: Section, prefix: str = "") -> Iterator[tuple[str, tuple[str, Any, Any]]]:
    """Yields each key's role, default and value."""
    fields, plain = type(section).model_fields, section.model_dump(mode="json")
    for name, value in section:
        field = fields.get(name)  # the arguments of a user's model have none
        key = prefix + ((field and field.alias) or name)
        if isinstance(value, Section):
            yield from keys_of(value, f"{key}.")
            continue
        if key in ("tasks", "data.join", "data.histories"):  # their order counts too
            yield key, ("mathematics", [], list(value))
            for entry, own in value.items():
                yield from keys_of(own, f"{key}.{entry}.")
            continue
        marks = field.json_schema_extra if field else None
        unmarked = "execution" if key in ("strategy.kind", "expected_data") else "mathematics"
        default = None if field is None or field.is_required() or name == "kind" else field.default
        default = to_jsonable_python(default)
        yield key, (str(marks["role"]) if isinstance(marks, dict) else unmarked, default, plain[name])
