"""Files to checked values in one pass, here and now. Preparing does the same in jobs that are remembered."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from recsys.data.columns import Columns
from recsys.data.reading.fields import BrokenFile, SourceFile, Span, Wanted
from recsys.data.reading.notes import FileErrors, Note, SourceErrors, take_note
from recsys.data.reading.values import check_bags, convert


class Read(NamedTuple):
    """One chunk of a file."""

    values: pl.DataFrame  # by slot
    texts: pl.DataFrame  # one column for each of the names that were read
    passed: pl.DataFrame


def read_values(
    files: Sequence[SourceFile], columns: Columns, warn: Callable[[str], None], passed: Sequence[str] = ()
) -> Iterator[Read]:
    """Also gives the text of the `passed` columns, as it stands. Some faults show only at the end of a file."""
    source = SourceErrors(0, columns)
    for file in files:
        errors, wanted = FileErrors(file, source), Wanted.of(columns)
        verbatim = _PassedColumns(file, wanted, passed)
        try:
            for chunk in file.chunks(Span(), wanted):
                fields = chunk.split()
                check_bags(fields, columns, "data.separator")
                values = convert(fields, file, columns)
                errors.add(take_note(fields, values, file, columns))
                own = values.table.drop("line", "count", "open_ended")
                yield Read(own, fields.table, verbatim.next_rows(len(fields.table)))
        except BrokenFile as error:
            errors.add(Note(broken=error.without_remedy))
        errors.finish(warn)


class _PassedColumns:
    """A second pass over a file. Its chunks may end on other rows than the first's, since they go by bytes."""

    def __init__(self, file: SourceFile, wanted: Wanted, names: Sequence[str]) -> None:
        both = wanted._replace(names=[*names, *wanted.names], missing_values=(), numbers=())
        self._tables = (chunk.split().table[:, : len(names)] for chunk in file.chunks(Span(), both))
        self._names, self._ahead = names, list[pl.DataFrame]()

    def next_rows(self, rows: int) -> pl.DataFrame:
        if not self._names:
            return pl.DataFrame()
        try:
            while (held := sum(map(len, self._ahead))) < rows or not self._ahead:
                self._ahead.append(next(self._tables))
        except BrokenFile as error:  # its rows count from the end of these, which are noted already
            raise BrokenFile(error.fault.line + held - rows, error.without_remedy.what) from None
        table = pl.concat(self._ahead, how="vertical_relaxed")
        self._ahead = [table[rows:]]
        return pl.DataFrame(dict(zip(self._names, table[:rows], strict=True)))
