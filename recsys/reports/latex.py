"""The table as a LaTeX float, for `\\input`."""

import re

from recsys.reports import notes
from recsys.reports.comparison import Comparison
from recsys.reports.table import Column, columns_of, league_starts, spans
from recsys.reports.text import visible

_SPELLINGS = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # which a `\\` before them would take for its options
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "−": "$-$",
        "Δ": r"$\Delta$",
        "…": r"\dots{}",
        "\N{EN DASH}": r"\textendash{}",
    }
)


def as_latex(comparison: Comparison) -> str:
    columns, starts = columns_of(comparison), league_starts(comparison)
    top, rules, first = [], [], 1
    for over, under in spans(columns):
        top.append(rf"\multicolumn{{{len(under)}}}{{c}}{{{_escaped(over)}}}")
        rules += [rf"\cmidrule(lr){{{first}-{first + len(under) - 1}}}"] * bool(over)
        first += len(under)
    body = []
    for row in range(len(comparison.rows)):
        body += [r"\midrule"] * (row in starts) + [" & ".join(_cell(column, row) for column in columns) + r" \\"]
    left_out = [f"Left out: {notes.tally(comparison.left_out)}."] * bool(comparison.left_out)
    caption, *remarks = [*notes.legend(comparison), *notes.warnings(comparison), *left_out]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        f"% {visible(notes.origin(comparison))}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escaped(caption)}}}",
        r"\smallskip\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('l' if column.is_label else 'r' for column in columns)}}}",
        r"\toprule",
        " & ".join(top) + r" \\",
        " ".join(rules),
        " & ".join(_escaped(column.heading) for column in columns) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    if remarks:
        lines += [r"\par\smallskip{\footnotesize\raggedright", *map(_escaped, remarks), r"\par}"]
    return "\n".join([*lines, r"\end{table*}", ""])


def _cell(column: Column, row: int) -> str:
    text = column.cells[row]
    return _escaped(text if column.is_label else text.replace("-", "−")).replace(r" $\pm$ ", r"\,$\pm$\,")


def _escaped(text: str) -> str:
    """Two hyphens or commas would otherwise join into one sign."""
    return re.sub(r"([-,])(?=\1)", r"\1{}", visible(text).translate(_SPELLINGS))
