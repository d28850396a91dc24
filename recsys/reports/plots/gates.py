"""How each task's gate spreads over the experts."""

import numpy as np

from recsys.reports.comparison import Comparison
from recsys.reports.plots.drawing import COLOURS, WIDTH_INCHES, as_svg, new_figure, row_colours, row_title
from recsys.reports.text import shortened


def plot_gates(comparison: Comparison) -> str | None:
    """Draws each row's first seed: experts have no order, so a mean over seeds would blur them."""
    scores = {row: comparison.rows[row].runs[0].result.valid.tasks for row in row_colours(comparison)}
    panels = {row: gates for row, own in scores.items() if (gates := {n: t.gate for n, t in own.items() if t.gate})}
    if not panels:
        return None
    heights = [0.9 + 0.32 * len(gates) for gates in panels.values()]
    with new_figure(sum(heights), WIDTH_INCHES * 0.7) as figure:
        grid = figure.subplots(len(panels), 1, squeeze=False, height_ratios=heights)[:, 0]
        for axes, (row, gates) in zip(grid, panels.items(), strict=True):
            experts = list(dict.fromkeys(expert for gate in gates.values() for expert in gate))
            shares = np.array([[gate.get(expert, np.nan) for expert in experts] for gate in gates.values()])
            axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
            for (task, expert), share in np.ndenumerate(shares):
                if not np.isnan(share) and len(experts) <= 24:
                    colour = "white" if share > 0.6 else COLOURS[6]
                    axes.text(expert + 0.5, task + 0.5, f"{share:.2f}", ha="center", va="center", color=colour)
            axes.set_xticks(np.arange(len(experts)) + 0.5, experts, rotation=90 * (len(experts) > 12))
            axes.set_yticks(np.arange(len(gates)) + 0.5, [shortened(name, 24) for name in gates])
            axes.set(title=row_title(comparison, row), ylim=(len(gates), 0))
            axes.grid(visible=False)
        return as_svg(figure)
