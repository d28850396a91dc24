"""The files of `data=criteo_tsv`: a label, 13 counts and 26 ids a line."""

import re
from pathlib import Path

from recsys.config.sources import CRITEO_IDS, CRITEO_NUMBERS, MISSING, CriteoTsv
from recsys.data.reading.fields import PADDING, SourceFile
from recsys.data.reading.parquet import ParquetFile, is_parquet
from recsys.data.reading.streams import Stream
from recsys.data.reading.text import DELIMITERS, Dialect, Record, TextFile
from recsys.errors import RecsysError

MAX_LINE_BYTES = 4096
LABEL = "label"
_NAMES = (LABEL, *CRITEO_NUMBERS, *CRITEO_IDS)
_FIRST_ID = 1 + len(CRITEO_NUMBERS)


def open_criteo(path: Path, settings: CriteoTsv, needs_label: bool = True) -> SourceFile:
    if is_parquet(path):
        return ParquetFile.open(path)
    # No field holds a separator, so quotes are only padding, and a stray one cannot swallow lines.
    stream = Stream(path.absolute(), MAX_LINE_BYTES, quotes=False)
    dialects = [Dialect(path, stream, one, PADDING + '"') for one in DELIMITERS]
    dialect, head = max(((one, one.head()) for one in dialects), key=lambda tried: len(tried[1][0].fields))
    first = head[0].fields
    lowered = [field.lower() for field in first]

    def fault(what: str) -> RecsysError:
        return RecsysError(f"{path}, line {head[0].line + 1}: {what}")

    if "i1" in lowered or LABEL in lowered[1:]:
        labelled_otherwise = lowered[1 : len(_NAMES)] == [name.lower() for name in _NAMES[1:]] and lowered[0] != "id"
        return TextFile.under(dialect, [LABEL, *first[1:]] if labelled_otherwise else first, head, has_header=True)
    if len(first) == 1:
        raise fault(f"expected {len(_NAMES)} fields between tabs or commas, got {first[0][:40]!r}")
    if _lacks_label(head):
        if needs_label:
            raise fault(
                "the label is missing: rows have 39 fields, as in Kaggle's test.txt, which only `predict` reads"
            )
        return TextFile.under(dialect, _NAMES[1:], head, has_header=False)
    if not settings.preprocessed and _looks_preprocessed(head):
        raise fault("the counts have fractions and the ids are decimal, so this is not raw; set data.preprocessed=true")
    words = all(re.match(r"[^\W\d]", field) and field not in MISSING for field in first[:_FIRST_ID])
    numbered = any(first == [str(start + i) for i in range(len(_NAMES))] for start in (0, 1))  # as pandas does
    return TextFile.under(dialect, _NAMES, head, has_header=(words or numbered) and len(first) >= len(_NAMES))


def _lacks_label(head: list[Record]) -> bool:
    """Rows without a label, unlike those that lost their last field, start oddly or have an id for the last count."""
    rows = [record.fields for record in head]
    shifted = any(row[0] not in ("0", "1") or len("".join(row[_FIRST_ID - 1 : _FIRST_ID])) == 8 for row in rows)
    return shifted and max(map(len, rows)) == len(_NAMES) - 1


def _looks_preprocessed(head: list[Record]) -> bool:
    """A preprocessed file would parse as raw, and have its logarithms taken twice."""
    fractions = any(re.search(r"\.\d*[1-9]", field) for record in head for field in record.fields[1:_FIRST_ID])
    return fractions and not any(re.search("[a-fA-F]", field) for record in head for field in record.fields[_FIRST_ID:])
