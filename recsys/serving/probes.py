"""Raw rows on which an export is compared with `predict`."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from recsys.config.sources import CriteoTsv, Table
from recsys.data.batch import Batch
from recsys.data.columns import Category, Columns
from recsys.data.inputs.chunks import Input, InputChunk, InputColumns, of_files
from recsys.data.progress import warning_to
from recsys.data.reading.keys import bags_of_one
from recsys.data.reading.parquet import ParquetFile, is_parquet
from recsys.data.remote import local, with_local_paths
from recsys.errors import RecsysError
from recsys.files import writing
from recsys.randomness import generator
from recsys.serving.real_rows import ROWS, first_rows, runs_of
from recsys.serving.signature import InputSpec, input_specs
from recsys.serving.trained import Trained


class Probes(NamedTuple):
    raw: dict[str, list[Any]]  # by column, as the export takes them
    encoded: Input  # the same rows, as `predict` reads them
    origin: str
    is_typed: bool = False  # their file is Parquet
    stored: pa.Table | None = None  # the first of them, with the types that their file has


def make_probes(trained: Trained, path: str | None, scratch: Path, say: Callable[[str], None]) -> Probes:
    settings, columns = trained.settings.data, trained.encoding.columns
    if columns is None or not isinstance(settings, CriteoTsv | Table):
        if path:
            raise RecsysError("check_input is for runs on text or tables; this one is checked on drawn rows")
        return _of_binary(trained)
    settings, path = with_local_paths(settings, None), path and local([path], scratch, "check_input", say)[0]
    labelled, columns = columns, columns.without_truth()
    table, origin, stored = _made_up(columns), "made-up rows", None
    file = Path(path) if path else max(trained.training_files, key=lambda one: one.stat().st_size, default=None)
    if file:
        try:
            first, stored = first_rows(file, settings, labelled, table, warning_to(say))
            table = pl.concat([first, table], how="vertical_relaxed")
        except RecsysError as error:
            raise RecsysError(f"{error} (the export is checked on that file; check_input=FILE names another)") from None
        origin = f"rows from {file} and made up"
    else:
        say("warning: the run's files are gone, so no known id is checked; check_input=FILE would do that")
    written = scratch / "probes.parquet"
    with writing(written):
        table.write_parquet(written)
    probes = ParquetFile.open(written)
    encoded = of_files([probes], trained.folder.path, trained.encoding, InputColumns(), say)
    raw = {spec.column: _plain(table[spec.column], spec) for spec in input_specs(trained.encoding)}
    return Probes(raw, encoded, origin, bool(file and is_parquet(file)), stored)


def _made_up(columns: Columns) -> pl.DataFrame:
    """Makes up rows with missing values, unseen ids and other spellings."""
    marks = {name: [*columns.missing_numbers(name), 260.0][0] for name in columns.numbers}
    found = {name: pl.Series([None, -3.0, 0.0, 1.0, mark] * 2) for name, mark in marks.items()}
    if columns.offset:
        found[columns.offset] = pl.Series([0.0, -1.5, 0.5, 1.0, 2.0] * 2)
    for one in columns.vectors:
        found[one.name] = pl.Series([None, *([row / 4 - 1] * one.length for row in range(9))])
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
    if category.is_history and not category.separator:
        return runs_of(texts, category, len(texts))
    return bags_of_one(texts) if category.is_bag and not category.separator else texts


def _plain(column: pl.Series, spec: InputSpec) -> list[Any]:
    if spec.length:
        return [vector or [math.nan] * spec.length for vector in column.to_list()]
    if column.dtype == pl.List:
        bags = [[" " * spec.is_history if one is None else one for one in bag or ()] for bag in column.to_list()]
        longest = max([1, *map(len, bags)])
        return [bag + [""] * (longest - len(bag)) for bag in bags]
    return column.fill_null("" if column.dtype == pl.String else math.nan).to_list()


def _of_binary(trained: Trained) -> Probes:
    """Draws ids that have rows, where the tables tell which, and others."""
    encoding, random, checkpoint = trained.encoding, generator(0, "probes"), trained.checkpoint
    numbers = random.randint(5, size=(len(encoding.numbers), ROWS)).astype(np.float64)
    numbers[:, 0] = np.nan
    keyed = {table.name: table for table in checkpoint.manifest.tables if table.keyed and table.rows}
    if events := [one.name for one in encoding.schema.features if one.of_bags]:
        raise RecsysError(f"{events[0]} is a history of bags, which only a run on the raw log can export")
    ids = {}
    for feature in encoding.schema.features:
        ids[feature.name] = drawn = random.randint(feature.size or 2**32, size=(ROWS, feature.length), dtype=np.int64)
        if table := keyed.get(feature.name):
            known = next(checkpoint.read(table, max(table.pieces, key=lambda piece: piece.rows), False))[0]
            drawn[::2] = random.choice(known, drawn[::2].shape)
    dense = np.array(
        [code.dense(values)[:, 0] for code, values in zip(encoding.numbers, numbers, strict=True)], np.float32
    )
    rows = Batch(labels=np.zeros(ROWS, np.float32), dense=dense.reshape(-1, ROWS).T, ids=np.hstack(list(ids.values())))
    raw = dict(zip(encoding.number_names, numbers.tolist(), strict=True))
    raw |= {name: (values if values.shape[1] > 1 else values[:, 0]).tolist() for name, values in ids.items()}
    padded = tuple(dataclasses.replace(one, jagged=False) for one in encoding.schema.features)
    schema = dataclasses.replace(encoding.schema, features=padded)
    return Probes(raw, Input(schema, lambda: iter([InputChunk(rows)])), "drawn rows")
