"""Whether the probabilities come true on the validation rows."""

import numpy as np

from recsys.reports.comparison import Comparison
from recsys.reports.curves import Points
from recsys.reports.groups import Group
from recsys.reports.plots.drawing import add_legend, as_svg, keys_title, new_figure, row_colours, row_title


def plot_calibration(comparison: Comparison) -> str | None:
    """Draws two panels for the one label, and two for each binary task."""
    colours = row_colours(comparison)
    names = dict.fromkeys(["", *(name for row in colours for name in comparison.rows[row].runs[0].result.valid.tasks)])
    found = {name: {row: bins for row in colours if (bins := _bins(comparison.rows[row], name))} for name in names}
    if not (panels := {name: lines for name, lines in found.items() if lines}):
        return None
    with new_figure(1.2 + 3.4 * len(panels)) as figure:
        grid = figure.subplots(len(panels), 2, sharex="row", squeeze=False)
        for (rates, gaps), (name, lines) in zip(grid, panels.items(), strict=True):
            for row, own in reversed(lines.items()):
                for predicted, observed in (bins.T for bins in own):
                    for axes, values in ((rates, observed), (gaps, observed - predicted)):
                        axes.plot(predicted, values, "o-", color=colours[row], linewidth=1.1, markersize=3)
            middle = float(np.mean(rates.get_xlim()))
            rates.axline((middle, middle), slope=1, color="#555555", linewidth=0.8, linestyle="--", zorder=1)
            gaps.axhline(0, color="#555555", linewidth=0.8, linestyle="--", zorder=1)
            rates.set(title=f"{name or 'click'} rate", xlabel="mean prediction")
            gaps.set(title=f"{name or 'click'} rate − mean prediction", xlabel="mean prediction")
        drawn = (row for row in colours if any(row in lines for lines in panels.values()))
        add_legend(figure, [(row_title(comparison, row), colours[row]) for row in drawn], keys_title(comparison))
        return as_svg(figure)


def _bins(group: Group, task: str) -> list[Points]:
    """Returns each bin's mean over the seeds, or each seed's own bins if ties gave them different numbers."""
    scores = (run.result.valid.tasks.get(task) if task else run.result.valid for run in group.runs)
    tables = [
        np.array([(one.mean_prediction, one.mean_label) for one in own.calibration])
        for own in scores
        if own and own.calibration
    ]
    return [np.mean(tables, axis=0)] if len({len(table) for table in tables}) == 1 else tables
