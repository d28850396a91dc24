"""Files to checked values in one pass, here and now. Preparing does the same in jobs that are remembered."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from recsys.data.columns import Columns
from recsys.data.reading.fields import BrokenFile, SourceFile, Span, Wanted
from recsys.data.reading.notes import FileErrors, Note, SourceErrors, take_note
from recsys.data.reading.values import check_bags, convert


class Read(NamedTuple):
    values: pl.DataFrame
    texts: pl.DataFrame  # one column for each of the names that were read
    passed: pl.DataFrame


def read_values(
    files: Sequence[SourceFile], columns: Columns, warn: Callable[[str], None], passed: Sequence[str] = ()
) -> Iterator[Read]:
    """Some faults show only at the end of a file."""
    source = SourceErrors(0, columns)
    for file in files:
        errors, wanted = FileErrors(file, source), Wanted.of(columns)
        both = wanted._replace(names=[*passed, *columns.names], missing_values=(), numbers=())
        verbatim = (chunk.split().table[:, : len(passed)] for chunk in file.chunks(Span(), both))
        ahead: list[pl.DataFrame] = []
        try:
            for chunk in file.chunks(Span(), wanted):
                fields = chunk.split()
                check_bags(fields, columns, "data.separator")
                values = convert(fields, file, columns)
                errors.add(take_note(fields, values, file, columns))
                texts = _next_rows(verbatim, ahead, len(fields.table), file) if passed else []
                own = values.table.drop("line", "count", "open_ended")
                yield Read(own, fields.table, pl.DataFrame(dict(zip(passed, texts, strict=True))))
        except BrokenFile as error:
            errors.add(Note(broken=error.without_remedy))
        errors.finish(warn)


def _next_rows(
    tables: Iterator[pl.DataFrame], ahead: list[pl.DataFrame], rows: int, file: SourceFile
) -> list[pl.Series]:
    """The chunks of text are the same whichever columns are read. Those of typed files go by the columns' bytes."""
    if getattr(file, "inner", file).unit == "line":
        return next(tables).get_columns()
    held = sum(map(len, ahead))
    try:
        while held < rows:
            ahead.append(next(tables))
            held += len(ahead[-1])
    except BrokenFile as error:  # its rows count from the end of these, which are noted already
        raise BrokenFile(error.fault.line + held - rows, error.without_remedy.what) from None
    table = pl.concat(ahead, how="vertical_relaxed")
    ahead[:] = [table[rows:]]
    return table[:rows].get_columns()
