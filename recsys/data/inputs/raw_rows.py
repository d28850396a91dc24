"""The original text of scored rows, in any column of their files or of the run's side tables, to segment them by."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.config.sources import CriteoTsv, Table
from recsys.data.columns import Columns, Join
from recsys.data.cuts import cut_rows
from recsys.data.events.parts import ColumnPart, with_needs
from recsys.data.hashing import hash_rows
from recsys.data.key_index import KeyIndex
from recsys.data.paths import KEYS, files_named, files_of, named_paths
from recsys.data.reading.fields import BrokenFile, SourceFile, Span, Wanted, bare_series
from recsys.data.reading.keys import keys_of
from recsys.data.reading.opening import open_file
from recsys.data.reading.reader import read_values
from recsys.data.reading.side_files import Sides, open_side
from recsys.data.reading.values import key_category, with_decimal_point
from recsys.data.remote import local, mirror_in, with_local_paths
from recsys.data.time_cuts import cut_by_time
from recsys.errors import RecsysError, did_you_mean

Texts = dict[str, pl.Series]  # text, or lists of it, with null for a missing value


@dataclass(frozen=True)
class RawRows:
    files: Sequence[SourceFile]
    columns: Columns
    settings: CriteoTsv | Table  # the run's
    newer: Sides = field(default_factory=dict)  # in place of the run's side tables
    numbers: NDArray[np.int64] | None = None  # of the scored rows among those of the files; None: all, in order

    @classmethod
    def of_split(cls, settings: CriteoTsv | Table, columns: Columns, split: str) -> "RawRows":
        """Finds a run's held-out rows in its files, by ordering and cutting those as preparing did."""
        table, part = settings if isinstance(settings, Table) else None, ColumnPart.of_log(with_needs(columns))
        clock = columns.time if table and table.splits_by_time else None
        files, counts, orders, times = {}, {}, {}, {}
        for source, paths in named_paths(with_local_paths(settings, None)).items():
            opened = (open_file(path, settings, _quiet, columns.labels) for path in files_of(paths, KEYS[source]))
            files[source] = [file for file in opened if not file.is_empty]
            keys = [_sort_keys(file, part, bool(clock)) for file in files[source]]
            counts[source], every = [len(own) for own in keys], pl.concat(keys).with_row_index("row")
            every = every.sort("time", "lot", maintain_order=True) if clock else every
            orders[source], times[source] = every["row"].to_numpy().astype(np.int64), every["time"].to_numpy()
        if table and clock:
            cuts, _ = cut_by_time(times["train"], {name: sum(own) for name, own in counts.items()}, table, clock)
        else:
            cuts, _ = cut_rows(counts, settings)
        cut = cuts[split]
        return cls(files[cut.source], columns, settings, numbers=orders[cut.source][cut.pick(0, cut.stop)[1]])

    def check(self, name: str, key: str) -> None:
        """Refuses a column that there is no text for."""
        if all(file.has(name) for file in self.files) or self._holder(name, key):
            return
        if name in (one.name for one in self.columns.histories):
            raise RecsysError(f"{key}: {name} is a history, which has no one value for a row")
        lacking = next(file for file in self.files if not file.has(name))
        known = {*filter(None, lacking.names), *self.columns.added_names}
        raise RecsysError(f"{key}: {lacking.path} has no column named {name}{did_you_mean(name, known)[:400]}")

    def texts(self, names: Sequence[str], rows: NDArray[np.int64] | None = None) -> Texts:
        """Returns these checked columns of the scored rows, or of some of them."""
        if self.numbers is not None:
            rows = self.numbers if rows is None else self.numbers[rows]
        return self._traced(names, rows)

    def _traced(self, names: Sequence[str], rows: NDArray[np.int64] | None) -> Texts:
        own = [name for name in names if all(file.has(name) for file in self.files)]
        found, wanted = self._read(self.files, own, rows), dict[Join, list[str]]()
        for name in (name for name in names if name not in own):
            if (join := self._holder(name, name)) is None:
                raise RecsysError(f"{self.files[0].path} has no column named {name}")
            wanted.setdefault(join, []).append(name)
        for join, taken in wanted.items():
            side, left = self._read(self._side(join), [*join.right_key, *taken], None), self._traced(join.key, rows)
            right_keys = [self._keys(side[name], name) for name in join.right_key]
            left_keys = [self._keys(left[name], name) for name in join.key]
            places = KeyIndex(right_keys).find(left_keys)
            places[np.min(left_keys, axis=0) == 0] = len(right_keys[0])
            found |= {name: side[name].extend_constant(None, 1).gather(places) for name in taken}
        return found

    def _keys(self, text: pl.Series, name: str) -> NDArray[np.int64]:
        return keys_of(text, key_category(name), self.columns.missing_in(name)).fill_null(0).cast(pl.Int64).to_numpy()

    def _holder(self, name: str, key: str) -> Join | None:
        """A side table that is gone is to blame only if the run took this column from it."""
        for join in self.columns.joins:
            try:
                if all(file.has(name) for file in self._side(join)):
                    return join
            except RecsysError as error:
                if name in join.columns:
                    remedy = f"add the column to the input, or give +data.join.{join.name}.path=FILE"
                    raise RecsysError(f"{key}: the text of {name} is in a side table ({error}); {remedy}") from None
        return None

    def _side(self, join: Join) -> Sequence[SourceFile]:
        assert isinstance(self.settings, Table)
        key = f"data.join.{join.name}.path"
        copies = local(self.settings.join[join.name].path, mirror_in(self.settings.cache_dir), key, None)
        return self.newer.get(join.name) or open_side(join.name, files_named(copies, key), self.settings, _quiet)

    def _read(self, files: Sequence[SourceFile], names: Sequence[str], rows: NDArray[np.int64] | None) -> Texts:
        if not (names := list(dict.fromkeys(names))):
            return {}
        wanted = Wanted.of(self.columns)._replace(names=names, numbers=(), ids=())
        ascending, parts, first = None if rows is None else np.sort(rows), [], 0
        for file in files:
            with _faults_of(file):
                for chunk in file.chunks(Span(), wanted):
                    table = chunk.split().table[:, : len(names)]
                    start, first = first, first + len(table)
                    if ascending is not None:
                        table = table[ascending[slice(*ascending.searchsorted([start, first]))] - start]
                    parts.append(pl.DataFrame([with_decimal_point(text, file) for text in table]))
        table = pl.concat(parts, how="vertical_relaxed")
        table = table if ascending is None or rows is None else table[ascending.searchsorted(rows)]
        return {name: self._bare(text, name) for name, text in zip(names, table, strict=True)}

    def _bare(self, text: pl.Series, name: str) -> pl.Series:
        is_text = text.dtype == pl.String
        return bare_series(text, self.columns.missing_in(name)) if is_text else text


def _quiet(_: str) -> None:
    """Whoever scores the rows has warned of them already."""


@contextlib.contextmanager
def _faults_of(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except BrokenFile as error:
        raise RecsysError(f"{file.path}: {error.without_remedy.what}") from None


def _sort_keys(file: SourceFile, part: ColumnPart, by_time: bool) -> pl.DataFrame:
    frames = (part.placed(one.values) for one in read_values([file], part.columns, _quiet))
    if not by_time:
        return pl.DataFrame({"time": np.zeros(sum(map(len, frames)), np.int8)})
    return pl.concat(pl.DataFrame({"time": frame["time"], "lot": hash_rows(frame)}) for frame in frames)
