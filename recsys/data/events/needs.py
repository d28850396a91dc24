"""Where the features of new rows come from: their own columns, side tables, or earlier events."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recsys import checksums
from recsys.data.columns import Columns, History
from recsys.data.parquet_files import scan_parquet
from recsys.data.reading.derived import Derived
from recsys.data.reading.fields import SourceFile
from recsys.errors import RecsysError, counted


class Needs(NamedTuple):
    names: set[str]  # the columns to read from the rows themselves
    taken: dict[str, set[str]]  # those to take from each side table
    histories: list[History]  # that the rows lack


def needs_of(files: Sequence[SourceFile], whole: Columns) -> Needs:
    """Returns where each feature of these files' rows comes from. A column of their own comes first."""
    histories = [one for one in whole.histories if not all_have(files, one.name)]
    wanted = {*dataclasses.replace(whole.as_given(), keys=(), marks=()).names} - {one.name for one in histories}
    wanted |= {key for one in histories for key in one.by}
    derives = any(isinstance(file, Derived) and file.features for file in files)
    if whole.time and all_have(files, whole.time.column) and (histories or derives):
        wanted.add(whole.time.column)
    return Needs(*traced(files, whole, wanted), histories)


def traced(files: Sequence[SourceFile], whole: Columns, wanted: set[str]) -> tuple[set[str], dict[str, set[str]]]:
    """Returns the columns to read from the files, and those to take from each side table."""
    names, taken, clock = set(wanted), {}, whole.time
    for join in reversed(whole.joins):
        if absent := {name for name in names & {*join.columns} if not all_have(files, name)}:
            names, taken[join.name] = names - absent | {*join.key}, absent
    for file in files:
        for name in sorted(names):
            if clock and name in clock.features and not file.has(name):
                raise RecsysError(f"{file.path} has no column named {name}, nor {clock.column} to take it from")
            file.position(name)
    return names, taken


def all_have(files: Sequence[SourceFile], name: str) -> bool:
    if len({file.has(name) for file in files}) > 1:
        has, lacks = (next(file.path for file in files if file.has(name) == wanted) for wanted in (True, False))
        raise RecsysError(f"{has} has the column {name}, and {lacks} does not; give it in all of the files or in none")
    return files[0].has(name)


def for_scoring(whole: Columns) -> Columns:
    """A row that is scored needs no time, and is no event."""
    clock = whole.time and dataclasses.replace(whole.time, may_lack=True)
    return dataclasses.replace(whole, time=clock, marks=(), ordered=())


def verified(path: Path) -> Path:
    """Returns the path of a run's side table or last events, if they are intact."""
    remedy = "give events= and data.join.NAME.path=, or resume the run to write it again"
    checksums.verify(path.parent, [path.name], remedy)
    try:
        scan_parquet(path).collect_schema()
    except (OSError, pl.exceptions.PolarsError):
        raise checksums.Damaged(path, "it is missing, or not Parquet", remedy) from None
    return path


def cut_histories(rows: int, name: str) -> str:
    return (
        f"{counted(rows, 'row')} would see earlier events in {name} than the last ones, which the run stores; for "
        "whole histories, name the log in events=PATH"
    )


def uneven_histories(rows: int) -> str:
    return f"in {counted(rows, 'row')}, histories of the same events differ in length; their ends are aligned"
