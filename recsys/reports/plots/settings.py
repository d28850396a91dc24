"""The validation score against each setting that was swept."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from recsys.data.paths import natural_order
from recsys.reports.comparison import Comparison, metric_name
from recsys.reports.groups import FINGERPRINT, REVISION
from recsys.reports.labels import NOTHING, RowLabel
from recsys.reports.plots.drawing import COLOURS, WIDTH_INCHES, add_legend, as_svg, new_figure, off_scale
from recsys.reports.text import shortened, visible

_MOST_PANELS, _MOST_TICKS = 12, 8


def plot_settings(comparison: Comparison) -> str | None:
    labels = [label for label in comparison.labels if label.key not in ("name", FINGERPRINT, REVISION)]
    swept = sorted(labels, key=lambda label: -len(set(label.texts)))[:_MOST_PANELS]
    if len(comparison.rows) < 2 or not swept:
        return None
    across = len(swept) if len(swept) <= 3 else 2 if len(swept) == 4 else 3
    down = -(-len(swept) // across)
    with new_figure(3.6 * down, WIDTH_INCHES if across > 1 else 6.5) as figure:
        grid = figure.subplots(down, across, sharey=True, squeeze=False)
        for axes, label in zip(grid.flat, swept, strict=False):
            _draw(axes, comparison, label)
        for axes in grid.flat[len(swept) :]:
            axes.remove()
        for axes in grid[:, 0]:
            axes.set_ylabel(f"validation {metric_name(comparison.metric)}")
        return as_svg(figure)


def suggests_log(values: Sequence[float]) -> bool:
    """Returns whether the values lie more evenly on a logarithmic axis than on a linear one."""
    points = np.unique(np.array(values, np.float64))
    if len(points) < 3 or points[0] <= 0 or points[-1] < 4 * points[0]:
        return False

    def unevenness(places: np.ndarray) -> float:
        return float(np.abs((places - places[0]) / np.ptp(places) - np.linspace(0, 1, len(places))).mean())

    return unevenness(np.log(points)) < unevenness(points)


def _draw(axes: Axes, comparison: Comparison, label: RowLabel) -> None:
    scores = {
        row: score
        for row, group in enumerate(comparison.rows)
        if label.key in group.traits and (score := group.score("valid", comparison.metric))
    }
    axes.set_xlabel(shortened(visible(label.heading), 50))
    if not scores:
        return
    numbers = {row: score for row, score in scores.items() if type(label.values[row]) in (int, float)}
    if len(numbers) < len(scores) and len({label.values[row] for row in numbers}) > _MOST_TICKS:
        scores = numbers
        axes.set_xlabel(f"{axes.get_xlabel()}, where it is a number")
    numeric = len(numbers) == len(scores)
    places = (_number_axis if numeric else _category_axis)(axes, label, list(scores))
    for row in sorted(off_scale(comparison) & scores.keys()):
        axes.plot(places[row], 0.985, "^", color=COLOURS[0], markersize=5, transform=axes.get_xaxis_transform())
        del scores[row]
    others = [other for other in comparison.labels if other is not label]
    series = collections.defaultdict(list)
    for row in sorted(scores, key=places.__getitem__):
        series[comparison.leagues[row], ", ".join(other.texts[row] for other in others)].append(row)
    # In a grid, rows that agree in all else make a line. In a search none do.
    in_colour = len(series) <= len(COLOURS) and len(series) < len(scores)
    entries = []
    for number, key in enumerate(sorted(series, key=lambda key: min(series[key]))):
        rows, colour = series[key], COLOURS[number if in_colour else 0]
        axes.errorbar(
            [places[row] for row in rows],
            [scores[row].mean for row in rows],
            [scores[row].deviation or 0 for row in rows],
            fmt="o" + ("" if len(rows) > 2 * _MOST_TICKS else "-" if numeric else ":"),
            color=colour,
            alpha=1 if in_colour else 0.7,
            linewidth=1.1,
            markersize=4,
        )
        entries.append((shortened(visible(key[1] or NOTHING), 30), colour))
    for row in scores:
        if row == comparison.leagues.index(comparison.leagues[row]):
            axes.plot(places[row], scores[row].mean, "o", color="#222222", markerfacecolor="none", markersize=11)
    if in_colour and others:
        add_legend(axes, entries, shortened(visible(", ".join(other.heading for other in others)), 40))


def _number_axis(axes: Axes, label: RowLabel, rows: list[int]) -> dict[int, float]:
    places = {row: float(label.values[row]) for row in rows}
    ticks = {places[row]: label.texts[row] for row in rows}
    if logarithmic := suggests_log(list(ticks)):
        axes.set_xscale("log")
        narrow = max(ticks) < 100 * min(ticks)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if narrow else (1,), numticks=_MOST_TICKS))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))  # the usual one writes TeX
        axes.xaxis.set_minor_formatter(NullFormatter())
    spots = np.sort(np.log(list(ticks)) if logarithmic else np.array(list(ticks)))
    if len(ticks) <= _MOST_TICKS and np.all(np.diff(spots) >= np.ptp(spots) / 10):
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.xaxis.set_minor_locator(NullLocator())
    return places


def _category_axis(axes: Axes, label: RowLabel, rows: list[int]) -> dict[int, float]:
    numbers = {label.texts[row]: label.values[row] for row in rows if type(label.values[row]) in (int, float)}
    texts = sorted(
        {label.texts[row] for row in rows},
        key=lambda text: (text not in numbers, numbers.get(text, 0), natural_order(Path(text))),
    )
    shown = [shortened(visible(text), 24) for text in texts]
    crowded = len(shown) * max(map(len, shown)) > 40
    axes.set_xticks(range(len(texts)), shown, rotation=30 * crowded, ha="right" if crowded else "center")
    axes.set_xlim(-0.5, len(texts) - 0.5)
    return {row: texts.index(label.texts[row]) for row in rows}
