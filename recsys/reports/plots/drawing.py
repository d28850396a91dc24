"""What the plots share: their look, which rows get a colour, and the way to SVG."""

import contextlib
import io
import statistics
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from recsys.reports.comparison import Comparison
from recsys.reports.labels import main_labels
from recsys.reports.text import shortened, visible
from recsys.tasks.task import merit

WIDTH_INCHES = 11.0
# Okabe and Ito's colours, which stay apart under colour blindness, with a brown for their yellow.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8c6d31")
GREY = "#c4c8cd"

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar
    "svg.fonttype": "none",  # the reader's fonts know more scripts than Matplotlib's
    "svg.hashsalt": "recsys",  # the same runs give the same file
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ebedf0",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextlib.contextmanager
def new_figure(height_inches: float, width_inches: float = WIDTH_INCHES) -> Iterator[Figure]:
    """Opens a figure in a style that the user's matplotlibrc does not reach."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does not support")
        yield Figure((width_inches, height_inches))


def as_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return text.getvalue()


def row_title(comparison: Comparison, row: int) -> str:
    """Returns a row's number and values. The keys stand once, in `keys_title`."""
    values = ", ".join(label.texts[row] for label in main_labels(comparison.labels))
    return f"({row + 1})  {shortened(visible(values), 44)}"


def keys_title(comparison: Comparison) -> str:
    return shortened(visible(", ".join(label.heading for label in main_labels(comparison.labels))), 100)


def row_colours(comparison: Comparison) -> dict[int, str]:
    """Gives colours to the baseline and the best rows of each league, as far as they go."""
    leagues = comparison.leagues
    by_merit = sorted(
        range(len(leagues)), key=lambda row: (row != comparison.baseline, row - leagues.index(leagues[row]))
    )
    return dict(zip(sorted(by_merit[: len(COLOURS)]), COLOURS, strict=False))


def off_scale(comparison: Comparison) -> set[int]:
    """Returns the rows whose loss would squeeze all others into a point. They get an arrow at the edge."""
    metric = comparison.metric
    means = {row: score.mean for row, group in enumerate(comparison.rows) if (score := group.score("valid", metric))}
    if merit(metric, 1) > 0 or not means:
        return set()
    limit = 3 * statistics.median(means.values())
    return {row for row, mean in means.items() if mean > limit}


def add_legend(owner: Figure | Axes, entries: Sequence[tuple[str, str]], title: str) -> None:
    """Lists titles and colours below a figure, in as many columns as fit, or in a free corner of a panel."""
    handles = [Line2D([], [], color=colour, linewidth=2.5) for _, colour in entries]
    texts = [text for text, _ in entries]
    if isinstance(owner, Axes):
        owner.legend(handles, texts, title=title, fontsize=8, title_fontsize=8, frameon=True, edgecolor="none")
    else:
        columns = max(1, min(len(texts), 4, 140 // (max(map(len, texts)) + 8)))
        owner.legend(handles, texts, title=title, loc="outside lower center", ncols=columns)
