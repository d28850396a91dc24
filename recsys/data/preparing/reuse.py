"""Whether a table that was prepared in format 1 can serve a new run, which spares preparing it again."""

import dataclasses
from pathlib import Path

import polars as pl

from recsys.config.sources import CriteoTsv, Table
from recsys.data.choosing.column_samples import sample_columns
from recsys.data.choosing.columns import choose_columns
from recsys.data.columns import Columns
from recsys.data.encoding import Encoding
from recsys.data.reading.keys import PRINTED_LIST, bag_items
from recsys.data.reading.opening import open_file
from recsys.data.reading.spelling import RESPELT
from recsys.data.schema import MOST_PADDED


def would_be_the_same(folder: Path, paths: dict[str, list[Path]], settings: CriteoTsv | Table) -> bool:
    """It can if the columns have the same roles, and a sample shows nothing that format 2 reads otherwise."""
    opened = {split: [open_file(path, settings, lambda _: None) for path in own] for split, own in paths.items()}
    files = [one for own in opened.values() for one in own if not one.is_empty]
    training = [one for one in opened["train"] if not one.is_empty]
    stored, columns = Encoding.read(folder), choose_columns(files, training, settings, lambda _: None)
    if stored.columns is None or _plain(stored.columns) != _plain(columns):
        return False
    if any(feature.length > MOST_PADDED for feature in stored.schema.features):  # it may be jagged now
        return False
    if getattr(settings, "quotes", None) == "backslash" or any(code.boundaries for code in stored.numbers):
        return False
    samples = sample_columns(files, {one.name: columns.missing_values for one in columns.categories})
    for one in columns.categories:
        sample = samples[one.name]
        if len(sample.items) and (one.separator or len(sample.counts)):
            return False
        texts = pl.concat([sample.counts, sample.items])["value"]
        ids = pl.concat([texts, bag_items(texts, one, ())["id"]])
        if ids.str.contains(rf"{RESPELT}|{PRINTED_LIST}|\.\d*[1-9]0+$|^\d\d:\d\d:\d\d$").any():
            return False
    return True


def _plain(columns: Columns) -> Columns:
    categories = (dataclasses.replace(one, limit=None, respelt=False, is_number=False) for one in columns.categories)
    return dataclasses.replace(columns, categories=tuple(categories))
