"""What is read from a source's files, and what is made of it before it is encoded. It is a part of the encoding."""

import dataclasses
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from recsys.config.events import TimeFeature
from recsys.config.sources import Table
from recsys.config.tasks import TaskSettings, given_chain

KeyForm = Literal["hexadecimal", "decimal", "text", "number_or_text"]
_OF_FORMAT_2 = Field(exclude_if=operator.not_)


@dataclass(frozen=True)
class Category:
    """How a categorical column's text becomes keys."""

    name: str
    form: KeyForm
    is_bag: bool = False
    separator: str | None = None
    keep_first: int | None = None
    limit: int | None = None  # keys must be below it
    respelt: Annotated[bool, _OF_FORMAT_2] = False  # times and fractions get one spelling
    decimal_comma: Annotated[bool, _OF_FORMAT_2] = False  # 38,5 is 38.5, wherever it comes from
    is_number: Annotated[bool, _OF_FORMAT_2] = False  # its files had it as floats or decimals, so 1.10 is 1.1
    keep_last: Annotated[int | None, _OF_FORMAT_2] = None
    shares: Annotated[str | None, _OF_FORMAT_2] = None  # the category whose vocabulary it has
    is_aligned: Annotated[bool, _OF_FORMAT_2] = False  # as text, nothing between two separators is an event too
    event: Annotated["Category | None", _OF_FORMAT_2] = None  # how each is read, of a history whose events are bags

    @property
    def is_history(self) -> bool:
        """In a history a missing id keeps its place, and there may be no id at all."""
        return self.is_bag and self.shares is not None

    @property
    def splits_text_at(self) -> str | None:
        """A history of lists may also come as text, joined by a bar."""
        is_free = self.is_history and not (self.event and self.event.separator == "|")
        return self.separator or ("|" if is_free else None)


@dataclass(frozen=True)
class Vector:
    name: str
    length: int
    separator: str | None = None  # null: commas, semicolons, bars or spaces


@dataclass(frozen=True)
class Clock:
    """How a column's text becomes a time, and the features that are taken from it."""

    column: str
    zone: str = "UTC"
    format: str | None = None
    features: tuple[TimeFeature, ...] = ()
    may_lack: bool = False  # a row that is only scored needs no time

    @classmethod
    def of(cls, settings: Table) -> "Clock | None":
        features = tuple(dict.fromkeys(settings.time_features))
        return cls(settings.time, settings.time_zone, settings.time_format, features) if settings.time else None


@dataclass(frozen=True)
class Label:
    """How a column's text becomes a task's label."""

    task: str
    column: str
    is_number: bool = False
    is_log: bool = False  # it must not be negative
    at_least: float | None = None
    positive_label: str | None = None
    given: tuple[str, ...] = ()  # the tasks before it, the nearest first. Where that is 0, a missing label is too

    @classmethod
    def of(cls, tasks: Mapping[str, TaskSettings]) -> tuple["Label", ...]:
        return tuple(
            cls(
                name,
                task.label,
                task.kind == "regression" or task.at_least is not None,
                task.transform == "log1p",
                task.at_least,
                task.positive_label,
                tuple(given_chain(tasks, name)[1:]),
            )
            for name, task in tasks.items()
        )


@dataclass(frozen=True)
class Join:
    name: str
    key: tuple[str, ...]
    right_key: tuple[str, ...]
    columns: tuple[str, ...]  # that it supplies


@dataclass(frozen=True)
class History:
    name: str
    of: str
    by: tuple[str, ...]
    where: Label | None = None


@dataclass(frozen=True)
class Columns:
    """What is read from a file. With `joins` or `histories` the values come from several, each with a part of these."""

    label: str | None
    numbers: tuple[str, ...]
    categories: tuple[Category, ...]
    missing_values: tuple[str, ...]
    positive_label: str | None = None
    weight: str | None = None
    offset: str | None = None
    group: str | None = None
    counts: bool = False  # the numbers must be whole: 1.696 would be a thousand and more, written another way
    own_missing_values: Annotated[dict[str, tuple[str, ...]], _OF_FORMAT_2] = dataclasses.field(default_factory=dict)
    labels: Annotated[tuple[Label, ...], _OF_FORMAT_2] = ()  # of `tasks`, in place of `label`
    vectors: Annotated[tuple[Vector, ...], _OF_FORMAT_2] = ()
    time: Annotated[Clock | None, _OF_FORMAT_2] = None
    joins: Annotated[tuple[Join, ...], _OF_FORMAT_2] = ()
    histories: Annotated[tuple[History, ...], _OF_FORMAT_2] = ()  # they are the last of `categories`
    # What joins and histories need of a row. They are not stored: `with_needs`, in events/parts.py, fills them in.
    keys: Annotated[tuple[str, ...], _OF_FORMAT_2] = ()  # the columns that rows are matched by
    marks: Annotated[tuple[Label, ...], _OF_FORMAT_2] = ()  # the `where` of each history
    ordered: Annotated[tuple[str, ...], _OF_FORMAT_2] = ()  # the categories by whose values equal times are ordered

    @property
    def label_names(self) -> list[str]:
        return [self.label] if self.label else [*dict.fromkeys(one.column for one in self.labels)]

    @property
    def reads_as_format_1(self) -> bool:
        """Whether typed values and escapes are read as they were when format 1 was written."""
        is_newer = self.keys or self.vectors or self.time  # a part may have no category
        return not is_newer and not any(category.respelt for category in self.categories)

    def missing_in(self, name: str) -> tuple[str, ...]:
        return self.own_missing_values.get(name, self.missing_values)

    def missing_numbers(self, name: str) -> list[float]:
        """A mark such as -999 is one however it is written, also where it comes as a number."""
        return [float(mark) for mark in self.missing_in(name) if re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", mark)]

    @property
    def names(self) -> list[str]:
        ids, vectors = (one.name for one in self.categories), (one.name for one in self.vectors)
        of_events = *self.keys, *(one.column for one in self.marks), self.time.column if self.time else None
        names = (*self.label_names, *self.numbers, *ids, self.weight, self.offset, self.group, *vectors, *of_events)
        return [name for name in dict.fromkeys(names) if name is not None]

    @property
    def added_names(self) -> set[str]:
        """The columns that joins and histories add to the log."""
        return {*(name for join in self.joins for name in join.columns), *(one.name for one in self.histories)}

    def without_truth(self) -> "Columns":
        """Returns only what a score depends on."""
        return dataclasses.replace(self, label=None, labels=(), weight=None, group=None)

    def as_given(self) -> "Columns":
        """Returns the columns of a file that has every feature itself, as an export's inputs do."""
        return dataclasses.replace(self, time=None, joins=(), histories=())

    def number_of(self, category: str) -> int:
        return [one.name for one in self.categories].index(category)
