"""From a table's settings for times, vectors, joins and histories to their part of `Columns`."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from recsys.config.sources import Table
from recsys.data.choosing.column_samples import first_values
from recsys.data.columns import Category, Clock, Columns, History, Join, Label, Vector
from recsys.data.reading.derived import partitions_of
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.times import DATE_IN_DIGITS, calendar, parse_times
from recsys.data.reading.vectors import MAX_VECTOR_LENGTH, items_of
from recsys.errors import RecsysError


def check_clock(file: SourceFile, settings: Table, tell: Callable[[str], None]) -> None:
    """Refuses what would otherwise give features or a split that only look right."""
    if not (clock := Clock.of(settings)):
        return
    own = {name.casefold() for name in (*file.names, *partitions_of(file.path))} - {clock.column.casefold()}
    made = {"data.time_features": settings.time_features, "data.histories": settings.histories}
    for key, name in ((key, name) for key, names in made.items() for name in names if name.casefold() in own):
        remedy = "leave one out; data.categorical reads the file's own"
        raise RecsysError(f"{key} makes the feature {name}, but {file.path} has such a column; {remedy}")
    if not (settings.time_features or settings.valid_from or settings.test_from):
        return
    text = first_values([file], clock.column, settings.missing_values)
    if text.dtype != pl.String or text.is_empty():
        return
    if not settings.time_format:
        _refuse_other_numbers(text, file, settings)
    times = parse_times(text, clock).drop_nulls()
    are_dates = len(times) and (times % (900 * 10**9) == 0).all() and (calendar(times, clock, "hour") == 0).all()
    if are_dates and "hour" in settings.time_features:
        tell(f"warning: {settings.time} seems to hold dates alone, so the feature hour will always be 0")


def _refuse_other_numbers(text: pl.Series, file: SourceFile, settings: Table) -> None:
    if text.str.contains(r"^[3-5][0-9]{4}([.,][0-9]+)?$").all():
        raise RecsysError(
            f"{file.path}: {settings.time} has values such as {text[0]}, which look like a spreadsheet's count of "
            "days; save them as dates, or for seconds since 1970 set \"data.time_format='%s'\""
        )
    if text.str.contains(DATE_IN_DIGITS).all():
        digits = text.str.strip_suffix(".0")
        has_century = digits.str.contains("^(19[7-9]|20[0-4])[0-9](0[1-9]|1[0-2])").all()
        codes = "%Y%m%d%H%M%S"[: len(digits[0]) - 2] if has_century else "%y%m%d%H%M%S"[: len(digits[0])]
        if has_century or len(digits[0]) < 10:  # ten digits that start otherwise are as likely to be seconds
            raise RecsysError(
                f"{file.path}: {settings.time} has values such as {text[0]}, which look like dates in digits; set "
                f"\"data.time_format='{codes}'\", or for seconds since 1970 '%s'"
            )


def vector_of(name: str, files: Sequence[SourceFile], settings: Table) -> Vector:
    """Its length is the most usual one among the first rows that have it."""
    separator = settings.feature(name).separator
    lengths = items_of(first_values(files, name, settings.missing_values), separator).list.len().drop_nulls()
    if lengths.is_empty():
        raise RecsysError(f"data.vectors: {name} is empty in all of {files[0].path}")
    if (length := min(lengths.mode())) > MAX_VECTOR_LENGTH:
        raise RecsysError(f"data.vectors: {name} has {length:,} numbers, past the limit of {MAX_VECTOR_LENGTH:,}")
    return Vector(name, length, separator)


def histories_of(settings: Table, labels: Sequence[Label]) -> tuple[History, ...]:
    """Their `of` is as it is written, and not yet the name of a category."""
    return tuple(
        History(name, own.of, own.by, _mark(name, own.where, settings, labels) if own.where else None)
        for name, own in settings.histories.items()
    )


def _mark(history: str, where: str, settings: Table, labels: Sequence[Label]) -> Label:
    if task := next((one for one in labels if one.task == where), None):
        if task.is_number and task.at_least is None:
            raise RecsysError(f"data.histories.{history}.where needs a binary task, and {where} is a regression")
        return Label("", task.column, task.is_number, at_least=task.at_least, positive_label=task.positive_label)
    positive = [one.positive_label for one in labels if one.column == where] + [
        settings.positive_label if where == settings.label else None
    ]
    return Label("", where, positive_label=positive[0])


def with_events(columns: Columns, settings: Table, histories: Sequence[History], offered: Mapping[str, str]) -> Columns:
    """Adds the histories, as the last categories, and the joins. `offered` has the join of each side table's column."""
    by_name = {one.name.casefold(): one for one in columns.categories}
    categories, found = list(columns.categories), []
    for history in histories:
        if history.name.casefold() in map(str.casefold, columns.names):
            raise RecsysError(f"data.histories.{history.name}: there is a column of that name; choose another")
        if (of := by_name[history.of.casefold()]).is_history:
            raise RecsysError(f"data.histories.{history.name}.of: {of.name} is a history itself")
        found.append(dataclasses.replace(history, of=of.name))
        categories.append(_history_category(history.name, of, settings.histories[history.name].keep_last))
    keys = [*(key for one in settings.join.values() for key in one.key), *(key for one in histories for key in one.by)]
    for key in (key for key in keys if key.casefold() in by_name and by_name[key.casefold()].is_bag):
        raise RecsysError(f"{key} is a bag, so it cannot be the key of a join or the `by` of a history")
    needed = dict.fromkeys([*columns.names, *keys, *(one.where.column for one in histories if one.where)])
    suppliers = {name.casefold(): join for name, join in offered.items()}
    joins: list[Join] = []
    for name, own in settings.join.items():
        for key in (
            key for key in own.key if suppliers.get(key.casefold()) not in (None, *(one.name for one in joins))
        ):
            raise RecsysError(f"data.join.{name}.key: {key} comes from {suppliers[key.casefold()]}; list that first")
        supplied = tuple(column for column in needed if suppliers.get(column.casefold()) == name)
        joins.append(Join(name, own.key, own.right_key or own.key, supplied))
    roles = dict.fromkeys(columns.label_names, "label") | {
        columns.weight or "": "weight",
        columns.offset or "": "offset",
    }
    for name, role in roles.items():
        if supplier := suppliers.get(name.casefold()):
            raise RecsysError(f"the {role} {name} must be a column of the log, not of data.join.{supplier}")
    marks = {one.name: columns.own_missing_values[one.of] for one in found if one.of in columns.own_missing_values}
    return dataclasses.replace(
        columns,
        categories=tuple(categories),
        joins=tuple(joins),
        histories=tuple(found),
        own_missing_values=columns.own_missing_values | marks,
    )


def _history_category(name: str, of: Category, length: int) -> Category:
    event = dataclasses.replace(of, name=name, separator=of.separator or "|", shares=None) if of.is_bag else None
    own = {"separator": None, "keep_first": None, "keep_last": length, "shares": of.shares or of.name, "event": event}
    return dataclasses.replace(of, name=name, is_bag=True, is_aligned=True, **own)  # type: ignore[arg-type]
