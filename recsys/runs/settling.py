"""The settings that a run really has, where those are not its command's.

A warm start keeps the other run's encoding, and a run keeps the settings of an experiment that was corrected since.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from recsys.config.options import defaults
from recsys.config.run import Settings
from recsys.config.section import CONF
from recsys.config.sources import TextSource
from recsys.data.columns import Columns
from recsys.data.encoding import Encoding
from recsys.errors import RecsysError
from recsys.runs.continuing.parent import Parent
from recsys.runs.corrections import before_correction
from recsys.runs.folder import RunFolder
from recsys.runs.origin import located_settings
from recsys.runs.resuming import inherited_encoding

_OF_ENCODING = (
    *("encoding", "hash_buckets", "table_sizes", "min_count", "max_vocabulary_size", "missing_values"),
    *("dense_transform", "standardize", "buckets", "pieces", "features", "preprocessed"),
    *("vectors", "time", "time_format", "time_zone", "time_features", "histories", "join"),
)
# These are compared otherwise, or only say how files are written.
_MAY_DIFFER = "features", "time", "time_format", "join"


def settled(settings: Settings, say: Callable[[str], None]) -> Settings:
    """Returns the settings that the run really has, and says where they differ from these."""
    own = RunFolder(settings.run_dir)
    stored = own.read_settings() if own.has_run and (own.has_begun or own.stored_encoding()) else None
    settings = before_correction(settings, own, say)
    if parent := Parent.of(settings):
        parent.check(settings, say)
    if settings.init_from and not stored:
        _check_tasks(settings, RunFolder.with_step(settings.init_from)[0], say)
    if settings.init_from is None or not isinstance(given := settings.data, TextSource):
        return settings
    if (source := inherited_encoding(settings)) is None:  # a dump has no encoding
        return settings
    other, columns = located_settings(RunFolder(str(source))).data, Encoding.read(source).columns
    if other.kind != given.kind or columns is None:
        return settings  # which preparing refuses
    assert isinstance(other, TextSource)
    if not stored and (refused := next(_departures(given, other, columns), None)):
        raise RecsysError(
            f"init_from keeps the encoding of {source}, so it cannot take {refused}; leave that out, or train afresh"
        )
    kept = {
        key: value
        for key, value in _of_encoding(other).items()
        if key not in given_encoding(given) and value != _of_encoding(given)[key]
    }
    if given.features and not stored:  # they agree with the other's, which may be more
        kept["features"] = _of_encoding(given)["features"] | _of_encoding(other)["features"]
    elif stored and given.features != other.features and not next(_departures(given, other, columns), None):
        kept["features"] = _of_encoding(other)["features"]
    if kept:
        say(f"With the encoding of {source}, the run keeps its {', '.join(f'data.{key}' for key in kept)}")
    return settings.replace(data=kept) if kept else settings


def _check_tasks(settings: Settings, source: RunFolder, say: Callable[[str], None]) -> None:
    """Refuses tasks in another order than the source's, since a task's weights are found by its position."""
    before, now = source.read_settings().tasks if source.has_run else {}, settings.tasks
    for name in (name for name in now if name in before):
        if list(before).index(name) != list(now).index(name):
            raise RecsysError(f"init_from: {source.path} has the tasks {', '.join(before)}; list them in that order")
        if before[name].given != now[name].given:
            say(f"warning: tasks.{name}.given is not that of {source.path}, whose weights for it mean something else")


def _of_encoding(settings: TextSource) -> dict[str, Any]:
    return settings.model_dump(mode="json", include=set(_OF_ENCODING))


@functools.cache
def _defaults(source: type[TextSource]) -> dict[str, Any]:
    own = defaults(source)
    return own | dict(yaml.safe_load((CONF / "data" / f"{own['kind']}.yaml").read_text()))


def given_encoding(settings: TextSource) -> dict[str, Any]:
    """Returns the keys of the encoding that are not at their defaults."""
    return {key: value for key, value in _of_encoding(settings).items() if value != _defaults(type(settings))[key]}


def _departures(given: TextSource, other: TextSource, columns: Columns) -> Iterator[str]:
    """Yields each given setting that the other run's encoding does not follow, with what it has instead."""
    separators = {one.name: one.separator for one in columns.categories}
    used = _of_encoding(other) | other.feature("").model_dump(include={"encoding", "dense_transform"})
    for key, value in given_encoding(given).items():
        if key not in _MAY_DIFFER and value != used[key] and (key != "time_zone" or used["time_features"]):
            yield f"data.{key}={value} (it has {used[key]})"
    joins = getattr(given, "join", None)
    if joins and [(name, one.key) for name, one in joins.items()] != [(one.name, one.key) for one in columns.joins]:
        theirs = "; ".join(f"{one.name} by {', '.join(one.key)}" for one in columns.joins)
        yield f"other side tables or keys in data.join (it has {theirs or 'none'})"
    for name, own in given.features.items():
        if name not in (*separators, *columns.numbers, *(one.name for one in columns.vectors)):
            yield f"data.features.{name} (it has no such feature)"
        has = other.feature(name).model_dump() | ({"separator": separators[name]} if name in separators else {})
        for key, value in own.model_dump(exclude_none=True).items():
            if value != has.get(key):
                yield f"data.features.{name}.{key}={value} (it has {has.get(key)})"
    roles = dict.fromkeys(map(str.casefold, columns.numbers), "dense")
    roles |= dict.fromkeys(map(str.casefold, separators), "categorical")
    for key in ("dense", "categorical", "ignore"):
        for name in getattr(given, key, None) or ():
            if (role := roles.get(name.casefold(), "ignore")) != key:
                yield f"{name} in data.{key} (there it is {'not read' if role == 'ignore' else role})"
    if declared := getattr(given, "categorical", None):
        named = {name.casefold() for name in (*declared, *getattr(given, "dense", ()))}
        implied = {*(columns.time.features if columns.time else ()), *(one.shares for one in columns.categories)}
        implied |= {one.name for one in columns.histories}
        for name in (*separators, *columns.numbers):
            if name.casefold() not in named and name not in implied:
                yield f"data.categorical and data.dense without {name} (it reads that column)"
