"""The files of `data=table`."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from recsys.config.sources import Table
from recsys.data.reading.derived import partitions_of
from recsys.data.reading.fields import MAX_FIELD_BYTES, SourceFile
from recsys.data.reading.parquet import ParquetFile, is_parquet
from recsys.data.reading.streams import Stream
from recsys.data.reading.text import DELIMITERS, RARER_DELIMITERS, Dialect, Record, TextFile
from recsys.errors import RecsysError, did_you_mean

_TITLE_RECORDS = 20


def open_table(
    path: Path, settings: Table, anchor: str, warn: Callable[[str], None], labels: Sequence[str] = ()
) -> SourceFile:
    """The header is the first line that names the column `anchor`. Unless that is a label, they may be absent."""
    if is_parquet(path):
        return ParquetFile.open(path)
    stream = Stream(path.absolute(), MAX_FIELD_BYTES, bool(settings.quotes))
    backslash = settings.quotes == "backslash"
    delimiters = [settings.delimiter] if settings.delimiter else DELIMITERS
    heads = {(dialect := Dialect(path, stream, one, backslash=backslash)): dialect.head() for one in delimiters}
    for rarer in () if settings.delimiter else RARER_DELIMITERS:
        if _leads_every_line(rarer, list(heads.values()), len(settings.columns or ())):
            dialect = Dialect(path, stream, rarer, backslash=backslash)
            heads = {dialect: dialect.head()}
    is_partition = anchor.casefold() in map(str.casefold, partitions_of(path))
    headers = [
        (dialect, place)
        for dialect, head in heads.items()
        for place, record in enumerate(head[:_TITLE_RECORDS])
        if (len(record.fields) > 1 or (len(head) > 1 and place == 0))
        and (anchor.casefold() in map(str.casefold, record.fields) or (is_partition and place == 0))
    ]
    if settings.columns or not headers:
        dialect = max(heads, key=lambda one: len(heads[one][0].fields))
        return _under_given_names(dialect, heads[dialect], settings, anchor, {*labels, settings.label} - {None})
    dialect, place = max(headers, key=lambda at: (len((one := heads[at[0]][at[1]]).fields), -one.line))
    head = heads[dialect][place:]
    if place:
        warn(f"{path}: the header is on line {head[0].line + 1}, and what stands above it is left out")
    return TextFile.under(dialect, head[0].fields, head, True, settings.decimal_comma)


def _leads_every_line(delimiter: str, heads: list[list[Record]], columns: int) -> bool:
    """A rarer delimiter may be part of an id, so it must come before any usual one, and those must not fit."""
    widths = ({len(record.fields) for record in head} for head in heads)
    if any(len(own) == 1 < min(own) and (not columns or own == {columns}) for own in widths):
        return False
    return all(delimiter in record.fields[0] for head in heads for record in head[:2])


def _under_given_names(
    dialect: Dialect, head: list[Record], settings: Table, anchor: str, labels: set[str | None]
) -> TextFile:
    first, widest = head[0].fields, max(len(record.fields) for record in head)
    if not settings.columns and not re.fullmatch(r"column_\d+", anchor):
        hint = did_you_mean(anchor, first)[:400] if first[1:] else f"; is data.delimiter right for {first[0][:60]!r}?"
        raise RecsysError(
            f"{dialect.path}, line {head[0].line + 1}: there is no column named {anchor}{hint} "
            "(if the file has no header, name its columns in data.columns)"
        )
    names = settings.columns or [f"column_{i + 1}" for i in range(max(len(record.fields) for record in head[:2]))]
    # A label may be a word that also names its column, but a row would not hold two of the names.
    if len({*map(str.casefold, names)} & {*map(str.casefold, first)}) >= 2:
        return TextFile.under(dialect, first, head, True, settings.decimal_comma)
    if anchor not in labels and widest == len(names) - len(labels):
        names = [name for name in names if name not in labels]
    return TextFile.under(dialect, names, head, False, settings.decimal_comma)
