"""Raw rows on which an export is compared with `predict`."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.config.sources import CriteoTsv, Table
from recsys.data import inputs
from recsys.data.batch import Batch
from recsys.data.encoding import Category, Columns
from recsys.data.reading.columns import first_chunk
from recsys.data.reading.fields import Wanted
from recsys.data.reading.keys import bags_of_one
from recsys.data.reading.parquet import ParquetFile, is_parquet
from recsys.data.reading.values import convert, with_decimal_point
from recsys.errors import RecsysError
from recsys.randomness import generator
from recsys.serving.signature import number_columns
from recsys.serving.trained import Trained

_ROWS = 1000


class Probes(NamedTuple):
    raw: dict[str, list[Any]]  # by column, as the export takes them
    encoded: inputs.Input  # the same rows, as `predict` reads them
    origin: str
    is_typed: bool = False  # their file is Parquet
    stored: pa.Table | None = None  # the first of them, with the types that their file has


def make_probes(trained: Trained, path: str | None, scratch: Path, say: Callable[[str], None]) -> Probes:
    settings, columns = trained.settings.data, trained.encoding.columns
    if columns is None or not isinstance(settings, CriteoTsv | Table):
        if path:
            raise RecsysError("check_input is for runs on text or tables; this one is checked on drawn rows")
        return _of_binary(trained)
    labelled, columns = columns, columns.without_truth()
    table, origin, stored = _made_up(columns), "made-up rows", None
    file = Path(path) if path else max(trained.training_files, key=lambda one: one.stat().st_size, default=None)
    if file:
        try:
            first, stored = _first_rows(file, settings, labelled)
            table = pl.concat([first, table], how="vertical_relaxed")
        except RecsysError as error:
            raise RecsysError(f"{error} (the export is checked on that file; check_input=FILE names another)") from None
        origin = f"rows from {file} and made up"
    else:
        say("warning: the run's files are gone, so no known id is checked; check_input=FILE would do that")
    written = scratch / "probes.parquet"
    table.write_parquet(written)
    probes = ParquetFile.open(written)
    encoded = inputs.of_files([probes], trained.folder.path, trained.encoding, inputs.InputColumns(), say)
    return Probes(
        {column.name: _plain(column) for column in table}, encoded, origin, bool(file and is_parquet(file)), stored
    )


def _first_rows(path: Path, settings: CriteoTsv | Table, columns: Columns) -> tuple[pl.DataFrame, pa.Table]:
    """Returns the first good rows as the export takes them, and as they are stored."""
    file, columns = inputs.open_file(path, settings, columns, False, lambda _: None), columns.without_truth()
    with first_chunk(file, Wanted.of(columns)._replace(numbers=())) as (fields, _):
        fields = dataclasses.replace(fields, table=fields.table.head(_ROWS))
        values = convert(fields, file, columns).table
    texts = fields.table.filter(pl.col("line").is_in(values["line"].to_list()))
    found = {name: values[f"n{i}"].cast(pl.Float64) for i, name in enumerate(columns.numbers)}
    if columns.offset:
        found.setdefault(columns.offset, values["offsets"].cast(pl.Float64))
    for one in columns.categories:
        text = texts.to_series(columns.names.index(one.name))
        if not one.is_bag:
            text = text if one.decimal_comma else with_decimal_point(text, file)
        elif (text.dtype == pl.String) != bool(one.separator):  # it must be text or a list as it was in training
            text = text.list.join(one.separator) if one.separator else bags_of_one(text)
        found[one.name] = text
    table = pl.DataFrame(found)
    if not isinstance(file, ParquetFile):
        return table, table.to_arrow()
    with pq.ParquetFile(path) as parquet:
        names = [parquet.schema_arrow.names[file.position(name)] for name in found]
        head = pa.Table.from_batches([next(parquet.iter_batches(_ROWS, columns=names))]).select(names)
    return table, head.rename_columns(list(found)).replace_schema_metadata().take(values["line"].to_numpy())


def _made_up(columns: Columns) -> pl.DataFrame:
    """Makes up rows with missing values, unseen ids and other spellings."""
    marks = {name: [*columns.missing_numbers(name), 260.0][0] for name in columns.numbers}
    found = {name: pl.Series([None, -3.0, 0.0, 1.0, mark] * 2) for name, mark in marks.items()}
    if columns.offset:
        found[columns.offset] = pl.Series([0.0, -1.5, 0.5, 1.0, 2.0] * 2)
    return pl.DataFrame(found | {one.name: _made_up_ids(one) for one in columns.categories})


def _made_up_ids(category: Category) -> pl.Series:
    forms = {
        "hexadecimal": ["0", " ABCDEF01 ", "f" * 16, "1"],
        "decimal": ["0", " 0 ", "0.0", str((category.limit or 1) - 1)],
    }
    words = ["never seen", " 260.0 ", "ABCDEF0123", "Köln"]
    typed = ["2024-03-01T01:30:00.500+0530", "2024-01-02 00:00:00", "03:04:05.500", "1.100000023841858", "1e-7"]
    own = forms.get(category.form)
    texts = pl.Series([None, *own] * 2 if own else [None, *words, *typed])
    return bags_of_one(texts) if category.is_bag and not category.separator else texts


def _plain(column: pl.Series) -> list[Any]:
    if column.dtype == pl.List:
        bags = [[one or "" for one in bag or ()] for bag in column.to_list()]
        longest = max(map(len, bags))
        return [bag + [""] * (longest - len(bag)) for bag in bags]
    return column.fill_null("" if column.dtype == pl.String else math.nan).to_list()


def _of_binary(trained: Trained) -> Probes:
    """Draws ids that have rows, where the tables tell which, and others."""
    encoding, random, checkpoint = trained.encoding, generator(0, "probes"), trained.checkpoint
    numbers = random.randint(5, size=(len(encoding.numbers), _ROWS)).astype(np.float64)
    numbers[:, 0] = np.nan
    keyed = {table.name: table for table in checkpoint.manifest.tables if table.keyed and table.rows}
    ids = {}
    for feature in encoding.schema.features:
        ids[feature.name] = drawn = random.randint(feature.size or 2**32, size=(_ROWS, feature.length), dtype=np.int64)
        if table := keyed.get(feature.name):
            known = next(checkpoint.read(table, max(table.pieces, key=lambda piece: piece.rows), False))[0]
            drawn[::2] = random.choice(known, drawn[::2].shape)
    dense = np.array([code.dense(values) for code, values in zip(encoding.numbers, numbers, strict=True)], np.float32)
    rows = Batch(
        labels=np.zeros(_ROWS, np.float32), dense=dense.reshape(-1, _ROWS).T, ids=np.hstack(list(ids.values()))
    )
    raw = dict(zip(number_columns(encoding), numbers.tolist(), strict=True))
    raw |= {name: (values if values.shape[1] > 1 else values[:, 0]).tolist() for name, values in ids.items()}
    return Probes(raw, inputs.Input(encoding.schema, lambda: iter([inputs.InputChunk(rows)])), "drawn rows")
