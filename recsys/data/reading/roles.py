"""Which columns of a table are numbers, ids and bags: as declared, or else as inferred and then printed as config."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import yaml

from recsys.config.features import OF_NUMBERS
from recsys.config.sources import Table
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.inference import Role, doubt_about, role_of
from recsys.data.reading.sampling import ColumnSample, sample_columns
from recsys.errors import RecsysError

_INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")  # of the row numbers that pandas and R write
_LEFT_OUT = {"unique": "different in every row", "empty": "empty"}


class Roles(NamedTuple):
    dense: tuple[str, ...]
    ids: tuple[str, ...]
    separators: dict[str, str]  # the inferred ones


def choose_roles(
    files: Sequence[SourceFile],
    training: Sequence[SourceFile],
    settings: Table,
    labels: Sequence[str],
    tell: Callable[[str], None],
) -> Roles:
    """`files` are those of all splits. Only the values of the `training` ones are looked at."""
    first = training[0]
    taken = (*labels, settings.weight, settings.offset, *settings.dense, *settings.ignore)
    named = [name for name in (*taken, *(settings.categorical or ())) if name]
    for name in settings.ignore:
        next((file for file in files if file.has(name)), first).position(name)
    declared = {first.position(name) for name in named if name not in settings.ignore or first.has(name)}
    inputs = (*settings.dense, *(settings.categorical or ()), settings.weight, settings.offset)
    if leaks := [name for name in inputs if name and first.position(name) in map(first.position, labels)]:
        raise RecsysError(f"the column {leaks[0]} is the label, so it cannot have another role")
    rest = [name for i, name in enumerate(first.names) if i not in declared and name not in _INDEX_NAMES]
    known = {name.casefold() for name in (*first.names, *named, *_INDEX_NAMES)}
    later = {name: file for file in reversed(files) for name in file.names if name.casefold() not in known}
    if settings.categorical:
        if unread := [name for name in (*rest, *later) if name != settings.group]:
            tell(f"Columns that are not declared, and so not read: {', '.join(unread)}")
        return Roles(settings.dense, settings.categorical, {})
    for name, file in later.items():
        tell(f"warning: {name} is left out, since {file.path} has such a column and {first.path} does not")
    for file in training:
        for name in rest:
            file.position(name)
    return _inferred(
        sample_columns(training, {name: settings.missing_in(name) for name in rest}), first, settings, tell
    )


def _inferred(
    samples: dict[str, ColumnSample], first: SourceFile, settings: Table, tell: Callable[[str], None]
) -> Roles:
    for name, sample in samples.items():
        if not _own_keys(name, settings) and (doubt := doubt_about(sample)):
            raise RecsysError(f"{first.path}: {name} has {doubt}; name the column in data.ignore, or declare its role")
    roles = {name: _role(name, sample, settings) for name, sample in samples.items()}
    spare = [name for name, role in roles.items() if role.is_whole]
    if spare and not any(role.kind == "categorical" for role in roles.values()):  # every model needs one
        roles[min(spare, key=lambda name: len(samples[name].counts))] = Role("categorical")
    kinds = {
        kind: tuple(name for name in roles if roles[name].kind == kind) for kind in ("dense", "categorical", *_LEFT_OUT)
    }
    separators = {name: role.separator for name, role in roles.items() if role.separator}
    chosen = Roles(settings.dense + kinds["dense"], kinds["categorical"], separators)
    rows = min((sample.rows for sample in samples.values()), default=0)
    notes = [f"Inferred from {rows:,} rows. To fix or change it, copy it into your config."]
    notes += [f"Left out, being {why}: {', '.join(kinds[kind])}" for kind, why in _LEFT_OUT.items() if kinds[kind]]
    tell("".join(f"# {' '.join(note.split())}\n" for note in notes) + _as_config(chosen, settings))
    return chosen


def _own_keys(name: str, settings: Table) -> set[str]:
    own = settings.features.get(name)
    return set(own.model_dump(exclude_none=True, exclude={"missing_values"})) if own else set()


def _role(name: str, sample: ColumnSample, settings: Table) -> Role:
    """Keys under `data.features` show what a column is meant to be."""
    keys, inferred = _own_keys(name, settings), role_of(name, sample)
    if keys & OF_NUMBERS:
        return Role("dense")
    if keys:
        return Role("categorical", None if "separator" in keys else inferred.separator)
    if name in settings.features and inferred.kind in _LEFT_OUT:
        return Role("categorical")
    return Role("categorical") if name == settings.group and inferred.kind == "dense" else inferred


class _Dumper(yaml.SafeDumper):
    """Hydra reads more as numbers than PyYAML does, such as 1e5, so those need quotes too."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+.0-9_]+[Ee][-+]?[0-9]+$"), list("-+.0123456789")
)


def _as_config(roles: Roles, settings: Table) -> str:
    data: dict[str, Any] = {"dense": [*map(_literal, roles.dense)], "categorical": [*map(_literal, roles.ids)]}
    features = {name: own.model_dump(mode="json", exclude_none=True) for name, own in settings.features.items()}
    for name, separator in roles.separators.items():
        features.setdefault(name, {})["separator"] = separator
    if features:  # a key is never interpolated
        data["features"] = features
    return yaml.dump(
        {"data": data}, Dumper=_Dumper, default_flow_style=None, sort_keys=False, allow_unicode=True, width=116
    )


def _literal(name: str) -> str:
    """Escapes ${, which Hydra would take for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", name)
