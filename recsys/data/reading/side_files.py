"""The files of side tables, and the columns that they offer."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from recsys.config.sources import Table
from recsys.data.reading.derived import partitions_of, with_derived
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.table import open_table
from recsys.errors import RecsysError

INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")  # of the row numbers that pandas and R write
Sides = Mapping[str, Sequence[SourceFile]]  # by the name of the join


def open_side(name: str, paths: Sequence[Path], settings: Table, warn: Callable[[str], None]) -> list[SourceFile]:
    join, key = settings.join[name], f"data.join.{name}"
    dialect = join.model_dump(include={"delimiter", "decimal_comma"}) | {"columns": join.header, "label": None}
    own = settings.model_copy(update=dialect | {"quotes": settings.quotes if join.quotes is None else join.quotes})
    right_key = join.right_key or join.key
    try:
        files = [with_derived(open_table(path, own, right_key[0], warn)) for path in paths]
        for file in files:
            for column in right_key:
                file.position(column)
    except RecsysError as error:
        text = str(error).replace("data.columns", f"{key}.header").replace("data.delimiter", f"{key}.delimiter")
        hint = f". If the key has another name there, set {key}.right_key" * ("no column named" in text)
        raise RecsysError(f"{key}: {text}{hint}") from None
    if not (full := [file for file in files if not file.is_empty]):
        raise RecsysError(f"{key}: {paths[0]} holds no rows")
    return full


def offered_columns(log: SourceFile, sides: Sides, settings: Table, named: set[str]) -> dict[str, str]:
    """Returns the join that offers each column. A taken name is refused, if it is `named` or may be inferred."""
    holders = {name.casefold(): str(log.path) for name in (*log.names, *partitions_of(log.path), settings.time or "")}
    holders |= dict.fromkeys(settings.time_features, "data.time_features")
    holders |= dict.fromkeys(map(str.casefold, settings.histories), "data.histories")
    ignored, offered = {name.casefold() for name in settings.ignore}, {}
    for name, files in sides.items():
        join, first = settings.join[name], files[0]
        keys = {column.casefold() for column in join.right_key or join.key}
        own = [column for column in first.names if column not in INDEX_NAMES]
        own += [
            one for one in partitions_of(first.path) if one.casefold() in named - {*holders, *map(str.casefold, own)}
        ]
        for column in (column for column in join.columns or own if column.casefold() not in keys):
            first.position(column)
            if (folded := column.casefold()) not in holders:
                holders[folded], offered[column] = str(first.path), name
            elif folded not in ignored and (settings.categorical is None or folded in named):
                raise RecsysError(
                    f"data.join.{name}: {first.path} has a column {column}, and so has {holders[folded]}; rename "
                    f"one, or list those to take in data.join.{name}.columns"
                )
    return offered
