"""New rows for a trained model: raw or binary files, streamed in order under the run's own encoding."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recsys.config.commands import Reading
from recsys.config.sources import Binary, CriteoTsv, DataSettings, Table
from recsys.data.dataset import Dataset
from recsys.data.encoding import FOLDER, Columns, Encoding, encoding_digest
from recsys.data.layouts.finding import find_shards
from recsys.data.paths import expand, files_of
from recsys.data.reading.criteo import open_criteo
from recsys.data.reading.fields import BrokenFile, SourceFile, Span, Wanted
from recsys.data.reading.notes import FileJudge, Note, SourceJudge, take_note
from recsys.data.reading.rows import encode
from recsys.data.reading.table import open_table
from recsys.data.reading.values import convert
from recsys.data.schema import Rows, Schema
from recsys.errors import RecsysError

_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class Input:
    schema: Schema  # its bags may be longer than the run's
    chunks: Callable[[], Iterator[tuple[Rows, pl.DataFrame]]]  # with the columns that are passed through


@dataclass(frozen=True)
class Request:
    labelled: bool = False
    group: str | None = None
    passed: Sequence[str] = ()


def open_input(
    patterns: Sequence[str],
    run: Path,
    settings: DataSettings,
    reading: Reading,
    request: Request,
    say: Callable[[str], None],
) -> Input:
    encoding, paths = Encoding.read(run), [path for pattern in patterns for path in expand(pattern, "input")]
    if not isinstance(settings, CriteoTsv | Table) or reading.layout or _is_binary(paths[0]):
        if request.passed or request.group:
            raise RecsysError("binary files have no named columns, for id_columns or group to name")
        own = settings.layout if isinstance(settings, Binary) else None
        return _of_binary(paths, run, encoding, reading.layout or own)

    def warn(text: str) -> None:
        say(f"warning: {text}")

    assert encoding.columns is not None
    given = reading.model_dump(exclude_none=True)
    if foreign := sorted(given.keys() - type(settings).model_fields.keys()):
        raise RecsysError(f"data.{foreign[0]} is for tables, and this run reads data={settings.kind}")
    settings = settings.model_copy(update=given)
    files = [open_file(path, settings, encoding.columns, request.labelled, warn) for path in files_of(paths, "input")]
    return of_files([file for file in files if not file.is_empty] or files, run, encoding, request, warn)


def open_file(
    path: Path, settings: CriteoTsv | Table, columns: Columns, labelled: bool, warn: Callable[[str], None]
) -> SourceFile:
    if isinstance(settings, CriteoTsv):
        file: SourceFile = open_criteo(path, settings, labelled)
    else:
        file = open_table(path, settings, columns.categories[0].name, warn)
    if labelled and not file.has(columns.label or ""):
        raise RecsysError(f"{path}: the label is missing: there is no column named {columns.label}")
    return file


def of_files(
    files: list[SourceFile], run: Path, encoding: Encoding, request: Request, warn: Callable[[str], None]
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

    def chunks() -> Iterator[tuple[Rows, pl.DataFrame]]:
        for values, passed in _read(files, columns, request.passed, warn):
            at = 0
            for rows in encode(values, encoding, run):
                yield rows, passed.slice(at, len(rows.labels))
                at += len(rows.labels)

    return Input(encoding.schema, chunks)


def _longest_bags(files: list[SourceFile], columns: Columns) -> list[int]:
    """It takes a pass of its own, where there are bags."""
    longest = [1] * len(columns.categories)
    bags = [i for i, category in enumerate(columns.categories) if category.is_bag]
    for values, _ in _read(files, columns, (), lambda _: None) if bags else ():
        for i in bags:
            longest[i] = int(values[f"k{i}"].list.len().to_numpy().max(initial=longest[i]))
    return longest


def _read(
    files: list[SourceFile], columns: Columns, passed: Sequence[str], warn: Callable[[str], None]
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """No row is skipped. Some faults show only at a file's end, so nothing is final before then."""
    source = SourceJudge(0, columns)
    for file in files:
        judge, wanted = FileJudge(file, source), Wanted.of(columns)
        verbatim = file.chunks(Span(), Wanted([*passed, *columns.names], (), empty_rows=wanted.empty_rows))
        try:
            for chunk in file.chunks(Span(), wanted):
                fields = chunk.split()
                values = convert(fields, file, columns)
                judge.add(take_note(fields, values, file, columns))
                texts = next(verbatim).split().table.get_columns()[: len(passed)] if passed else []
                yield values.table, pl.DataFrame(dict(zip(passed, texts, strict=True)))
        except BrokenFile as error:
            judge.add(Note(broken=error.fault))
        judge.finish(warn)


def _is_binary(path: Path) -> bool:
    return (path / "label.bin").exists() or (path / "train/label.bin").exists()


def _of_binary(paths: list[Path], run: Path, encoding: Encoding, layout: str | None) -> Input:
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
    shapes = [(schema.dense_features, len(schema.features)) for schema in (given, own)]
    if shapes[0] != shapes[1]:
        raise RecsysError(f"input: {paths[0]} has {shapes[0]} dense and categorical features, and the run {shapes[1]}")
    prepared = paths[0].resolve().parent
    if encoding.columns and (prepared / FOLDER).exists() and encoding_digest(prepared) != encoding_digest(run):
        raise RecsysError(f"input: {paths[0]} was prepared with another encoding than the run's; name the raw files")
    features = (
        dataclasses.replace(mine, length=theirs.length)
        for mine, theirs in zip(own.features, given.features, strict=True)
    )
    schema = Schema(own.dense_features, tuple(features))
    if encoding.columns and encoding.columns.offset and "offsets" not in shards[0].extras:
        raise RecsysError(f"input: the run adds an offset to each logit, and {paths[0]} has none")
    dataset = Dataset.of([dataclasses.replace(shard, schema=schema) for shard in shards])
    size = max(1, _CHUNK_VALUES // schema.id_columns)
    return Input(schema, lambda: ((dataset.take(rows), pl.DataFrame()) for rows in dataset.chunks(size)))
