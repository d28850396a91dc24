"""Plain values to checked settings, with the first fault told in one line."""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from recsys.config.data import ExpectedData
from recsys.config.options import ENTRIES, OPTIONS, unknown_key
from recsys.config.run import Settings
from recsys.config.section import Section
from recsys.errors import RecsysError

Root = TypeVar("Root", bound=Section)


def parse_settings(values: dict[str, Any]) -> Settings:
    return parse_section(Settings, values)


def parse_section(root: type[Root], values: dict[str, Any]) -> Root:
    try:
        return root.model_validate(values)
    except ValidationError as error:
        # A misspelt key may be why another one is missing.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise RecsysError(_describe(first, root)) from None


def _describe(details: ErrorDetails, root: type[Section]) -> str:
    if details["type"] == "value_error":
        return str(details["ctx"]["error"])
    path, section = _follow(details["loc"], root)
    key = ".".join(path)
    if details["type"] == "extra_forbidden":
        known = (field.alias or name for name, field in section.model_fields.items())
        return unknown_key(key, known)
    if details["type"] == "missing":
        return f"{key} is not set"
    if details["type"] == "union_tag_not_found":
        return f"{key}.kind is not set; start your config from a shipped one with a `defaults` list"
    if details["type"] == "union_tag_invalid":
        return f"{key}.kind must be one of {details['ctx']['expected_tags']}, got {details['ctx']['tag']!r}"
    rule = details["msg"].replace("Input should", "must").replace("a valid ", "a ").replace("a integer", "an integer")
    return f"{key} {rule}, got {details['input']!r}" if rule.startswith("must") else f"{key}: {rule}"


def _follow(location: tuple[int | str, ...], section: type[Section]) -> tuple[list[str], type[Section]]:
    """Returns the key at a location, without Pydantic's tags for unions, and the section that holds it."""
    parts = [part for part in location if isinstance(part, str)]
    path: list[str] = []
    while len(parts) > 1:
        path.append(parts.pop(0))
        if entries := ENTRIES.get(".".join(path)):
            return path + parts[:2], entries[0]
        inner = section.model_fields[path[-1]].annotation
        inner = ExpectedData if path[-1] == "expected_data" else inner
        if isinstance(inner, type) and issubclass(inner, Section):
            section = inner
        elif len(path) == 1 and path[0].removeprefix("embedding_") in OPTIONS:
            section = OPTIONS[path[-1].removeprefix("embedding_")].get(parts.pop(0), Section)
        else:
            break
    return path + parts, section
