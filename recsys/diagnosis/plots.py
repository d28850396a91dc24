"""The plots of `explain`, from what its JSON holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from recsys.evaluation.metrics import Metrics
from recsys.reports.plots.drawing import COLOURS, GREY, as_svg, new_figure
from recsys.reports.text import shortened, visible

MOST_FEATURES = 30
_DASHED: dict[str, Any] = {"color": "#555555", "linewidth": 0.8, "linestyle": "--"}


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [shortened(visible(name), 44) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="y", visible=False)


def plot_importance(found: Mapping[str, Any], title: str) -> str:
    """A bar is grey where chance could explain it."""
    names = list(found["importance"])[:MOST_FEATURES]
    losses = [found["importance"][name] for name in names]
    errors = [2 * (found["importance_standard_error"][name] or 0) for name in names]
    colours = [COLOURS[0] if loss > error else GREY for loss, error in zip(losses, errors, strict=True)]
    with new_figure(0.8 + 0.24 * len(names), 9) as figure:
        axes = figure.subplots()
        axes.barh(range(len(names)), losses, 0.7, xerr=errors, color=colours, error_kw={"linewidth": 1, "capsize": 2})
        axes.axvline(0, color="#555555", linewidth=0.8)
        axes.set_xlabel(f"how much worse {visible(title)} gets when the feature is shuffled")
        _name_rows(axes, names)
        return as_svg(figure)


def plot_features(names: Sequence[str], found: Mapping[str, Any], large_drift: float) -> str:
    panels = {"missing": "rows without a value", "unseen": "ids not seen in training", "drift": "drift (PSI)"}
    with new_figure(0.8 + 0.24 * len(names), 9) as figure:
        for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
            values = [found[key].get(name, 0) for name in names]
            is_large = [key == "drift" and value > large_drift for value in values]
            axes.barh(range(len(names)), values, 0.7, color=[COLOURS[large] for large in is_large])
            axes.set(xlabel=title, xlim=(0, 1.05 * max(*values, large_drift if key == "drift" else 0.1)))
            if key == "drift":
                axes.axvline(large_drift, **_DASHED)
            else:
                axes.xaxis.set_major_formatter("{x:.0%}")
                axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
            _name_rows(axes, names)
        return as_svg(figure)


def plot_calibration(bins: Sequence[Metrics]) -> str:
    predicted, observed = ([one[key] for one in bins] for key in ("mean_prediction", "mean_label"))
    errors = [2 * (rate * (1 - rate) / one["rows"]) ** 0.5 for rate, one in zip(observed, bins, strict=True)]
    gaps = [rate - mean for rate, mean in zip(observed, predicted, strict=True)]
    with new_figure(3.2, 9) as figure:
        of_rates, of_gaps = figure.subplots(1, 2)
        for axes, values, title in (
            (of_rates, observed, "mean label"),
            (of_gaps, gaps, "mean label − mean prediction"),
        ):
            axes.errorbar(predicted, values, errors, fmt="o-", color=COLOURS[0], linewidth=1.1, markersize=3, capsize=2)
            axes.set(xlabel="mean prediction", ylabel=title)
        of_rates.axline((predicted[0], predicted[0]), slope=1, **_DASHED)
        of_gaps.axhline(0, **_DASHED)
        return as_svg(figure)


def plot_segments(segments: Sequence[Metrics], whole: float, title: str) -> str:
    scores, errors = [one["score"] for one in segments], [2 * one["standard_error"] for one in segments]
    with new_figure(0.8 + 0.26 * len(segments), 9) as figure:
        axes = figure.subplots()
        axes.errorbar(scores, range(len(segments)), xerr=errors, fmt="o", color=COLOURS[1], linewidth=1, capsize=2)
        axes.axvline(whole, **_DASHED)
        axes.set_xlabel(f"{visible(title)}; the dashed line is that of all rows")
        _name_rows(axes, [f"{one['column']}: {one['value']}" for one in segments])
        return as_svg(figure)
