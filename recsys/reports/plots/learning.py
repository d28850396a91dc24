"""Learning curves: a line for each run, in the colour of its row."""

import numpy as np
from matplotlib.axes import Axes

from recsys.reports.comparison import Comparison, metric_name
from recsys.reports.curves import Points
from recsys.reports.plots.drawing import GREY, add_legend, as_svg, keys_title, new_figure, row_colours, row_title


def plot_learning(comparison: Comparison) -> str | None:
    drawn = [curves for curves in comparison.curves.values() if len(curves.loss) or len(curves.valid)]
    if not drawn:
        return None
    by_epoch, colours = all(curves.epochs_per_step for curves in drawn), row_colours(comparison)
    with new_figure(4.6) as figure:
        valid, loss = figure.subplots(1, 2, sharex=True)
        greys: list[tuple[Axes, Points]] = []
        for row, group in enumerate(comparison.rows):
            for run in group.runs:
                curves = comparison.curves[run.path]
                scale = np.array([(by_epoch and curves.epochs_per_step) or 1, 1])
                for axes, points in ((valid, curves.valid * scale), (loss, curves.loss * scale)):
                    if row in colours:
                        _line(axes, points, colours[row], zorder=3 - row / len(comparison.rows))
                    else:
                        greys.append((axes, points))
                step, score = run.result.weights_step, run.score("valid", comparison.metric)
                if row in colours and len(curves.valid) and step is not None and score is not None:
                    valid.plot(
                        (step - run.result.start_step) * scale[0],
                        score,
                        "o",
                        color=colours[row],
                        markersize=4,
                        zorder=4,
                    )
        for axes in (valid, loss):
            _fix_scale(axes)
            axes.set_xlabel("epoch" if by_epoch else "step")
        for axes, points in greys:
            _line(axes, points, GREY, zorder=1)
        valid.set_title(f"validation {metric_name(comparison.metric)}")
        loss.set_title("training loss")
        entries = [(row_title(comparison, row), colour) for row, colour in colours.items()]
        add_legend(figure, entries + [("other rows", GREY)] * bool(greys), keys_title(comparison))
        return as_svg(figure)


def _fix_scale(axes: Axes) -> None:
    """Scales to the coloured lines drawn so far. A spike in the first steps, or a bad row, would flatten all else."""
    lines = [values for line in axes.lines if len(values := np.asarray(line.get_ydata()))]
    low, high = axes.get_ylim()
    if lines:
        typical = max(np.median(values) for values in lines)
        if 0 < 3 * typical < high:
            least = min(values.min() for values in lines)
            low, high = least - 0.1 * typical, 3 * typical
    axes.set_ylim(low, high)


def _line(axes: Axes, points: Points, colour: str, zorder: float) -> None:
    axes.plot(*points.T, color=colour, linewidth=1.1, alpha=0.85, marker="." * (len(points) == 1), zorder=zorder)
