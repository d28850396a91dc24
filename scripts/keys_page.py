"""Prints docs/keys.md."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import yaml

from recsys.config.commands import COMMAND_KEYS
from recsys.config.data import ExpectedData
from recsys.config.options import CONF, ENTRIES, OPTIONS, defaults
from recsys.config.reference import Key, documented_keys
from recsys.config.run import Settings
from recsys.config.section import Section

INTRODUCTION = """# Keys

`scripts/document-keys` writes this page from the schema. Each key is shown as `key=default`, and one without a default
is required. A key's role decides whether a [resumed run](resume-a-run.md#what-may-change) may change it: a
*mathematics* key changes the result, a *limit* decides when the run stops, and an *execution* key changes only how it
is carried out. `embedding_optimizer` and `embedding_schedule` have the keys of `optimizer` and `schedule`."""
USING_A_RUN = "evaluate", "predict", "explain", "export"


def keys_of(section: type[Section], prefix: str = "", values: dict[str, Any] | None = None) -> list[Key]:
    found = documented_keys(section, defaults(section) | (values or {}), prefix)
    return [key for key in found if key.name != "model._target_"]  # it differs in every option, and says no more


def shipped(group: str, option: str) -> dict[str, Any]:
    """Returns what the option's file in conf/ sets on top of the schema."""
    name = "sok" if group == "embedding" else option
    paths = [path for folder in (group, f"embedding_{group}") if (path := CONF / folder / f"{name}.yaml").exists()]
    return yaml.safe_load(paths[0].read_text()) if paths else {}


def listed(names: Collection[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def line(by_option: Mapping[str, Key], usual_role: str) -> str:
    """Returns one key's line, with the default of most options first."""
    owners: dict[str, list[str]] = {}
    for option, key in by_option.items():
        owners.setdefault((key.default or "").replace(", ", ","), []).append(option)
    usual, *others = sorted(owners, key=lambda default: -len(owners[default]))
    notes = [f"{f'`{default}`' if default else 'required'} for {listed(owners[default])}" for default in others]
    notes += [f"*{key.role}*"] * (key.role != usual_role)
    head = f"`{key.name}={usual}`" if usual else f"`{key.name}`"
    return f"- {head} ({'; '.join(notes)}): {key.meaning}" if notes else f"- {head}: {key.meaning}"


def section(title: str, options: Mapping[str, list[Key]], note: str = "") -> Iterator[str]:
    """Yields a section's paragraphs. Keys are grouped by the options that have them, and each stands once."""
    shared: dict[tuple[str, ...], dict[str, Key]] = {}
    for option, keys in options.items():
        for key in keys:
            shared.setdefault((key.name, key.role, key.meaning), {})[option] = key
    role = Counter(role for _, role, _ in shared).most_common(1)[0][0]
    groups: dict[tuple[str, ...], list[str]] = {}
    for by_option in shared.values():
        groups.setdefault(tuple(by_option), []).append(line(by_option, role))
    yield f"## {title}"
    yield f"{note} Usual role: *{role}*.".lstrip()
    for owners in sorted(groups, key=len, reverse=True):
        if lacking := [option for option in options if option not in owners]:
            yield f"Except with {listed(lacking)}:" if len(lacking) < len(owners) / 2 else f"With {listed(owners)}:"
        yield "\n".join(groups[owners])


def entries(name: str) -> Iterator[str]:
    """Yields the section of a key whose entries the user names."""
    cls = ENTRIES[name][0]
    keys, note = keys_of(cls, f"{name}.NAME."), cls.__doc__ or ""
    if name == "data.features":
        repeated = [own for own in cls.model_fields if own in OPTIONS["data"]["table"].model_fields]
        keys = [key for key in keys if key.name.rpartition(".")[2] not in repeated]
        note = f"A column can also have its own {listed(repeated)}, in place of those in `data`."
    return section(name, {"": keys}, note)


def paragraphs() -> Iterator[str]:
    yield INTRODUCTION
    yield from section("The run", {"": keys_of(Settings, "", yaml.safe_load((CONF / "config.yaml").read_text()))})
    yield from entries("tasks")
    for group, options in OPTIONS.items():
        keys = {name: keys_of(cls, f"{group}.", shipped(group, name)) for name, cls in options.items()}
        yield from section(group, keys)
        for name in (name for name in ENTRIES if name.startswith(f"{group}.")):
            yield from entries(name)
    yield from section("expected_data", {"": keys_of(ExpectedData, "expected_data.")})
    commands = {name: keys_of(cls) for name, cls in COMMAND_KEYS.items()}
    yield from section("evaluate, predict, explain and export", {name: commands.pop(name) for name in USING_A_RUN})
    for name, own in commands.items():
        yield from section(name, {"": own})


def page() -> str:
    return "\n\n".join(paragraphs()) + "\n"


if __name__ == "__main__":
    print(page(), end="")
