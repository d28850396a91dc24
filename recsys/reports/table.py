"""The table as people read it: the same cells in the terminal, Markdown, LaTeX and HTML."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from recsys.config.tasks import MEANS
from recsys.evaluation.metrics import float_form
from recsys.reports.comparison import SPLIT_NAMES, Comparison, metric_name
from recsys.reports.groups import Group
from recsys.reports.labels import NOTHING, RowLabel, main_labels
from recsys.reports.spread import Spread
from recsys.reports.text import visible


@dataclass(frozen=True)
class Column:
    over: str  # the heading that it shares with its neighbours
    heading: str
    cells: list[str]
    is_label: bool = False  # holds users' text, and is flush left
    alone: str = ""  # its heading where there is no row for `over`, if not the two joined


def columns_of(comparison: Comparison) -> list[Column]:
    """Leaves out empty columns. Minor settings come last, so that they do not push the scores out of sight."""
    main = main_labels(comparison.labels)
    numbers = Column("", "#", [str(row + 1) for row in range(len(comparison.rows))], is_label=True)
    figures = [column for column in _figures(comparison) if set(column.cells) != {NOTHING}]
    return [numbers, *map(_setting, main), *figures, *(_setting(one) for one in comparison.labels if one not in main)]


def spans(columns: Sequence[Column]) -> list[tuple[str, list[Column]]]:
    return [(over, list(under)) for over, under in itertools.groupby(columns, lambda column: column.over)]


def league_starts(comparison: Comparison) -> set[int]:
    """Returns the rows that get a line above them."""
    return {row for row, (above, own) in enumerate(itertools.pairwise(comparison.leagues), 1) if above != own}


def _setting(label: RowLabel) -> Column:
    return Column("", visible(label.heading), list(map(visible, label.texts)), is_label=True)


def _figures(comparison: Comparison) -> Iterator[Column]:
    rows, every = comparison.rows, range(len(comparison.rows))
    yield Column("", "n", [_seeds(group) for group in rows])
    for split, over in SPLIT_NAMES.items():
        for shown, name in comparison.shown_metrics.items():
            yield Column(over, name, [_spread(group.score(split, shown)) for group in rows])
    if comparison.baseline is not None and len(rows) > 1:
        over = f"{metric_name(comparison.metric)} − baseline"
        for split, name in SPLIT_NAMES.items():
            cells = [_spread(comparison.above_baseline(row, split), "+") for row in every]
            cells[comparison.baseline] = "baseline" if split == "valid" else NOTHING
            yield Column(over, name, cells, alone=f"{name} {over}")
        yield Column(over, "pairs", [_number(comparison.pairs(row), "d") for row in every], alone="pairs")
    for metric, name in ((path, metric_name(path)) for path in MEANS):
        yield Column("published", name, [_number(group.published(metric), ".4f") for group in rows])
        gaps = [_mean(group.above_published(metric), "+z.4f") for group in rows]
        yield Column("published", "Δ", gaps, alone=f"Δ {name}")
    seconds = [group.seconds for group in rows]
    brief = any(one and one.mean < 10 for one in seconds)
    yield Column("", "seconds", [_mean(one, ",.1f" if brief else ",.0f") for one in seconds])
    yield Column("", "rows/s", [_mean(group.rows_per_second, ",.0f") for group in rows])


def _seeds(group: Group) -> str:
    count = len(group.runs)
    return f"{count} of {count + len(group.lost_seeds)}" if group.lost_seeds else str(count)


def _number(value: float | None, form: str) -> str:
    return NOTHING if value is None else format(value, form)


def _mean(spread: Spread | None, form: str) -> str:
    return _number(spread.mean if spread else None, form)


def _spread(spread: Spread | None, sign: str = "") -> str:
    form = ".4f" if sign or spread is None else float_form(spread.mean)
    mean = _mean(spread, f"{sign}z{form}")
    return mean if spread is None or spread.deviation is None else f"{mean} ± {spread.deviation:{form}}"
