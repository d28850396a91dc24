"""Opening what the keys `input`, `events` and `data.join` name, with the settings that the run's own files had."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from recsys.config.commands import Reading
from recsys.config.sources import Binary, CriteoTsv, DataSettings, Table
from recsys.data.columns import Columns
from recsys.data.encoding import Encoding
from recsys.data.events.completing import EventFiles
from recsys.data.inputs.binary import is_binary, open_binary_input
from recsys.data.inputs.chunks import Input, InputColumns, of_dataset, of_files
from recsys.data.inputs.raw_rows import RawRows
from recsys.data.paths import expand, files_of
from recsys.data.progress import warning_to
from recsys.data.reading.criteo import open_criteo
from recsys.data.reading.derived import with_derived
from recsys.data.reading.fields import SourceFile, without_empty
from recsys.data.reading.frames import Frame
from recsys.data.reading.side_files import open_side
from recsys.data.reading.table import open_table
from recsys.data.remote import local
from recsys.errors import RecsysError, did_you_mean
from recsys.files import Scratch


def open_input(
    given: Sequence[str] | Frame,
    run: Path,
    settings: DataSettings,
    reading: Reading,
    request: InputColumns,
    fingerprint: str | None,
    say: Callable[[str], None],
    events: Sequence[str],
) -> Input:
    """`fingerprint` is that of the run's own data. `events` is the log that histories come from."""
    encoding, copies, warn = Encoding.read(run), Scratch(), warning_to(say)

    def here(patterns: Sequence[str], key: str) -> list[Path]:
        return [path for pattern in local(patterns, copies.path, key, say) for path in expand(pattern, key)]

    def files_here(patterns: Sequence[str], key: str) -> list[Path]:
        return files_of(here(patterns, key), key)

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
        files = [open_input_file(path, settings, columns, request.labelled, warn) for path in files_of(paths, "input")]
    newer = {name: files_here(own.path, f"data.join.{name}.path") for name, own in reading.join.items()}
    sources = _sources(files_here(events, "events"), newer, stored, columns, files, warn)
    if reading.separator:
        encoding = _with_separator(encoding, reading.separator)
    files = without_empty(files)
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
) -> EventFiles:
    """These are saved as the run's own files were, except for those that are also the input."""
    known, sides = [join.name for join in columns.joins], {}
    for name, own in newer.items():
        if name not in known or not isinstance(settings, Table):
            raise RecsysError(f"data.join: the run has no side table {name}" + did_you_mean(name, known))
        sides[name] = open_side(name, own, settings, warn)
    opened, paths = {file.path.resolve(): file for file in inputs}, {one.resolve(): one for one in events}
    log = [opened.get(place) or open_input_file(path, settings, columns, False, warn) for place, path in paths.items()]
    return EventFiles(without_empty(log), sides)


def _with_separator(encoding: Encoding, separator: str) -> Encoding:
    assert encoding.columns is not None
    categories = encoding.columns.categories
    if not (lists := [one for one in categories if one.is_bag and not one.separator]):
        raise RecsysError("data.separator is for bags that the run read from lists, and it has none")
    categories = tuple(dataclasses.replace(one, separator=separator) if one in lists else one for one in categories)
    return dataclasses.replace(encoding, columns=dataclasses.replace(encoding.columns, categories=categories))


def open_input_file(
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
