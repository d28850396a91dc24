"""Raw rows on which an export is compared with `predict`."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from recsys.config.sources import CriteoTsv, Table
from recsys.data import inputs
from recsys.data.encoding import Category, Columns
from recsys.data.reading.columns import first_chunk
from recsys.data.reading.fields import Wanted
from recsys.data.reading.keys import bags_of_one
from recsys.data.reading.parquet import ParquetFile
from recsys.data.reading.values import convert, with_decimal_point
from recsys.data.schema import Rows
from recsys.errors import RecsysError
from recsys.randomness import generator
from recsys.serving.signature import number_columns
from recsys.serving.trained import Trained

_ROWS = 1000


class Probes(NamedTuple):
    raw: dict[str, list[Any]]  # by column, as the export takes them
    encoded: inputs.Input  # the same rows, as `predict` reads them
    origin: str


def make_probes(trained: Trained, path: str | None, scratch: Path, say: Callable[[str], None]) -> Probes:
    settings, columns = trained.settings.data, trained.encoding.columns
    if columns is None or not isinstance(settings, CriteoTsv | Table):
        if path:
            raise RecsysError("check_input is for runs on text or tables; this one is checked on drawn rows")
        return _of_binary(trained)
    columns = columns.without_truth()
    table, origin = _made_up(columns), "made-up rows"
    file = Path(path) if path else max(trained.training_files, key=lambda one: one.stat().st_size, default=None)
    if file:
        try:
            table = pl.concat([_first_rows(file, settings, columns), table], how="vertical_relaxed")
        except RecsysError as error:
            raise RecsysError(f"{error} (the export is checked on that file; check_input=FILE names another)") from None
        origin = f"rows from {file} and made up"
    else:
        say("warning: the run's files are gone, so no known id is checked; check_input=FILE would do that")
    table.write_parquet(scratch / "probes.parquet")
    encoded = inputs.of_files(
        [ParquetFile.open(scratch / "probes.parquet")], trained.folder.path, trained.encoding, inputs.Request(), say
    )
    return Probes({column.name: _plain(column) for column in table}, encoded, origin)


def _first_rows(path: Path, settings: CriteoTsv | Table, columns: Columns) -> pl.DataFrame:
    """The good ones. A bag is text or a list as it was in training, whichever it is in this file."""
    file = inputs.open_file(path, settings, columns, False, lambda _: None)
    with first_chunk(file, Wanted(columns.names, columns.missing_values)) as (fields, _):
        fields = dataclasses.replace(fields, table=fields.table.head(_ROWS))
        values = convert(fields, file, columns).table
    texts = fields.table.filter(pl.col("line").is_in(values["line"].to_list()))
    found = {name: values[f"n{i}"].cast(pl.Float64) for i, name in enumerate(columns.numbers)}
    if columns.offset:
        found.setdefault(columns.offset, values["offsets"].cast(pl.Float64))
    for one in columns.categories:
        text = with_decimal_point(texts.to_series(columns.names.index(one.name)), file)
        if one.is_bag and (text.dtype == pl.String) != bool(one.separator):
            text = text.list.join(one.separator) if one.separator else bags_of_one(text)
        found[one.name] = text
    return pl.DataFrame(found)


def _made_up(columns: Columns) -> pl.DataFrame:
    """Missing values, unseen ids and other spellings."""
    found = {name: pl.Series([None, -3.0, 0.0, 1.0, [*columns.missing_numbers, 260.0][0]]) for name in columns.numbers}
    if columns.offset:
        found[columns.offset] = pl.Series([0.0, -1.5, 0.5, 1.0, 2.0])
    return pl.DataFrame(found | {one.name: _made_up_ids(one) for one in columns.categories})


def _made_up_ids(category: Category) -> pl.Series:
    forms = {
        "hexadecimal": ["0", " ABCDEF01 ", "f" * 16, "1"],
        "decimal": ["0", " 0 ", "0.0", str((category.limit or 1) - 1)],
    }
    texts = pl.Series([None, *forms.get(category.form, ["never seen", " 260.0 ", "ABCDEF0123", "Köln"])])
    return bags_of_one(texts) if category.is_bag and not category.separator else texts


def _plain(column: pl.Series) -> list[Any]:
    if column.dtype == pl.List:
        bags = [[one or "" for one in bag or ()] for bag in column.to_list()]
        longest = max(map(len, bags))
        return [bag + [""] * (longest - len(bag)) for bag in bags]
    return column.fill_null("" if column.dtype == pl.String else math.nan).to_list()


def _of_binary(trained: Trained) -> Probes:
    """Ids that have rows, where the tables tell which, and others."""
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
    rows = Rows(np.zeros(_ROWS, np.float32), dense.reshape(-1, _ROWS).T, np.hstack(list(ids.values())))
    raw = dict(zip(number_columns(encoding), numbers.tolist(), strict=True))
    raw |= {name: (values if values.shape[1] > 1 else values[:, 0]).tolist() for name, values in ids.items()}
    return Probes(raw, inputs.Input(encoding.schema, lambda: iter([(rows, pl.DataFrame())])), "drawn rows")
