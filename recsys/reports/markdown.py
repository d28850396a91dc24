"""The report in GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence

from recsys.reports import notes
from recsys.reports.comparison import Comparison
from recsys.reports.table import columns_of
from recsys.reports.text import visible

# An underscore between letters or digits is no emphasis, and names are easier to read without a backslash there.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def as_markdown(comparison: Comparison) -> str:
    columns = columns_of(comparison)
    headings = [column.alone or f"{column.over} {column.heading}".strip() for column in columns]
    cells = zip(*(column.cells for column in columns), strict=True)
    parts = [
        _table(headings, ["---" if column.is_label else "--:" for column in columns], cells),
        "\n".join(map(_escaped, notes.legend(comparison))),
        *(f"**Warning:** {_escaped(warning)}" for warning in notes.warnings(comparison)),
        _escaped(notes.origin(comparison)),
    ]
    if comparison.left_out:
        described = zip(comparison.left_out, comparison.describe_left_out(), strict=True)
        rows = ([one.name, about, one.status, one.reason] for one, about in described)
        parts.append(_table(["left out", "settings", "status", "reason"], ["---"] * 4, rows))
    return "\n\n".join(parts) + "\n"


def _table(headings: Sequence[str], rules: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(_escaped, headings), rules, *(map(_escaped, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text))
