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
        verbatim = file.chunks(Span(), wanted._replace(names=[*passed, *columns.names], missing_values=(), numbers=()))
        try:
            for chunk in file.chunks(Span(), wanted):
                fields = chunk.split()
                check_bags(fields, columns, "data.separator")
                values = convert(fields, file, columns)
                errors.add(take_note(fields, values, file, columns))
                texts = next(verbatim).split().table.get_columns()[: len(passed)] if passed else []
                own = values.table.drop("line", "count", "open_ended")
                yield Read(own, fields.table, pl.DataFrame(dict(zip(passed, texts, strict=True))))
        except BrokenFile as error:
            errors.add(Note(broken=error.without_remedy))
        errors.finish(warn)
