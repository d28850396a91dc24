"""The files of `data=table`."""

import re
from collections.abc import Callable
from pathlib import Path

from recsys.config.sources import Table
from recsys.data.reading.fields import SourceFile
from recsys.data.reading.parquet import ParquetFile, is_parquet
from recsys.data.reading.streams import Stream
from recsys.data.reading.text import DELIMITERS, Dialect, TextFile
from recsys.errors import RecsysError, did_you_mean

MAX_LINE_BYTES = 1 << 20
_TITLE_RECORDS = 20


def open_table(path: Path, settings: Table, anchor: str, warn: Callable[[str], None]) -> SourceFile:
    """The header is the first line that names the column `anchor`."""
    if is_parquet(path):
        return ParquetFile.open(path)
    stream = Stream(path.absolute(), MAX_LINE_BYTES, settings.quotes)
    heads = {
        dialect: dialect.head() for dialect in (Dialect(path, stream, one) for one in settings.delimiter or DELIMITERS)
    }
    headers = [
        (record.line, -len(record.fields), dialect.delimiter, place)
        for dialect, head in heads.items()
        for place, record in enumerate(head[:_TITLE_RECORDS])
        if len(record.fields) > 1 and anchor.casefold() in map(str.casefold, record.fields)
    ]
    dialect, head = max(heads.items(), key=lambda tried: len(tried[1][0].fields))
    first = head[0].fields
    if settings.columns or (not headers and re.fullmatch(r"column_\d+", anchor)):
        names = settings.columns or [f"column_{i + 1}" for i in range(max(len(record.fields) for record in head[:2]))]
        # A label may be a word that also names its column, but a row would not hold two of the names.
        if len({*map(str.casefold, names)} & {*map(str.casefold, first)}) < 2:
            return TextFile.under(dialect, names, head, False, settings.decimal_comma)
        return TextFile.under(dialect, first, head, True, settings.decimal_comma)
    if not headers:
        hint = (
            did_you_mean(anchor, first)[:400] if len(first) > 1 else f"; is data.delimiter right for {first[0][:60]!r}?"
        )
        raise RecsysError(
            f"{path}, line {head[0].line + 1}: there is no column named {anchor}{hint.removesuffix('?')}"
            f"{'?' if hint.endswith('?') else '.'} If the file has no header, name its columns in data.columns"
        )
    line, _, delimiter, place = min(headers)
    if place:
        warn(f"{path}: the header is on line {line + 1}, and what stands above it is left out")
    head = heads[dialect := Dialect(path, stream, delimiter)][place:]
    return TextFile.under(dialect, head[0].fields, head, True, settings.decimal_comma)
