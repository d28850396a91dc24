"""Columns that a file does not hold itself: what its folders are named, and what the calendar says of its times."""

import dataclasses
import functools
import re
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from recsys.data.columns import Clock
from recsys.data.reading import times
from recsys.data.reading.fields import Chunk, Fields, SourceFile, Span, Wanted, bare
from recsys.errors import RecsysError

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(path: Path) -> dict[str, str]:
    """Returns what folders such as date=2022-04-22 say of the file. Hive escapes odd characters as URLs do."""
    named = (re.fullmatch(r"([^=]+)=(.*)", folder) for folder in path.absolute().parent.parts)
    pairs = (map(urllib.parse.unquote, found.groups()) for found in named if found)
    return {name: "" if value == _NO_PARTITION else value for name, value in pairs}


def with_derived(file: SourceFile, clock: Clock | None = None) -> SourceFile:
    """A column of the file itself comes first, unless it is the time, after which a feature is named."""
    named = partitions_of(file.path) if file.is_stored else {}
    partitions = {name.casefold(): value for name, value in named.items() if not file.has(name)}
    features: tuple[str, ...] = ()
    if clock and (file.has(clock.column) or clock.column.casefold() in partitions):
        features = tuple(name for name in clock.features if not file.has(name) or name == clock.column.casefold())
    if not partitions and not features:
        return file
    own = {field.name: getattr(file, field.name) for field in dataclasses.fields(SourceFile)}
    return Derived(**own, inner=file, partitions=partitions, clock=clock, features=features)


@dataclass(frozen=True)
class Derived(SourceFile):
    """`names` has the file's own columns alone, so these are read only where a setting names them."""

    inner: SourceFile
    partitions: dict[str, str]
    clock: Clock | None
    features: tuple[str, ...]

    @property
    def width(self) -> int:
        return self.inner.width

    @property
    def _added(self) -> list[str]:
        return [*self.features, *self.partitions]

    def fault(self, line: int, what: str) -> RecsysError:
        return self.inner.fault(line, what)

    def has(self, name: str) -> bool:
        return name.casefold() in self._added or super().has(name)

    def position(self, name: str) -> int:
        if name.casefold() in self._added:
            return len(self.names) + self._added.index(name.casefold())
        return super().position(name)

    def spans(self) -> list[Span]:
        return dataclasses.replace(self.inner, path=self.path).spans()

    def chunks(self, span: Span, wanted: Wanted) -> Iterator[Chunk]:
        needs = [self._source_of(name) for name in wanted.names]
        stored = [name for name in dict.fromkeys(needs) if name.casefold() not in self.partitions]
        stored = stored or [next(filter(None, self.names))]  # for the number of rows
        own = wanted._replace(names=stored, numbers=[name for name in wanted.numbers if name in stored])
        for chunk in dataclasses.replace(self.inner, path=self.path).chunks(span, own):
            yield Chunk(chunk.done, functools.partial(self._split, chunk, stored, wanted))

    def _source_of(self, name: str) -> str:
        return self.clock.column if self.clock and name.casefold() in self.features else name

    def _split(self, chunk: Chunk, stored: list[str], wanted: Wanted) -> Fields:
        fields = chunk.split()

        def text_of(name: str) -> pl.Series:
            if name in stored:
                return fields.table.to_series(stored.index(name))
            value = pl.repeat(self.partitions[name.casefold()], len(fields.table), dtype=pl.String)
            return pl.select(bare(value, wanted.missing_values)).to_series()

        parsed = functools.cache(lambda clock: times.parse_times(text_of(clock.column), clock))
        texts = (
            times.calendar(parsed(self.clock), self.clock, name.casefold()).cast(pl.String)
            if self.clock and name.casefold() in self.features
            else text_of(name)
            for name in wanted.names
        )
        columns = [text.rename(f"c{i}") for i, text in enumerate(texts)]
        return dataclasses.replace(fields, table=pl.DataFrame([*columns, *fields.table[:, len(stored) :]]))
