"""Whether the probabilities come true on the validation rows."""

import numpy as np

from recsys.reports.comparison import Comparison
from recsys.reports.curves import Points
from recsys.reports.groups import Group
from recsys.reports.plots.drawing import add_legend, as_svg, keys_title, new_figure, row_colours, row_title


def plot_calibration(comparison: Comparison) -> str | None:
    colours = row_colours(comparison)
    lines = {row: bins for row in colours if (bins := _bins(comparison.rows[row]))}
    if not lines:
        return None
    with new_figure(4.6) as figure:
        rates, gaps = figure.subplots(1, 2, sharex=True)
        for row, own in reversed(lines.items()):
            for predicted, observed in (bins.T for bins in own):
                for axes, values in ((rates, observed), (gaps, observed - predicted)):
                    axes.plot(predicted, values, "o-", color=colours[row], linewidth=1.1, markersize=3)
        middle = float(np.mean(rates.get_xlim()))
        rates.axline((middle, middle), slope=1, color="#555555", linewidth=0.8, linestyle="--", zorder=1)
        gaps.axhline(0, color="#555555", linewidth=0.8, linestyle="--", zorder=1)
        rates.set(title="click rate", xlabel="mean prediction")
        gaps.set(title="click rate − mean prediction", xlabel="mean prediction")
        add_legend(figure, [(row_title(comparison, row), colours[row]) for row in lines], keys_title(comparison))
        return as_svg(figure)


def _bins(group: Group) -> list[Points]:
    """Each bin's mean over the seeds. Where tied scores gave them different numbers of bins, each has its own line."""
    tables = [
        np.array([(one.mean_prediction, one.mean_label) for one in run.result.valid.calibration])
        for run in group.runs
        if run.result.valid.calibration
    ]
    return [np.mean(tables, axis=0)] if len({len(table) for table in tables}) == 1 else tables
