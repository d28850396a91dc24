"""Which columns of a table are numbers, ids and bags: as declared, or else as inferred and then printed as config."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from recsys.config.as_yaml import as_yaml
from recsys.config.features import OF_NUMBERS
from recsys.config.sources import Table
from recsys.data.choosing.column_samples import ColumnSample, sample_columns
from recsys.data.choosing.inference import Role, doubt_about, role_of
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.side_files import INDEX_NAMES
from recsys.errors import RecsysError, did_you_mean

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
    joined: Mapping[str, Sequence[SourceFile]],
    outcomes: Sequence[str],
) -> Roles:
    """`files` are those of all splits. Only the values of the `training` ones are looked at, and of side tables.

    `joined` has the files of each column that a side table offers. Inference leaves `outcomes` out.
    """
    first, sides = training[0], {name.casefold(): own for name, own in joined.items()}

    def holders(name: str) -> Sequence[SourceFile]:
        return sides.get(name.casefold(), training)

    def place(name: str) -> tuple[int, int]:
        return id(holders(name)), holders(name)[0].position(name)

    for name in (name for name in settings.ignore if name.casefold() not in sides):
        next((file for file in files if file.has(name)), first).position(name)
    implied = _implied_ids(settings, labels)
    inputs = (*settings.dense, *(settings.categorical or ()), *settings.vectors, settings.weight, settings.offset)
    for name in (name for name in (*inputs, *implied) if settings.join and name and not holders(name)[0].has(name)):
        hint = did_you_mean(name, filter(None, (*first.names, *joined)))[:400]
        raise RecsysError(f"{first.path}, with what data.join adds to it, has no column named {name}{hint}")
    if leaks := [name for name in inputs if name and place(name) in map(place, labels)]:
        raise RecsysError(f"the column {leaks[0]} is the label, so it cannot have another role")
    withheld = [name for name in (settings.time, *outcomes) if name and name not in settings.features]
    named = [name for name in (*labels, *inputs, *withheld, *settings.ignore) if name]
    taken = {place(name) for name in named if name not in settings.ignore or holders(name)[0].has(name)}
    own = [name for i, name in enumerate(first.names) if (id(training), i) not in taken and name not in INDEX_NAMES]
    rest = own + [name for name in joined if place(name) not in taken]
    rest = [name for name in rest if name.casefold() not in settings.time_features]
    known = {name.casefold() for name in (*first.names, *joined, *named, *INDEX_NAMES)}
    later = {name: file for file in reversed(files) for name in file.names if name.casefold() not in known}
    if settings.categorical:
        ids = _with(settings.categorical, implied)
        used = {name.casefold() for name in (*ids, *_keys(settings))}
        if unread := [name for name in (*rest, *later) if name.casefold() not in used]:
            tell(f"Columns that are not declared, and so not read: {', '.join(unread)}")
        return Roles(settings.dense, ids, {})
    for name, file in later.items():
        tell(f"warning: {name} is left out, since {file.path} has such a column and {first.path} does not")
    partitions = [name for name in (*settings.features, *implied) if name.casefold() not in known and first.has(name)]
    rest = [*_with(rest, [name for name in partitions if name not in settings.time_features])]
    samples: dict[str, ColumnSample] = {}
    for source in {id(holders(name)): holders(name) for name in rest}.values():
        names = [name for name in rest if holders(name) is source]
        for file, name in itertools.product(source, names):
            file.position(name)
        samples |= sample_columns(source, {name: settings.missing_in(name) for name in names})
    for name, sample in samples.items():
        if not _own_keys(name, settings) and (doubt := doubt_about(sample)):
            remedy = "name the column in data.ignore, or declare its role"
            remedy += " (for a vector, in data.vectors)" * ("lists" in doubt)
            raise RecsysError(f"{holders(name)[0].path}: {name} has {doubt}; {remedy}")
    return _inferred({name: samples[name] for name in rest}, implied, settings, tell)


def _with(names: Sequence[str], more: Sequence[str]) -> tuple[str, ...]:
    """Adds the names that are not there yet in any case."""
    found = {name.casefold(): name for name in reversed(more)}
    there = {name.casefold() for name in names}
    return (*names, *(found[folded] for folded in dict.fromkeys(map(str.casefold, more)) if folded not in there))


def _keys(settings: Table) -> list[str]:
    """Returns the columns by which rows are grouped or matched."""
    keys = [*(one.key for one in settings.join.values()), *(one.by for one in settings.histories.values())]
    return [*itertools.chain(*keys), *filter(None, [settings.group])]


def _implied_ids(settings: Table, labels: Sequence[str]) -> tuple[str, ...]:
    """Returns the columns that other keys make categorical."""
    owners = {f"data.histories.{name}.of": one.of for name, one in settings.histories.items()}
    owners |= {f"data.features.{name}.shares": one.shares for name, one in settings.features.items() if one.shares}
    others = {"a label": labels, "dense": settings.dense, "a vector": settings.vectors, "ignored": settings.ignore}
    others["a history"] = tuple(settings.histories)
    for (key, owner), (what, names) in itertools.product(owners.items(), others.items()):
        if owner.casefold() in map(str.casefold, names):
            raise RecsysError(f"{key} must name a categorical feature, and {owner} is {what}")
    return (*owners.values(), *settings.time_features)


def _inferred(
    samples: dict[str, ColumnSample], implied: Sequence[str], settings: Table, tell: Callable[[str], None]
) -> Roles:
    roles = {name: _role(name, sample, settings, implied) for name, sample in samples.items()}
    spare = [name for name, role in roles.items() if role.is_whole]
    if (
        spare and not implied and not any(role.kind == "categorical" for role in roles.values())
    ):  # every model needs one
        roles[min(spare, key=lambda name: len(samples[name].counts))] = Role("categorical")
    kinds = {
        kind: tuple(name for name in roles if roles[name].kind == kind) for kind in ("dense", "categorical", *_LEFT_OUT)
    }
    separators = {name: role.separator for name, role in roles.items() if role.separator}
    chosen = Roles(settings.dense + kinds["dense"], _with(kinds["categorical"], implied), separators)
    rows = min((one.rows for one in samples.values()), default=0)
    rows = next(iter(samples.values())).rows if settings.join and samples else rows
    notes = [f"Inferred from {rows:,} rows. To fix or change it, copy it into your config."]
    notes += [f"Left out, being {why}: {', '.join(kinds[kind])}" for kind, why in _LEFT_OUT.items() if kinds[kind]]
    tell("".join(f"# {' '.join(note.split())}\n" for note in notes) + _as_config(chosen, settings))
    return chosen


def _own_keys(name: str, settings: Table) -> set[str]:
    own = settings.features.get(name)
    return set(own.model_dump(exclude_none=True, exclude={"missing_values"})) if own else set()


def _role(name: str, sample: ColumnSample, settings: Table, implied: Sequence[str]) -> Role:
    """Keys under `data.features` show what a column is meant to be."""
    keys, inferred = _own_keys(name, settings), role_of(name, sample)
    if keys & OF_NUMBERS:
        return Role("dense")
    if keys or name.casefold() in map(str.casefold, implied):
        return Role("categorical", None if "separator" in keys else inferred.separator)
    picked = any(name in (join.columns or ()) for join in settings.join.values()) and inferred.kind == "unique"
    if picked or (name in settings.features and inferred.kind in _LEFT_OUT):
        return Role("categorical")
    return Role("categorical") if name in _keys(settings) and inferred.kind == "dense" else inferred


def _as_config(roles: Roles, settings: Table) -> str:
    data: dict[str, Any] = {"dense": [*roles.dense], "categorical": [*roles.ids]}
    features = {name: own.model_dump(mode="json", exclude_none=True) for name, own in settings.features.items()}
    for name, separator in roles.separators.items():
        features.setdefault(name, {})["separator"] = separator
    return as_yaml({"data": data | ({"features": features} if features else {})})
