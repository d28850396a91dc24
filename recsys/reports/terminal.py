"""The report as the command prints it."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.cells import cell_len

from recsys.reports import notes
from recsys.reports.chains import Chain
from recsys.reports.comparison import Comparison
from recsys.reports.reading import LeftOut
from recsys.reports.table import Column, columns_of, league_starts, spans
from recsys.reports.text import visible

_GAP = "  "
_MOST_LISTED = 20


def as_text(comparison: Comparison, width: int) -> str:
    """A table that is too wide goes on below itself, with its labels again, or if they are long its numbers."""
    columns = [
        column if column.is_label else replace(column, cells=[cell.replace(" ± ", "±") for cell in column.cells])
        for column in columns_of(comparison)
    ]
    labels, starts = list(itertools.takewhile(lambda column: column.is_label, columns)), league_starts(comparison)
    repeated = labels if _width(labels) <= width / 3 else labels[:1]
    first, *parts = _parts(columns[len(labels) :])
    panels = [[*labels, *first]]
    for part in parts:
        if _width([*panels[-1], *part]) > width:
            panels.append([*repeated])
        panels[-1] += part
    lines = [line for panel in panels for line in (*_lines(panel, starts), "")]
    for note in notes.legend(comparison):
        lines += textwrap.wrap(visible(note), width, break_long_words=False, break_on_hyphens=False)
    return "\n".join([*lines, *left_out_lines(comparison.left_out)])


def days_as_text(chain: Chain) -> str:
    """Shows the last days."""
    columns = [replace(column, cells=column.cells[-_MOST_LISTED:]) for column in chain.columns()]
    last = f" (the last {_MOST_LISTED} of {len(chain.days):,})" * (len(chain.days) > _MOST_LISTED)
    return "\n".join([visible(f"{chain.title}{last}:"), "", *_lines(columns, set())])


def left_out_lines(left_out: Sequence[LeftOut]) -> list[str]:
    if not left_out:
        return []
    lines = [f"  {one.name}: {one.status}: {one.reason}" for one in left_out[:_MOST_LISTED]]
    more = [f"  and {len(left_out) - _MOST_LISTED} more"] * (len(left_out) > _MOST_LISTED)
    return [visible(line) for line in ("", f"Left out ({notes.tally(left_out)}):", *lines, *more)]


def _parts(columns: Sequence[Column]) -> list[list[Column]]:
    """Groups what stays together: a heading's columns, with n before the first, and time and speed after the last."""
    parts: list[list[Column]] = [[]]
    for over, under in spans([column for column in columns if not column.is_label]):
        if over and any(column.over for column in parts[-1]):
            parts.append([])
        parts[-1] += under
    return parts + [[column] for column in columns if column.is_label]


def _width(columns: Sequence[Column]) -> int:
    return max(map(cell_len, _lines(columns, set())))


def _lines(columns: Sequence[Column], starts: set[int]) -> Iterator[str]:
    top, stacks = [], []
    for over, under in spans(columns):
        widths = [max(map(cell_len, [column.heading, *column.cells])) for column in under]
        room = sum(widths) + len(_GAP) * (len(under) - 1)
        widths[0] += max(len(over) - room, 0)
        top.append((f" {over} ".center(room, "─") if over and room > len(over) + 3 else over).rjust(room))
        stacks += [
            [_padded(text, width, column.is_label) for text in (column.heading, *column.cells)]
            for column, width in zip(under, widths, strict=True)
        ]
    if any(column.over for column in columns):
        yield _GAP.join(top).rstrip()
    for row, cells in enumerate(zip(*stacks, strict=True), -1):
        if row in starts:
            yield ""
        yield _GAP.join(cells).rstrip()


def _padded(text: str, width: int, left: bool) -> str:
    spaces = " " * (width - cell_len(text))
    return text + spaces if left else spaces + text
