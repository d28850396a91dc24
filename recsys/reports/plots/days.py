"""A chain of days: how each was scored by the model of the day before, and how many of its ids were new."""

import numpy as np
from matplotlib.ticker import PercentFormatter

from recsys.reports.chains import Chain
from recsys.reports.comparison import metric_name
from recsys.reports.plots.drawing import COLOURS, as_svg, new_figure
from recsys.reports.text import shortened, visible

_MOST_TICKS, _MOST_MARKERS = 10, 60


def plot_days(chain: Chain) -> str:
    panels = {
        f"{metric_name(chain.metric)} before training on the day": chain.before,
        "calibration: mean prediction over mean label": chain.calibration,
        "share of ids that are new": chain.new_ids,
    }
    count = len(chain.days)
    with new_figure(7.0) as figure:
        score, calibration, new_ids = grid = figure.subplots(3, 1, sharex=True)
        for axes, (title, lines) in zip(grid, panels.items(), strict=True):
            for (name, values), colour in zip(lines.items(), COLOURS, strict=False):
                style = {"marker": "o" * (count <= _MOST_MARKERS), "markersize": 3.5, "linewidth": 1.2}
                axes.plot(np.array(values, float), color=colour, label=shortened(visible(name), 30), **style)
            if axes is not score and any(lines):
                names = [line.get_label() for line in axes.lines]  # given apart, or one such as _id is left out
                axes.legend(axes.lines, names, loc="center left", bbox_to_anchor=(1, 0.5))
            axes.set_title(visible(title))
        calibration.axhline(1, color="#555555", linewidth=0.8, linestyle="--", zorder=1)
        new_ids.set_ylim(bottom=0)
        new_ids.yaxis.set_major_formatter(PercentFormatter(1))
        ticks = range(0, count, -(-count // _MOST_TICKS))
        new_ids.set_xticks(ticks, [shortened(visible(chain.days[tick]), 24) for tick in ticks])
        return as_svg(figure)
