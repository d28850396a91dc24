"""What can only be judged over a whole file or source, from notes of its chunks."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from recsys.data.columns import Columns
from recsys.data.reading.fields import Fault, Fields, SourceFile
from recsys.data.reading.values import Values
from recsys.errors import RecsysError, counted

_USUAL_DIGITS = 8
_CUT_OFF = "It looks cut off; fetch it again"


@dataclass(frozen=True)
class Note:
    """A note says what one chunk held. `rows` counts the short ones too, and not the bad ones."""

    lines: int = 0
    rows: int = 0
    last_line: int | None = None
    bad_rows: int = 0
    faults: list[Fault] = field(default_factory=list)
    short_rows: int = 0
    first_short: Fault | None = None
    short_widths: list[int] = field(default_factory=list)  # of the short rows that end in a line break
    unfinished_width: int | None = None  # of the one that does not
    open_ended: bool = False
    negatives: dict[str, int] = field(default_factory=dict)
    task_negatives: dict[str, dict[str, int]] = field(default_factory=dict)
    broken: Fault | None = None


def take_note(fields: Fields, values: Values, file: SourceFile, columns: Columns) -> Note:
    table = values.table
    short = table.select("line", "count").filter(pl.col("count") < len(file.names))
    unfinished = fields.unfinished and fields.lines - 1 in short["line"][-1:]
    return Note(
        short_widths=short["count"][: len(short) - unfinished].unique().to_list(),
        unfinished_width=short["count"][-1] if unfinished else None,
        lines=fields.lines,
        rows=len(table),
        last_line=fields.table["line"][-1] if len(fields.table) else None,
        bad_rows=values.bad_rows,
        faults=values.faults,
        short_rows=len(short),
        first_short=Fault(short[0, 0], f"{short[0, 1]} fields, expected {len(file.names)}") if len(short) else None,
        open_ended=table["open_ended"].any(),
        negatives=values.negatives.get("", {}),
        task_negatives={task: own for task, own in values.negatives.items() if task},
        broken=_cut_id(fields.table, file, columns) if fields.unfinished else None,
    )


def _cut_id(table: pl.DataFrame, file: SourceFile, columns: Columns) -> Fault | None:
    """A last line without a line break may have been cut inside an id, and would still parse."""
    for category in columns.categories:
        if category.form == "hexadecimal" and file.position(category.name) == table["count"][-1] - 1:
            text = table[f"c{columns.names.index(category.name)}"]
            shortest = min(text[:-1].drop_nulls().str.len_bytes(), default=_USUAL_DIGITS)
            if text[-1] and len(text[-1]) < shortest:
                return Fault(
                    table["line"][-1], f"the file ends in the middle of {category.name} ({text[-1]!r}). {_CUT_OFF}"
                )
    return None


class SourceErrors:
    """Counts the bad rows of all files. With `positive_label`, any other word is no click, so they must agree on it."""

    def __init__(self, max_bad_rows: int, columns: Columns) -> None:
        self._most, self._count = max_bad_rows, 0
        named = {"": columns.positive_label} | {one.task: one.positive_label for one in columns.labels}
        self.negatives: dict[str, list[str]] = {task: [] for task, positive in named.items() if positive is not None}
        self._examples: list[RecsysError] = []

    def add(self, count: int, examples: list[RecsysError]) -> None:
        self._count += count
        self._examples = (self._examples + examples)[:3]
        if self._count > self._most == 0:
            raise self._examples[0]
        if self._count > self._most:
            raise RecsysError(
                f"more than data.max_bad_rows={self._most:,} rows are bad; the first is {self._examples[0]}"
            )

    def report(self, warn: Callable[[str], None]) -> None:
        if self._count:
            warn(f"skipped {counted(self._count, 'bad row')}" + "".join(f"\n  {one}" for one in self._examples))


class FileErrors:
    """Takes a file's notes in order.

    It tells a file whose trailing separators were stripped from a broken one. Stripping shortens every row that ends in
    missing values. So short rows are sound only when there are several, some row is whole, and none is open-ended.
    """

    def __init__(self, file: SourceFile, source: SourceErrors) -> None:
        self._file, self._source = file, source
        self._line, self._last_line = file.first_line, 0
        self._rows = self._short_rows = self._counted_short = 0
        self._first_short: Fault | None = None
        self._open_ended = False
        self._negatives = dict(source.negatives)
        self._short_widths: set[int] = set()

    def add(self, note: Note) -> None:
        file, start = self._file, self._line
        self._source.add(note.bad_rows, [file.fault(start + line, what) for line, what in note.faults])
        if note.broken:
            raise file.fault(start + note.broken.line, note.broken.what)
        for task, negatives in ({"": note.negatives} | note.task_negatives).items():
            first, key = self._negatives.setdefault(task, []), f"tasks.{task}" if task else "data"
            for negative, line in negatives.items():
                first[:] = first or [negative]
                if first != [negative]:
                    what = f"the label is {negative!r} here and {first[0]!r} before, and neither is the click"
                    raise file.fault(
                        start + line, f"{what}; there must be two classes, of which {key}.positive_label is one"
                    )
        self._short_widths.update(note.short_widths)
        # Among stripped rows a cut one would pass, unless it is held to their widths.
        if note.unfinished_width and self._short_widths and note.unfinished_width not in self._short_widths:
            what = f"{note.unfinished_width} fields, expected {len(file.names)}, and the file ends here. {_CUT_OFF}"
            raise file.fault(start + (note.last_line or 0), what)
        if note.first_short and not self._first_short:
            self._first_short = Fault(start + note.first_short.line, note.first_short.what)
        self._rows, self._short_rows = self._rows + note.rows, self._short_rows + note.short_rows
        self._open_ended |= note.open_ended
        self._last_line = self._last_line if note.last_line is None else start + note.last_line
        self._line += note.lines
        if self._open_ended and self._first_short and self._first_short.line < self._last_line:
            self._count_short_as_bad()

    def finish(self, warn: Callable[[str], None]) -> bool:
        """Returns whether the short rows are to be kept."""
        if self._rows == 0:
            raise RecsysError(f"{self._file.path} holds no rows")
        if self._short_rows in (1, self._rows) or self._open_ended:
            self._count_short_as_bad()
            return False
        if self._short_rows:
            lost = "rows have lost their trailing separators; those values count as missing"
            warn(f"{self._file.path}: {self._short_rows:,} {lost}")
        return True

    def _count_short_as_bad(self) -> None:
        if self._first_short:
            line, what = self._first_short
            fault = self._file.fault(
                line, f"{what}, and the file ends here. {_CUT_OFF}" if line == self._last_line else what
            )
            self._source.add(self._short_rows - self._counted_short, [] if self._counted_short else [fault])
            self._counted_short = self._short_rows
