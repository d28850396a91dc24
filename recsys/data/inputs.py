"""New rows for a trained model: raw or binary files, streamed in order under the run's own encoding."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from recsys.config.commands import Reading
from recsys.config.sources import Binary, CriteoTsv, DataSettings, Table
from recsys.data.batch import Batch
from recsys.data.dataset import Dataset
from recsys.data.encoding import FOLDER, Columns, Encoding, encoding_digest
from recsys.data.layouts.finding import find_shards
from recsys.data.paths import expand, files_of
from recsys.data.reading.criteo import open_criteo
from recsys.data.reading.fields import BrokenFile, SourceFile, Span, Wanted
from recsys.data.reading.keys import bag_items, keys_of
from recsys.data.reading.notes import FileErrors, Note, SourceErrors, take_note
from recsys.data.reading.rows import encode
from recsys.data.reading.table import open_table
from recsys.data.reading.values import check_bags, convert
from recsys.data.schema import Schema
from recsys.errors import RecsysError

_CHUNK_VALUES = 1 << 22


class InputChunk(NamedTuple):
    batch: Batch
    passed: pl.DataFrame = pl.DataFrame()  # the columns that are passed through
    id_text: Callable[[str, int, int], str] | None = None  # given a feature, a row and a place in its bag


@dataclass(frozen=True)
class Input:
    schema: Schema  # its bags may be longer than the run's
    chunks: Callable[[], Iterator[InputChunk]]


@dataclass(frozen=True)
class InputColumns:
    labelled: bool = False
    tasks: Sequence[str] = ()  # whose labels binary files must then have
    group: str | None = None
    passed: Sequence[str] = ()


def open_input(
    patterns: Sequence[str],
    run: Path,
    settings: DataSettings,
    reading: Reading,
    request: InputColumns,
    fingerprint: str | None,
    say: Callable[[str], None],
) -> Input:
    """`fingerprint` is that of the run's own data."""
    encoding, paths = Encoding.read(run), [path for pattern in patterns for path in expand(pattern, "input")]
    if not isinstance(settings, CriteoTsv | Table) or reading.layout or _is_binary(paths[0]):
        if request.passed or request.group:
            raise RecsysError("binary files have no named columns, for id_columns or group to name")
        own = settings.layout if isinstance(settings, Binary) else None
        return _of_binary(paths, run, encoding, reading.layout or own, fingerprint, request)

    def warn(text: str) -> None:
        say(f"warning: {text}")

    assert encoding.columns is not None
    given = reading.model_dump(exclude_none=True, exclude={"separator"})
    if foreign := sorted(given.keys() - type(settings).model_fields.keys()):
        raise RecsysError(f"data.{foreign[0]} is for tables, and this run reads data={settings.kind}")
    settings = settings.model_copy(update=given)
    files = [open_file(path, settings, encoding.columns, request.labelled, warn) for path in files_of(paths, "input")]
    if reading.separator:
        encoding = _with_separator(encoding, reading.separator)
    return of_files([file for file in files if not file.is_empty] or files, run, encoding, request, warn)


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
        file: SourceFile = open_criteo(path, settings, labelled)
    else:
        file = open_table(path, settings, columns.categories[0].name, warn, columns.label_names)
    if labelled and (absent := [name for name in columns.label_names if not file.has(name)]):
        raise RecsysError(f"{path}: the label is missing: there is no column named {absent[0]}")
    return file


def of_files(
    files: list[SourceFile], run: Path, encoding: Encoding, request: InputColumns, warn: Callable[[str], None]
) -> Input:
    assert encoding.columns is not None
    columns = encoding.columns.without_truth()
    if request.labelled:
        optional = {"weight": encoding.columns.weight, "group": request.group or encoding.columns.group}
        for role, name in optional.items():
            if name and name != request.group and not all(file.has(name) for file in files):
                warn(f"the input has no column {name}, so it is measured without the run's {role}s")
                optional[role] = None
        columns = dataclasses.replace(encoding.columns, weight=optional["weight"], group=optional["group"])
    for file in files:
        for name in (*columns.names, *request.passed):
            file.position(name)
    encoding = encoding.with_bags(_longest_bags(files, columns))

    def chunks() -> Iterator[InputChunk]:
        for values, texts, passed in _read(files, columns, request.passed, warn):
            at = 0
            for batch in encode(values, encoding, run):
                id_text = functools.partial(_id_text, texts.slice(at, batch.rows), columns)
                yield InputChunk(batch, passed.slice(at, batch.rows), id_text)
                at += batch.rows

    return Input(encoding.schema, chunks)


def _id_text(texts: pl.DataFrame, columns: Columns, name: str, row: int, place: int) -> str:
    text, (category,) = (
        texts.to_series(columns.names.index(name)),
        (one for one in columns.categories if one.name == name),
    )
    if not category.is_bag:
        return str(text[row])
    items = bag_items(text.slice(row, 1), category, marks := columns.missing_in(name))["id"].drop_nulls()
    return str(items.filter(keys_of(items, category, marks) != 0)[place])


def _longest_bags(files: list[SourceFile], columns: Columns) -> list[int]:
    """Returns each category's longest bag. Where there are bags, that takes a pass of its own."""
    longest = [1] * len(columns.categories)
    bags = [i for i, category in enumerate(columns.categories) if category.is_bag]
    for values, *_ in _read(files, columns, (), lambda _: None) if bags else ():
        for i in bags:
            longest[i] = int(values[f"k{i}"].list.len().to_numpy().max(initial=longest[i]))
    return longest


def _read(
    files: list[SourceFile], columns: Columns, passed: Sequence[str], warn: Callable[[str], None]
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]]:
    """Yields each row's values, their text and its passed columns. Some faults show only at the end of a file."""
    source = SourceErrors(0, columns)
    for file in files:
        errors, wanted = FileErrors(file, source), Wanted.of(columns)
        verbatim = file.chunks(Span(), wanted._replace(names=[*passed, *columns.names], missing_values=(), numbers=()))
        try:
            for chunk in file.chunks(Span(), wanted):
                fields = chunk.split()
                check_bags(fields, columns, "data.separator")
                values = convert(fields, file, columns)
                errors.add(take_note(fields, values, file, columns))
                texts = next(verbatim).split().table.get_columns()[: len(passed)] if passed else []
                yield values.table, fields.table, pl.DataFrame(dict(zip(passed, texts, strict=True)))
        except BrokenFile as error:
            errors.add(Note(broken=error.fault))
        errors.finish(warn)


def _is_binary(path: Path) -> bool:
    return (path / "label.bin").exists() or (path / "train/label.bin").exists()


def _of_binary(
    paths: list[Path], run: Path, encoding: Encoding, layout: str | None, fingerprint: str | None, request: InputColumns
) -> Input:
    if (
        encoding.columns is None
        and layout is None
        and paths[0].is_file()
        and paths[0].suffix not in (".npy", ".npz", ".yaml")
    ):
        raise RecsysError(
            f"input: the run was trained on {encoding.source} rows, so it cannot encode text; "
            "for a file of binary records, set data.layout"
        )
    layout, found = find_shards(Binary(path=tuple(map(str, paths)), layout=layout))  # type: ignore[arg-type]
    if len(found) > 1 and layout != "feature_spec":
        raise RecsysError(f"input: {paths[0]} holds {' and '.join(found)}; name one of them")
    shards, own = found.get("test", found["train"]), encoding.schema
    given = shards[0].schema
    if request.labelled and shards[0].tasks != tuple(request.tasks):
        theirs, own_tasks = (", ".join(names) or "one label" for names in (shards[0].tasks, request.tasks))
        raise RecsysError(f"input: {paths[0]} has {theirs}, and the run predicts {own_tasks}")
    shapes = [(schema.dense_features, len(schema.features)) for schema in (given, own)]
    if shapes[0] != shapes[1]:
        raise RecsysError(f"input: {paths[0]} has {shapes[0]} dense and categorical features, and the run {shapes[1]}")
    prepared = paths[0].resolve().parent
    if encoding.columns and (prepared / FOLDER).exists() and not _is_encoded_alike(prepared, run, fingerprint):
        raise RecsysError(
            f"input: {paths[0]} was prepared with another encoding than the run's; use the raw files or split=test"
        )
    features = (
        dataclasses.replace(mine, length=theirs.length)
        for mine, theirs in zip(own.features, given.features, strict=True)
    )
    schema = Schema(own.dense_features, tuple(features))
    if encoding.columns and encoding.columns.offset and "offsets" not in shards[0].extras:
        raise RecsysError(f"input: the run adds an offset to each logit, and {paths[0]} has none")
    return of_dataset(Dataset.of([dataclasses.replace(shard, schema=schema) for shard in shards]))


def _is_encoded_alike(prepared: Path, run: Path, fingerprint: str | None) -> bool:
    """The rows of a run of format 1, prepared again, have a newer encoding and may still be the very same."""
    if encoding_digest(prepared) == encoding_digest(run):
        return True
    manifest = prepared / "manifest.json"
    is_same = manifest.exists() and json.loads(manifest.read_bytes())["digest"] == fingerprint
    return is_same and Encoding.read(run).format == 1


def of_dataset(dataset: Dataset) -> Input:
    size = max(1, _CHUNK_VALUES // dataset.schema.id_columns)
    return Input(dataset.schema, lambda: (InputChunk(dataset.take(rows)) for rows in dataset.chunks(size)))
