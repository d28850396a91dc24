"""The files of `data=table`."""

import re
from collections.abc import Callable
from pathlib import Path

from recsys.config.sources import Table
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.parquet import ParquetFile, is_parquet
from recsys.data.reading.streams import Stream
from recsys.data.reading.text import DELIMITERS, Dialect, Record, TextFile
from recsys.errors import RecsysError, did_you_mean

MAX_LINE_BYTES = 1 << 20
_TITLE_RECORDS = 20


def open_table(path: Path, settings: Table, anchor: str, warn: Callable[[str], None]) -> SourceFile:
    """The header is the first line that names the column `anchor`. Unless that is the label, it may be absent."""
    if is_parquet(path):
        return ParquetFile.open(path)
    stream = Stream(path.absolute(), MAX_LINE_BYTES, bool(settings.quotes))
    escape = "\\" if settings.quotes == "backslash" else None
    dialects = [Dialect(path, stream, one, escape=escape) for one in settings.delimiter or DELIMITERS]
    heads = {dialect: dialect.head() for dialect in dialects}
    headers = [
        (dialect, place)
        for dialect, head in heads.items()
        for place, record in enumerate(head[:_TITLE_RECORDS])
        if (len(record.fields) > 1 or (len(head) > 1 and place == 0))
        and anchor.casefold() in map(str.casefold, record.fields)
    ]
    if settings.columns or not headers:
        dialect = max(dialects, key=lambda one: len(heads[one][0].fields))
        return _under_given_names(dialect, heads[dialect], settings, anchor)
    dialect, place = max(headers, key=lambda at: (len((one := heads[at[0]][at[1]]).fields), -one.line))
    head = heads[dialect][place:]
    if place:
        warn(f"{path}: the header is on line {head[0].line + 1}, and what stands above it is left out")
    return TextFile.under(dialect, head[0].fields, head, True, settings.decimal_comma)


def _under_given_names(dialect: Dialect, head: list[Record], settings: Table, anchor: str) -> TextFile:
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
    if anchor != settings.label and widest == len(names) - 1:
        names = [name for name in names if name != settings.label]
    return TextFile.under(dialect, names, head, False, settings.decimal_comma)
