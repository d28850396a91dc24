"""Prints docs/keys.md."""

from collections.abc import Iterator
from typing import Any

import yaml

from recsys.config.commands import COMMAND_KEYS
from recsys.config.data import ExpectedData
from recsys.config.options import CONF, ENTRIES, OPTIONS, defaults
from recsys.config.reference import documented_keys
from recsys.config.run import Settings
from recsys.config.section import Section
from recsys.config.tasks import TaskSettings

INTRODUCTION = """# Keys

`scripts/document-keys` writes this page from the schema. A key's role says whether it changes the mathematics, is a
limit on the run's length, or only affects execution. `embedding_optimizer` and `embedding_schedule` have the keys of
`optimizer` and `schedule`."""


def rows(prefix: str, section: type[Section], values: dict[str, Any]) -> Iterator[tuple[str, str, str, str]]:
    """Each key with its default, its role and its meaning."""
    for key in documented_keys(section, values, prefix):
        yield f"`{key.name}`", "required" if key.default is None else f"`{key.default}`", key.role, key.meaning


def shipped(group: str, option: str) -> dict[str, Any]:
    """What the option's file in conf/ sets on top of the schema."""
    name = "sok" if group == "embedding" else option
    paths = [path for folder in (group, f"embedding_{group}") if (path := CONF / folder / f"{name}.yaml").exists()]
    return yaml.safe_load(paths[0].read_text()) if paths else {}


def print_table(title: str, options: dict[str, list[tuple[str, str, str, str]]]) -> None:
    """A row that several options share is printed once."""
    owners: dict[tuple[str, ...], list[str]] = {}
    for option, listed in options.items():
        for row in listed:
            owners.setdefault(row, []).append(option)
    several = len(options) > 1
    print(f"\n## {title}\n\n| Key |{' Options |' * several} Default | Role | Meaning |\n{'|---' * (4 + several)}|")
    keys = [row[0] for row in owners]
    for (key, *rest), names in sorted(owners.items(), key=lambda item: keys.index(item[0][0])):
        which = ["all" if len(names) == len(options) else ", ".join(names)] * several
        print("|", " | ".join([key, *which, *rest]), "|")


def main() -> None:
    print(INTRODUCTION)
    print_table("The run", {"": list(rows("", Settings, yaml.safe_load((CONF / "config.yaml").read_text())))})
    print_table("expected_data", {"": list(rows("expected_data.", ExpectedData, defaults(ExpectedData)))})
    print_table("tasks", {"": list(rows("tasks.NAME.", TaskSettings, defaults(TaskSettings)))})
    for group, options in OPTIONS.items():
        listed = {name: rows(f"{group}.", cls, defaults(cls) | shipped(group, name)) for name, cls in options.items()}
        print_table(group, {name: list(found) for name, found in listed.items()})
        for name in (name for name in ENTRIES if name.startswith(f"{group}.")):
            section = ENTRIES[name][0]
            print_table(name, {"": list(rows(f"{name}.NAME.", section, defaults(section)))})
            print(f"\n{section.__doc__}")
    commands = {name: list(rows("", section, defaults(section))) for name, section in COMMAND_KEYS.items()}
    using = {name: commands.pop(name) for name in ("evaluate", "predict", "explain", "export")}
    print_table("evaluate, predict, explain and export", using)
    for name, listed in commands.items():
        print_table(name, {"": listed})


if __name__ == "__main__":
    main()
