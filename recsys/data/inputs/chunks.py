"""Opened files, or a dataset, as a stream of encoded chunks."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recsys.data.batch import Batch
from recsys.data.columns import Columns
from recsys.data.dataset import Dataset
from recsys.data.encoding import Encoding
from recsys.data.events.completing import Completion, EventFiles
from recsys.data.events.needs import uneven_histories
from recsys.data.inputs.raw_rows import RawRows
from recsys.data.progress import warning_to
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.keys import bag_items, history_events, keys_of
from recsys.data.reading.reader import Read, read_values
from recsys.data.reading.rows import encode
from recsys.data.schema import Schema
from recsys.files import Scratch

_CHUNK_VALUES = 1 << 22


class InputChunk(NamedTuple):
    batch: Batch
    passed: pl.DataFrame = pl.DataFrame()  # the columns that are passed through
    id_text: Callable[[str, int, int], str] | None = None  # given a feature, a row and a place in its bag


@dataclass(frozen=True)
class Input:
    schema: Schema  # its bags may be longer than the run's
    chunks: Callable[[], Iterator[InputChunk]]
    raw: RawRows | None = None
    copies: Scratch | None = None  # of remote files


@dataclass(frozen=True)
class InputColumns:
    labelled: bool = False
    tasks: Sequence[str] = ()  # whose labels binary files must then have
    group: str | None = None
    passed: Sequence[str] = ()


def of_files(
    files: list[SourceFile],
    run: Path,
    encoding: Encoding,
    request: InputColumns,
    say: Callable[[str], None],
    sources: EventFiles | None = None,
) -> Input:
    assert encoding.columns is not None
    columns, warn = encoding.columns.without_truth(), warning_to(say)
    if request.labelled:
        optional = {"weight": encoding.columns.weight, "group": request.group or encoding.columns.group}
        joined = {encoding.columns.group} & {name for join in columns.joins for name in join.columns}
        for role, name in optional.items():
            if name and name not in (request.group, *joined) and not all(file.has(name) for file in files):
                warn(f"the input has no column {name}, so it is measured without the run's {role}s")
                optional[role] = None
        columns = dataclasses.replace(encoding.columns, weight=optional["weight"], group=optional["group"])
    for file in files:
        for name in (*request.passed, *{columns.group} - {encoding.columns.group, None}):
            file.position(name or "")
    completion = Completion(files, columns, run, sources or EventFiles(), say)
    read, encoding = completion.part.columns, encoding.for_new_rows()

    def completed() -> Iterator[Read]:
        first, uneven = 0, 0
        for one in read_values(files, read, warn, request.passed):
            for at in range(0, len(one.values), size := max(1, 4 * _CHUNK_VALUES // encoding.schema.ids_in_a_row)):
                values, texts, others = (frame.slice(at, size) for frame in one)
                yield Read(values := completion.completed(values, first + at), texts, others)
                uneven += _uneven(values, encoding.schema)
            first += len(one.values)
        if uneven:
            warn(uneven_histories(uneven))

    def chunks() -> Iterator[InputChunk]:
        for values, texts, passed in completed():
            at = 0
            for batch in encode(values, encoding, run):
                id_text = functools.partial(_id_text, texts.slice(at, batch.rows), read)
                yield InputChunk(batch, passed.slice(at, batch.rows), id_text)
                at += batch.rows

    return Input(encoding.schema, chunks)


def _uneven(values: pl.DataFrame, schema: Schema) -> int:
    places = {one.name: f"k{place}" for place, one in enumerate(schema.features)}
    pairs = [
        (places[one.name], places[one.history]) for one in schema.features if one.history and one.history != one.name
    ]
    differ = [pl.col(one).list.len() != pl.col(first).list.len() for one, first in pairs]
    return int(values.select(pl.any_horizontal(differ).sum()).item()) if differ else 0


def _id_text(texts: pl.DataFrame, columns: Columns, name: str, row: int, place: int) -> str:
    """Returns no text for an id that the input itself does not have, or has among events that are bags."""
    category = next((one for one in columns.categories if one.name == name and not one.event), None)
    if category is None:
        return ""
    text = texts.to_series(columns.names.index(name)).slice(row, 1)
    if not category.is_bag:
        return str(text[0])
    if category.is_history:
        return str(history_events(text, category)[0][place])
    items = bag_items(text, category, marks := columns.missing_in(name))["id"].drop_nulls()
    return str(items.filter(keys_of(items, category, marks) != 0).tail(category.keep_last or len(items))[place])


def of_dataset(dataset: Dataset) -> Input:
    size = max(1, _CHUNK_VALUES // dataset.schema.ids_in_a_row)
    return Input(dataset.schema, lambda: (InputChunk(dataset.take(rows)) for rows in dataset.chunks(size)))
