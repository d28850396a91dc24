"""The files of side tables, and the columns that they offer."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from recsys.config.sources import Table
from recsys.data.reading.derived import with_derived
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


def offered_columns(log: SourceFile, sides: Sides, settings: Table, named: set[str] | None) -> dict[str, str]:
    """Returns the join that offers each column. Names that clash are refused, of those `named` or else of all."""
    holders = {name.casefold(): str(log.path) for name in (*log.names, settings.time or "")}
    ignored, offered = {name.casefold() for name in settings.ignore}, {}
    for name, files in sides.items():
        join = settings.join[name]
        keys = {column.casefold() for column in join.right_key or join.key}
        for column in join.columns or (one for one in files[0].names if one not in INDEX_NAMES):
            if (folded := column.casefold()) in keys:
                continue
            files[0].position(column)
            if folded not in holders:
                holders[folded], offered[column] = str(files[0].path), name
            elif folded not in ignored and (named is None or folded in named):
                raise RecsysError(
                    f"data.join.{name}: {files[0].path} has a column {column}, and so has {holders[folded]}; rename "
                    f"one, or list those to take in data.join.{name}.columns"
                )
    return offered
