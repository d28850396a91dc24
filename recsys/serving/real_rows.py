"""Values from a run's files, as its export takes them. They only serve to check it, so they need not be one row's."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.config.sources import CriteoTsv, Table
from recsys.data.columns import Category, Columns
from recsys.data.events.parts import ColumnPart
from recsys.data.inputs.opening import open_input_file
from recsys.data.paths import files_named
from recsys.data.reading.fields import SourceFile, Wanted
from recsys.data.reading.keys import bags_of_one, history_events
from recsys.data.reading.opening import first_chunk
from recsys.data.reading.parquet import is_parquet
from recsys.data.reading.side_files import open_side
from recsys.data.reading.values import convert, with_decimal_point
from recsys.errors import RecsysError

ROWS, _MOST_VALUES = 1000, 1 << 17


class _ProbeColumn(NamedTuple):
    plain: pl.Series
    stored: pa.Array  # with the type that its file has


def first_rows(
    path: Path, settings: CriteoTsv | Table, columns: Columns, made_up: pl.DataFrame, warn: Callable[[str], None]
) -> tuple[pl.DataFrame, pa.Table]:
    """Returns the first good rows as the export takes them, and as they are stored.

    Joined columns are the first rows of their side tables, and histories are runs of the values of their `of`.
    """
    file = open_input_file(path, settings, columns, False, lambda _: None)
    given, made = columns.without_truth().as_given(), columns.added_names
    in_file = [name for name in given.names if file.has(name) or name not in made]
    found = _read(file, ColumnPart.of(given, in_file).columns)
    rows = min((len(one.plain) for one in found.values()), default=ROWS)
    rows = min(rows, _MOST_VALUES // len(made_up.columns))
    for side, names in _sides(settings, columns, {*given.names} - found.keys(), warn):
        found |= _read(side, ColumnPart.of(given, names).columns)
    for name in {*given.names} - found.keys() - {one.name for one in columns.histories}:
        found[name] = _ProbeColumn(made_up[name], made_up[name].to_arrow())
    for history in (one for one in columns.histories if one.name not in found):
        runs = runs_of(found[history.of].plain, columns.categories[columns.number_of(history.name)], rows)
        found[history.name] = _ProbeColumn(runs, runs.to_arrow())
    places = {name: np.arange(rows) % max(len(found[name].plain), 1) for name in made_up.columns}
    plain = pl.DataFrame({name: found[name].plain.gather(own) for name, own in places.items()})
    return plain, pa.table({name: found[name].stored.take(own) for name, own in places.items()})


def runs_of(values: pl.Series, history: Category, rows: int) -> pl.Series:
    """Returns histories of these values, from empty ones to some that are too long."""
    if history.event and values.dtype.is_nested():
        values = values.list.join(history.event.separator or "")
    events, most = [one or None for one in values.to_list()], min(history.keep_last or 8, 64)
    lengths = (row % 4 if row % 8 else most + row % 3 - 1 for row in range(rows))
    runs = [[events[(row + i) % len(events)] for i in range(length)] for row, length in enumerate(lengths)]
    return pl.Series(runs, dtype=pl.List(pl.String))


def _sides(
    settings: CriteoTsv | Table, columns: Columns, wanted: set[str], warn: Callable[[str], None]
) -> Iterator[tuple[SourceFile, set[str]]]:
    for join in (join for join in columns.joins if wanted & {*join.columns}):
        assert isinstance(settings, Table)
        files = []
        with contextlib.suppress(RecsysError):
            files = open_side(join.name, files_named(settings.join[join.name].path, ""), settings, lambda _: None)
        if files:
            yield files[0], wanted & {*join.columns}
        else:
            warn(f"the files of data.join.{join.name} are gone, so no known value of its columns is checked")


def _read(file: SourceFile, columns: Columns) -> dict[str, _ProbeColumn]:
    if not columns.names:
        return {}
    with first_chunk(file, Wanted.of(columns)._replace(numbers=())) as (fields, _):
        fields = dataclasses.replace(fields, table=fields.table.head(ROWS))
        values = convert(fields, file, columns).table
    texts = fields.table.filter(pl.col("line").is_in(values["line"].to_list()))
    found = {name: values[f"n{i}"].cast(pl.Float64) for i, name in enumerate(columns.numbers)}
    found |= {one.name: values[f"v{i}"].cast(pl.List(pl.Float64)) for i, one in enumerate(columns.vectors)}
    if columns.offset:
        found.setdefault(columns.offset, values["offsets"].cast(pl.Float64))
    for one in columns.categories:
        text = texts.to_series(columns.names.index(one.name))
        if not one.is_bag:
            text = text if one.decimal_comma else with_decimal_point(text, file)
        elif (text.dtype == pl.String) != bool(one.separator):  # it must be text or a list as it was in training
            lists = history_events(text, one) if one.is_history else None
            text = text.list.join(one.separator) if one.separator else bags_of_one(text) if lists is None else lists
        found[one.name] = text
    stored = {name: text.to_arrow() for name, text in found.items()}
    if is_parquet(file.path):
        with pq.ParquetFile(file.path) as parquet:
            places = {name: at for name in found if (at := file.position(name)) < len(file.names)}
            names = {name: parquet.schema_arrow.names[at] for name, at in places.items()}
            head = next(parquet.iter_batches(ROWS, columns=list(names.values())))
        stored |= {name: head[own].take(values["line"].to_numpy()) for name, own in names.items()}
    return {name: _ProbeColumn(text, stored[name]) for name, text in found.items()}
