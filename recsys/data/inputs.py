"""New rows for a trained model: raw or binary files or a frame, streamed in order under the run's own encoding."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recsys.config.commands import Reading
from recsys.config.sources import Binary, CriteoTsv, DataSettings, Table
from recsys.data.batch import Batch
from recsys.data.binary_input import is_binary, open_binary_input
from recsys.data.dataset import Dataset
from recsys.data.encoding import Columns, Encoding
from recsys.data.events.completing import Completion, Sources
from recsys.data.events.needs import uneven_histories
from recsys.data.paths import expand, files_of
from recsys.data.raw_rows import RawRows
from recsys.data.reading.criteo import open_criteo
from recsys.data.reading.derived import with_derived
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.frames import Frame
from recsys.data.reading.keys import bag_items, history_events, keys_of
from recsys.data.reading.reader import Read, read_values
from recsys.data.reading.rows import encode
from recsys.data.reading.side_files import open_side
from recsys.data.reading.table import open_table
from recsys.data.remote import local
from recsys.data.schema import Schema
from recsys.errors import RecsysError, did_you_mean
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


def open_input(
    given: Sequence[str] | Frame,
    run: Path,
    settings: DataSettings,
    reading: Reading,
    request: InputColumns,
    fingerprint: str | None,
    say: Callable[[str], None],
    events: Sequence[str] = (),
) -> Input:
    """`fingerprint` is that of the run's own data. `events` is the log that histories come from."""
    encoding, copies = Encoding.read(run), Scratch()

    def here(patterns: Sequence[str], key: str) -> list[Path]:
        return [path for pattern in local(patterns, copies.path, key, say) for path in expand(pattern, key)]

    def files_here(patterns: Sequence[str], key: str) -> list[Path]:
        return files_of(here(patterns, key), key)

    def warn(text: str) -> None:
        say(f"warning: {text}")

    paths = [] if isinstance(given, Frame) else here(given, "input")
    if paths and (not isinstance(settings, CriteoTsv | Table) or reading.layout or is_binary(paths[0])):
        if request.passed or request.group:
            raise RecsysError("binary files have no named columns, for id_columns or group to name")
        if events or reading.join:
            raise RecsysError("events and data.join are for raw rows; binary ones have all their features")
        own = settings.layout if isinstance(settings, Binary) else None
        tasks = request.tasks if request.labelled else None
        dataset = open_binary_input(paths, run, encoding, reading.layout or own, fingerprint, tasks)
        return dataclasses.replace(of_dataset(dataset), copies=copies)

    columns = named_columns(encoding)
    assert isinstance(settings, CriteoTsv | Table)
    changed = reading.model_dump(exclude_none=True, exclude={"separator", "join"})
    if foreign := sorted(changed.keys() - type(settings).model_fields.keys()):
        raise RecsysError(f"data.{foreign[0]} is for tables, and this run reads data={settings.kind}")
    stored, settings = settings, settings.model_copy(update=changed)
    if isinstance(given, Frame):
        files = [_with_label(with_derived(given, columns.time), columns, request.labelled)]
    else:
        files = [open_file(path, settings, columns, request.labelled, warn) for path in files_of(paths, "input")]
    newer = {name: files_here(own.path, f"data.join.{name}.path") for name, own in reading.join.items()}
    sources = _sources(files_here(events, "events"), newer, stored, columns, files, warn)
    if reading.separator:
        encoding = _with_separator(encoding, reading.separator)
    files = [file for file in files if not file.is_empty] or files
    raw = RawRows(files, encoding.columns or columns, stored, sources.sides)
    return dataclasses.replace(of_files(files, run, encoding, request, say, sources), raw=raw, copies=copies)


def named_columns(encoding: Encoding) -> Columns:
    if encoding.columns is None:
        raise without_names(encoding)
    return encoding.columns


def without_names(encoding: Encoding) -> RecsysError:
    return RecsysError(
        f"the run was trained on {encoding.source} rows, which have no named columns; give it binary files"
    )


def _sources(
    events: Sequence[Path],
    newer: Mapping[str, Sequence[Path]],
    settings: CriteoTsv | Table,
    columns: Columns,
    inputs: list[SourceFile],
    warn: Callable[[str], None],
) -> Sources:
    """These are saved as the run's own files were, except for those that are also the input."""
    known, sides = [join.name for join in columns.joins], {}
    for name, own in newer.items():
        if name not in known or not isinstance(settings, Table):
            raise RecsysError(f"data.join: the run has no side table {name}" + did_you_mean(name, known))
        sides[name] = open_side(name, own, settings, warn)
    opened, paths = {file.path.resolve(): file for file in inputs}, {one.resolve(): one for one in events}
    log = [opened.get(place) or open_file(path, settings, columns, False, warn) for place, path in paths.items()]
    return Sources([file for file in log if not file.is_empty] or log, sides)


def _with_separator(encoding: Encoding, separator: str) -> Encoding:
    assert encoding.columns is not None
    categories = encoding.columns.categories
    if not (lists := [one for one in categories if one.is_bag and not one.separator]):
        raise RecsysError("data.separator is for bags that the run read from lists, and it has none")
    categories = tuple(dataclasses.replace(one, separator=separator) if one in lists else one for one in categories)
    return dataclasses.replace(encoding, columns=dataclasses.replace(encoding.columns, categories=categories))


def open_file(
    path: Path, settings: CriteoTsv | Table, columns: Columns, labelled: bool, warn: Callable[[str], None]
) -> SourceFile:
    if isinstance(settings, CriteoTsv):
        return _with_label(open_criteo(path, settings, labelled), columns, labelled)
    return _with_label(with_derived(_open_table(path, settings, columns, warn), columns.time), columns, labelled)


def _with_label(file: SourceFile, columns: Columns, labelled: bool) -> SourceFile:
    if labelled and (absent := [name for name in columns.label_names if not file.has(name)]):
        raise RecsysError(f"{file.path}: the label is missing: there is no column named {absent[0]}")
    return file


def _open_table(path: Path, settings: Table, columns: Columns, warn: Callable[[str], None]) -> SourceFile:
    """The header is found by a column that the file must have: a feature, or what that is made from."""
    names = [one.name for one in columns.categories] or columns.numbers
    made = columns.added_names | {*(columns.time.features if columns.time else ())}
    sources = [*(one.by[0] for one in columns.histories), *(join.key[0] for join in columns.joins)]
    first, *others = [*(name for name in names if name not in made), *sources, names[0]][: 3 if made else 1]
    for anchor in [*others, *([columns.time.column] if made and columns.time else [])] if not settings.columns else ():
        with contextlib.suppress(RecsysError):
            return open_table(path, settings, anchor, warn, columns.label_names)
    return open_table(path, settings, first, warn, columns.label_names)


def of_files(
    files: list[SourceFile],
    run: Path,
    encoding: Encoding,
    request: InputColumns,
    say: Callable[[str], None],
    sources: Sources | None = None,
) -> Input:
    def warn(text: str) -> None:
        say(f"warning: {text}")

    assert encoding.columns is not None
    columns = encoding.columns.without_truth()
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
    completion = Completion(files, columns, run, sources or Sources(), say)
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
