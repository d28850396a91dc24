"""From a text source's settings, and its files, to what is read."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from recsys.config.data import per_feature
from recsys.config.sources import CRITEO_IDS, CRITEO_NUMBERS, CriteoTsv, Table, TextSource
from recsys.data.choosing.events import check_clock, histories_of, vector_of, with_events
from recsys.data.choosing.roles import choose_roles
from recsys.data.columns import Category, Clock, Columns, KeyForm, Label
from recsys.data.encoding import Encoding
from recsys.data.reading import criteo
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.side_files import Sides, offered_columns
from recsys.errors import RecsysError, as_users_error


def choose_columns(
    files: Sequence[SourceFile],
    training: Sequence[SourceFile],
    settings: TextSource,
    tell: Callable[[str], None],
    labels: tuple[Label, ...] = (),
    sides: Sides | None = None,
) -> Columns:
    """`files` are those of all splits."""
    if isinstance(settings, Table):
        return _of_table(files, training, settings, tell, labels, sides or {})
    assert isinstance(settings, CriteoTsv)
    categories = _categories(CRITEO_IDS, {}, settings, "decimal" if settings.preprocessed else "hexadecimal")
    counts = not settings.preprocessed and settings.dense_transform != "none"
    missing = _missing(settings, ("-1",) * settings.preprocessed)
    return Columns(
        criteo.LABEL, CRITEO_NUMBERS, categories, **missing, positive_label=settings.positive_label, counts=counts
    )


def inherit_columns(encoding: Encoding, settings: CriteoTsv | Table, labels: tuple[Label, ...]) -> Columns:
    """The features are the other run's. What is predicted from them is for the settings to say."""
    if encoding.columns is None or encoding.source != settings.kind:
        raise RecsysError(f"init_from: that run's encoding is for data={encoding.source}, not {settings.kind}")
    own = settings.model_dump(include={"label", "positive_label", "weight", "offset", "group"})
    own["label"] = None if labels else own.get("label", encoding.columns.label)
    own |= {"time": Clock.of(settings)} if isinstance(settings, Table) else {}
    tables = getattr(settings, "join", {})
    for join in (join for join in encoding.columns.joins if join.name not in tables):
        raise RecsysError(f"init_from: that run has a side table, so set data.join.{join.name}")
    joins = (
        dataclasses.replace(one, right_key=tables[one.name].right_key or one.key) for one in encoding.columns.joins
    )
    columns = dataclasses.replace(encoding.columns, **own, labels=labels, joins=tuple(joins))
    if columns.time and encoding.columns.reads_as_format_1:
        raise RecsysError("the other run's encoding is of format 1, which cannot take data.time; train afresh")
    features = {name.casefold() for name in (*columns.numbers, *(one.name for one in columns.categories))}
    if leaks := [name for name in columns.label_names if name.casefold() in features]:
        raise RecsysError(f"init_from: that run reads {leaks[0]} as a feature, so it cannot be a label")
    return columns


def _of_table(
    files: Sequence[SourceFile],
    training: Sequence[SourceFile],
    settings: Table,
    tell: Callable[[str], None],
    labels: tuple[Label, ...],
    sides: Sides,
) -> Columns:
    check_clock(training[0], settings, tell)
    histories, label_names = histories_of(settings, labels), [one.column for one in labels] or [settings.label or ""]
    outcomes = [one.where.column for one in histories if one.where]
    offered = offered_columns(training[0], sides, settings, _named(settings, [*label_names, *outcomes]))
    joined = {name: sides[join] for name, join in offered.items()}
    declared = [name for name in settings.categorical or () if name not in settings.histories]  # those are added last
    declared = declared or [one.of for one in histories]
    own = settings.model_copy(update={"categorical": settings.categorical and tuple(declared)})
    dense, ids, separators = choose_roles(files, training, own, label_names, tell, joined, outcomes)
    folded = {name.casefold(): own for name, own in joined.items()}

    def holders(name: str, log: Sequence[SourceFile] = training) -> Sequence[SourceFile]:
        return folded.get(name.casefold(), log)

    if not ids and not any((one := settings.feature(name)).buckets or one.boundaries for name in dense):
        raise RecsysError(
            f"{training[0].path} has no column of ids, and every model needs one; name one in data.categorical, or "
            "make ids of numbers with data.buckets=32, or of one with +data.features.NAME.buckets=32"
        )
    with as_users_error():
        settings.check_features(dense, ids, settings.vectors)
    lists = {name: None for name in ids if any(file.position(name) in file.lists for file in holders(name, files))}
    extras = settings.model_dump(include={"positive_label", "weight", "offset", "group"})
    categories = _categories(ids, lists | separators, settings, "text")
    categories = tuple(
        dataclasses.replace(
            one,
            decimal_comma=not one.is_bag and any(file.decimal_comma for file in holders(one.name)),
            is_number=all(file.position(one.name) in file.fractions for file in holders(one.name)),
        )
        for one in categories
    )
    extras |= {"vectors": tuple(vector_of(name, holders(name), settings) for name in settings.vectors)}
    extras |= _missing(settings) | {"labels": labels, "time": Clock.of(settings)}
    columns = Columns(None if labels else settings.label, dense, _with_owners(categories, settings), **extras)
    return with_events(columns, settings, histories, offered)


def _named(settings: Table, more: Sequence[str]) -> set[str]:
    """Returns the columns that some key names."""
    of_events = (name for one in settings.histories.values() for name in (one.of, *one.by))
    keys = (name for one in settings.join.values() for name in one.key)
    others = settings.group, settings.weight, settings.offset, *(one.shares for one in settings.features.values())
    features = *(settings.categorical or ()), *settings.dense, *settings.vectors, *settings.features
    names = *features, *settings.time_features, *of_events, *keys, *others, *more
    return {name.casefold() for name in names if name}


def _with_owners(categories: Sequence[Category], settings: Table) -> tuple[Category, ...]:
    """A category that shares a vocabulary reads ids as its owner does."""
    by_name, found = {one.name.casefold(): one for one in categories}, []
    for one in categories:
        if shares := settings.feature(one.name).shares:
            owner = by_name[shares.casefold()]
            found.append(dataclasses.replace(one, shares=owner.name, form=owner.form, limit=owner.limit))
        else:
            found.append(one)
    return tuple(found)


def _missing(settings: TextSource, more: tuple[str, ...] = ()) -> dict[str, Any]:
    """Returns the fields of `Columns` that mark missing values."""

    def as_floats_too(marks: tuple[str, ...]) -> tuple[str, ...]:
        return (*marks, *(f"{mark}.0" for mark in marks if mark.removeprefix("-").isdecimal()))

    own = {name: one.missing_values for name, one in settings.features.items() if one.missing_values is not None}
    return {
        "missing_values": as_floats_too(settings.missing_values + more),
        "own_missing_values": {name: as_floats_too(marks + more) for name, marks in own.items()},
    }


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
        if (own.keep_first or own.keep_last) and not is_bag:
            key = "keep_first" if own.keep_first else "keep_last"
            raise RecsysError(f"data.features.{name}.{key} needs a bag; set data.features.{name}.separator")
        limit = size if own.encoding == "rows" else None
        own_form, respelt = forms.get(own.encoding, form), isinstance(settings, Table)
        category = Category(name, own_form, is_bag, separator, own.keep_first, limit, respelt)
        categories.append(dataclasses.replace(category, keep_last=own.keep_last))
    return tuple(categories)
