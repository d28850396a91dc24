"""The report as one HTML page, which needs no other file, no network and no script."""

import base64
from importlib import resources

import jinja2

from recsys.reports import notes
from recsys.reports.comparison import Comparison, metric_name
from recsys.reports.labels import NOTHING, heading_of, varying_keys, written
from recsys.reports.plots.calibration import plot_calibration
from recsys.reports.plots.drawing import off_scale, row_colours
from recsys.reports.plots.gates import plot_gates
from recsys.reports.plots.learning import plot_learning
from recsys.reports.plots.settings import plot_settings
from recsys.reports.table import columns_of, league_starts, spans
from recsys.reports.text import visible


def as_html(comparison: Comparison, scores_plot: str) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,  # a macro's markup is a subclass
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    template = environment.from_string(resources.files("recsys.reports").joinpath("page.html").read_text("utf-8"))
    columns, traits = columns_of(comparison), [group.traits for group in comparison.rows]
    plots = {
        "scores": scores_plot,
        "settings": plot_settings(comparison),
        "learning": plot_learning(comparison),
        "calibration": plot_calibration(comparison),
        "gates": plot_gates(comparison),
    }
    return template.render(
        comparison=comparison,
        metric=metric_name(comparison.metric),
        origin=notes.origin(comparison),
        legend=notes.legend(comparison),
        warnings=notes.warnings(comparison),
        curve_faults=notes.curve_faults(comparison),
        columns=columns,
        spans=spans(columns),
        league_starts=league_starts(comparison),
        off_scale=off_scale(comparison),
        all_coloured=len(row_colours(comparison)) == len(traits),
        # As images, their ids and styles cannot clash with each other's.
        plots={name: svg and base64.b64encode(svg.encode()).decode() for name, svg in plots.items()},
        tally=notes.tally(comparison.left_out),
        left_out=list(zip(comparison.left_out, comparison.describe_left_out(), strict=True)),
        differences={
            heading_of(key): [written(key, row[key]) if key in row else NOTHING for row in traits]
            for key in varying_keys(traits)
        },
    )
