"""The main plot: the table's rows from top to bottom, with each seed, the mean and the published figure."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from recsys.reports.comparison import SPLIT_NAMES, Comparison, metric_name
from recsys.reports.plots.drawing import COLOURS, as_svg, keys_title, new_figure, off_scale, row_title
from recsys.reports.reading import Split
from recsys.reports.spread import Spread
from recsys.reports.table import league_starts

_OURS, _THEIRS, _SEED = COLOURS[0], COLOURS[1], "#8a9099"


def plot_scores(comparison: Comparison) -> str:
    rows, metric, name = comparison.rows, comparison.metric, metric_name(comparison.metric)
    every = range(len(rows))
    scores = {f"{text} {name}": [group.score(split, metric) for group in rows] for split, text in SPLIT_NAMES.items()}
    split: Split = "test" if any(scores[f"test {name}"]) else "valid"
    differences = {
        f"{SPLIT_NAMES[split]} − baseline": [comparison.above_baseline(row, split) for row in every],
        "test − published": [group.above_published(metric) for group in rows],
    }
    panels = {title: spreads for title, spreads in (scores | differences).items() if any(spreads)}
    panels = panels or {f"validation {name} is undefined": [None] * len(rows)}
    far = off_scale(comparison)
    published = [(value, row) for row in every if (value := rows[row].published(metric))]
    with new_figure(1.3 + len(rows) * (0.34 if len(rows) <= 12 else 0.21)) as figure:
        grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        several = any(len(group.runs) > 1 for group in rows)
        marks = {"mean ± standard deviation": Line2D([], [], color=_OURS, marker="o", markersize=5)} if several else {}
        marks |= {"one seed": Line2D([], [], color=_SEED, marker="|", linestyle="")} if several else {}
        marks |= {"off the scale": Line2D([], [], color=_OURS, marker=">", linestyle="")} if far else {}
        for axes, (title, spreads) in zip(grid, panels.items(), strict=True):
            _draw(axes, spreads, far)
            axes.set_title(title)
            for start in league_starts(comparison):
                axes.axhline(start - 0.5, color="#777777", linewidth=0.8)
            if title in differences:
                axes.axvline(0, color=_THEIRS if title.endswith("published") else "#555555", linewidth=1, zorder=1)
            elif title.startswith("test") and published:
                (marks["published"],) = axes.plot(
                    *zip(*published, strict=True), "D", color=_THEIRS, markerfacecolor="none", markersize=7
                )
        grid[0].set_yticks(every, [row_title(comparison, row) for row in every])
        grid[0].set_ylim(len(rows) - 0.5, -0.5)
        if [label.key for label in comparison.labels] != ["name"]:
            figure.suptitle(f"Rows by {keys_title(comparison)}", x=0.005, ha="left", fontsize=9, color="#555555")
        if marks:
            figure.legend(marks.values(), marks, loc="outside lower center", ncols=len(marks))
        return as_svg(figure)


def _draw(axes: Axes, spreads: Sequence[Spread | None], far: set[int]) -> None:
    known = {row: spread for row, spread in enumerate(spreads) if spread}
    for row in sorted(far & known.keys()):
        if known[row].mean > 0:
            axes.plot(0.985, row, ">", color=_OURS, markersize=5, transform=axes.get_yaxis_transform())
            del known[row]
    seeds = [(value, row) for row, spread in known.items() for value in spread.values if len(spread.values) > 1]
    if seeds:
        axes.plot(*zip(*seeds, strict=True), "|", color=_SEED, markersize=11)
    means, deviations = [one.mean for one in known.values()], [one.deviation or 0 for one in known.values()]
    axes.errorbar(means, list(known), xerr=deviations, fmt="o", color=_OURS, markersize=4.5, zorder=3)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.margins(x=0.08)
    axes.tick_params(axis="y", length=0)
