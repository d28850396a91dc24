"""From a text source's settings, and the first rows of its first file, to what is read."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from recsys.config.data import per_feature
from recsys.config.features import OF_NUMBERS
from recsys.config.sources import CRITEO_IDS, CRITEO_NUMBERS, CriteoTsv, Table, TextSource
from recsys.data.encoding import Category, Columns, Encoding, KeyForm
from recsys.data.reading import criteo, inference
from recsys.data.reading.fields import BrokenFile, Fields, SourceFile, Span, Wanted
from recsys.data.reading.table import open_table
from recsys.data.reading.values import with_decimal_point
from recsys.errors import RecsysError, as_users_error

SAMPLE_ROWS = 50_000
_INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")  # of the row numbers that pandas and R write


def open_file(path: Path, settings: TextSource, warn: Callable[[str], None]) -> SourceFile:
    if isinstance(settings, CriteoTsv):
        return criteo.open_criteo(path, settings)
    assert isinstance(settings, Table) and settings.label  # noqa: PT018
    return open_table(path, settings, settings.label, warn)


@contextlib.contextmanager
def first_chunk(file: SourceFile, wanted: Wanted) -> Iterator[tuple[Fields, float]]:
    """With its share of the file."""
    try:
        for chunk in file.chunks(Span(), wanted):
            yield chunk.split(), chunk.done
            return
    except BrokenFile as error:
        raise file.fault(file.first_line + error.fault.line, error.fault.what) from None
    raise RecsysError(f"{file.path} holds no rows")


def choose_columns(file: SourceFile, settings: TextSource, tell: Callable[[str], None]) -> Columns:
    if isinstance(settings, Table):
        return _of_table(file, settings, tell)
    assert isinstance(settings, CriteoTsv)
    categories = _categories(CRITEO_IDS, {}, settings, "decimal" if settings.preprocessed else "hexadecimal")
    missing = _as_floats_too((*settings.missing_values, "-1") if settings.preprocessed else settings.missing_values)
    counts = not settings.preprocessed and settings.dense_transform != "none"
    return Columns(criteo.LABEL, CRITEO_NUMBERS, categories, missing, settings.positive_label, counts=counts)


def inherit_columns(encoding: Encoding, settings: CriteoTsv | Table) -> Columns:
    """The features are the other run's. What is predicted from them is for the settings to say."""
    if encoding.columns is None or encoding.source != settings.kind:
        raise RecsysError(f"init_from: that run's encoding is for data={encoding.source}, not {settings.kind}")
    own = settings.model_dump(include={"label", "positive_label", "weight", "offset", "group"})
    return dataclasses.replace(encoding.columns, **own)


def _of_table(file: SourceFile, settings: Table, tell: Callable[[str], None]) -> Columns:
    taken = (settings.label, settings.weight, settings.offset, *settings.dense, *settings.ignore)
    declared = {file.position(name) for name in (*taken, *(settings.categorical or ())) if name}
    inputs = (*settings.dense, *(settings.categorical or ()), settings.weight, settings.offset)
    if leaks := [name for name in inputs if name and file.position(name) == file.position(settings.label or "")]:
        raise RecsysError(f"the column {leaks[0]} is the label, so it cannot have another role")
    rest = [name for i, name in enumerate(file.names) if i not in declared and name not in _INDEX_NAMES]
    candidates = settings.categorical or rest
    with first_chunk(file, Wanted(candidates or [settings.label or ""], settings.missing_values)) as (fields, _):
        sample = fields.table.head(SAMPLE_ROWS)
    values = {name: with_decimal_point(sample[f"c{i}"], file) for i, name in enumerate(candidates)}
    bags: dict[str, str | None] = {name: None for name, column in values.items() if column.dtype.is_nested()}
    dense, ids = settings.dense, settings.categorical
    if ids is None:
        roles = {name: _role(name, values[name], settings) for name in rest}
        for name in (name for name in rest if name not in settings.features):
            if doubt := inference.doubt_about(values[name]):
                example = str(values[name].drop_nulls().head(1).to_list()[0])[:40]
                raise RecsysError(
                    f"{file.path}: {name} has values such as {example}, which look like {doubt}; "
                    "name the column in data.ignore, or declare its role"
                )
        dense += tuple(name for name in rest if roles[name] == "dense")
        ids = tuple(name for name in rest if roles[name] in ("categorical", "bag"))
        bags = {name: inference.BAG_SEPARATOR for name in rest if roles[name] == "bag"} | bags
        tell(_as_config(dense, ids, bags, [name for name in rest if roles[name] == "unique"], len(sample)))
    elif rest := [name for name in rest if name != settings.group]:
        tell(f"Columns that are not declared, and so not read: {', '.join(rest)}")
    if not ids:
        raise RecsysError(f"{file.path} has no column of ids; name one in data.categorical")
    with as_users_error():
        settings.check_features(dense, ids)
    extras = settings.weight, settings.offset, settings.group
    categories = _categories(ids, bags, settings, "text")
    return Columns(
        settings.label, dense, categories, _as_floats_too(settings.missing_values), settings.positive_label, *extras
    )


def _as_floats_too(marks: tuple[str, ...]) -> tuple[str, ...]:
    return (*marks, *(f"{mark}.0" for mark in marks if mark.removeprefix("-").isdecimal()))


def _role(name: str, values: pl.Series, settings: Table) -> inference.Role:
    """Keys under `data.features` show what a column is meant to be."""
    keys = settings.features[name].model_dump(exclude_none=True).keys() if name in settings.features else set()
    inferred = inference.role_of(name, values)
    if not keys and name == settings.group and inferred == "dense":
        return "categorical"
    if not keys or (inferred == "bag" and "separator" not in keys):
        return inferred
    return "dense" if keys & OF_NUMBERS else "categorical"


def _as_config(
    dense: Sequence[str], ids: Sequence[str], bags: dict[str, str | None], unique: list[str], rows: int
) -> str:
    data: dict[str, Any] = {"dense": list(dense), "categorical": list(ids)}
    if separated := {name: {"separator": separator} for name, separator in bags.items() if separator}:
        data["features"] = separated
    config = yaml.safe_dump({"data": data}, default_flow_style=None, sort_keys=False, allow_unicode=True, width=116)
    left_out = f"# Left out, being different in every row: {', '.join(unique)}\n" * bool(unique)
    return (
        f"# Inferred from the first {rows:,} rows. To fix or change it, copy it into your config.\n{left_out}{config}"
    )


def _categories(
    names: Sequence[str], bags: dict[str, str | None], settings: TextSource, form: KeyForm
) -> tuple[Category, ...]:
    sizes = per_feature(settings.table_sizes, len(names), "") if settings.table_sizes else [None] * len(names)
    categories = []
    for name, size in zip(names, sizes, strict=True):
        own = settings.feature(name)
        forms: dict[str | None, KeyForm] = {"rows": "decimal", "raw": "number_or_text" if form == "text" else form}
        separator = own.separator or bags.get(name)
        is_bag = bool(separator) or name in bags
        if own.keep_first and not is_bag:
            raise RecsysError(f"data.features.{name}.keep_first needs a bag; set data.features.{name}.separator")
        limit = size if own.encoding == "rows" else None
        categories.append(Category(name, forms.get(own.encoding, form), is_bag, separator, own.keep_first, limit))
    return tuple(categories)
