"""`export format=vectors`: raw ids with the vectors that a model reads for them."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.config.sources import CriteoTsv, Table
from recsys.data.columns import Category
from recsys.data.events.parts import ColumnPart
from recsys.data.inputs.opening import named_columns
from recsys.data.parquet_files import write_frames
from recsys.data.paths import files_named
from recsys.data.progress import warning_to
from recsys.data.reading import keys
from recsys.data.reading.criteo import open_criteo
from recsys.data.reading.derived import with_derived
from recsys.data.reading.fields import SourceFile, without_empty
from recsys.data.reading.reader import read_values
from recsys.data.reading.side_files import open_side
from recsys.data.reading.spelling import WHOLE_WITH_ZEROS
from recsys.data.reading.table import open_table
from recsys.data.remote import local
from recsys.data.unseen import SeenIds
from recsys.errors import RecsysError, counted, did_you_mean
from recsys.files import Scratch
from recsys.runs.checkpoint import Checkpoint, StoredTable
from recsys.runtime.machine import start_for_scoring
from recsys.serving.trained import Trained


def write_vectors(
    trained: Trained, feature: str, patterns: Sequence[str], seen_only: bool, path: Path, say: Callable[[str], None]
) -> int:
    """Returns how many it wrote. They are in the order in which the input first has their ids."""
    categories = {one.name: one for one in named_columns(trained.encoding).categories}
    if feature not in categories:
        raise RecsysError(f"feature: the run has no feature of ids named {feature}" + did_you_mean(feature, categories))
    if (category := categories[feature]).is_history:
        raise RecsysError(f"feature: {feature} is a history, and has the vectors of {category.shares}; name that")
    if feature == "vector":
        raise RecsysError("feature: its name, vector, is that of the output's other column")
    copies = Scratch()
    paths = files_named(local(patterns, copies.path, "input", say), "input")
    ids = _distinct_ids(trained, category, paths, warning_to(say))
    rows = trained.encoding.table_rows(list(categories).index(feature), ids["key"].to_numpy(), trained.folder.path)
    vectors, is_stored = _read_rows(trained.checkpoint, _table_of(trained, feature), rows)
    unseen = SeenIds.read(trained.folder.path).unseen(feature, rows)
    is_seen = is_stored if unseen is None else is_stored & ~unseen
    if count := int(np.count_nonzero(~is_seen)):
        what = f"{count:,} of {counted(len(rows), 'id')} in {feature} were not seen in training"
        why = ", so their vectors tell nothing of them; seen_only=true leaves them out"
        say(f"{what}, and are left out" if seen_only else f"warning: {what}{why}")
    texts, vectors = (ids["id"].filter(is_seen), vectors[is_seen]) if seen_only else (ids["id"], vectors)
    write_frames(path, [pl.DataFrame({feature: texts, "vector": vectors})], "snappy")
    return len(vectors)


def _distinct_ids(trained: Trained, category: Category, paths: list[Path], warn: Callable[[str], None]) -> pl.DataFrame:
    """Returns each `key` with the first `id` that is written for it. A bag gives all of its own."""
    columns = ColumnPart.of(named_columns(trained.encoding).without_truth(), [category.name]).columns
    marks, found = columns.missing_in(category.name), []
    files = [_open(trained, path, category.name, warn) for path in paths]
    for read in read_values(without_empty(files), columns, warn):
        text = read.texts.to_series(0)
        text = (keys.bag_items(text, category, marks)["id"] if category.is_bag else text).unique(maintain_order=True)
        own = keys.keys_of(text, category, marks).cast(pl.Int64)
        is_id = (own != 0) | (category.form == "decimal")
        found.append(pl.DataFrame({"id": text, "key": own}).filter(is_id & text.is_not_null() & ~text.is_in(marks)))
    ids = pl.concat(found).unique("key", keep="first", maintain_order=True)
    return ids.with_columns(pl.col("id").str.replace(WHOLE_WITH_ZEROS, "$1"))  # as a missing value left whole ids


def _open(trained: Trained, path: Path, name: str, warn: Callable[[str], None]) -> SourceFile:
    """A file is saved as the run's were, or as the side table that it is part of."""
    settings, columns = trained.settings.data, named_columns(trained.encoding)
    if isinstance(settings, CriteoTsv):
        return open_criteo(path, settings, needs_label=False)
    assert isinstance(settings, Table)
    if joins := trained.side_tables_with(path):
        return open_side(joins[0], [path], settings, warn)[0]
    anchor = columns.time.column if columns.time and name in columns.time.features else name
    return with_derived(open_table(path, settings, anchor, warn, columns.label_names), columns.time)


def _table_of(trained: Trained, feature: str) -> StoredTable:
    """Returns the feature's table, or of several, as in DeepFM, the widest."""
    start_for_scoring()
    from recsys.models.factory import declare_model

    model = declare_model(trained.settings.model, trained.schema, trained.settings.seed, trained.settings.tasks)
    stored = {table.name: table for table in trained.checkpoint.manifest.tables}
    if not (tables := [stored[lookup.table] for lookup in model.lookups if lookup.feature == feature]):
        raise RecsysError(f"feature: the model looks up no vector for {feature}")
    return max(tables, key=lambda table: table.width)


def _read_rows(
    checkpoint: Checkpoint, table: StoredTable, rows: NDArray[np.integer]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Returns the vectors, and whether the table has each. A hash table gives zeros for a key that it lacks."""
    vectors, is_stored = np.zeros((len(rows), table.width), np.float32), np.zeros(len(rows), bool)
    order = np.argsort(rows)
    ascending = rows[order]
    for own, weights, _ in checkpoint.read_ascending(table):
        if len(own):
            near = slice(ascending.searchsorted(own[0]), ascending.searchsorted(own[-1], "right"))
            places = own.searchsorted(ascending[near])
            hit = own[places] == ascending[near]
            vectors[order[near][hit]], is_stored[order[near][hit]] = weights[places[hit]], True
    return vectors, is_stored
