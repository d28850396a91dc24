"""From the folders that a report names to its comparison and its files."""

import os
from pathlib import Path
from typing import NamedTuple

from recsys.config.report import Report
from recsys.config.tasks import metric_paths
from recsys.errors import RecsysError, did_you_mean
from recsys.reports import notes
from recsys.reports.chains import Chain, chains_of, without_earlier_days
from recsys.reports.comparison import Comparison, compare
from recsys.reports.finding import common_folder, find_runs
from recsys.reports.latex import as_latex
from recsys.reports.markdown import as_markdown
from recsys.reports.page import as_html, days_as_html
from recsys.reports.plots.days import plot_days
from recsys.reports.plots.scores import plot_scores
from recsys.reports.reading import LeftOut, Run, read_run
from recsys.reports.spreadsheet import days_as_csv, rows_as_csv, runs_as_csv
from recsys.reports.terminal import left_out_lines


class Findings(NamedTuple):
    comparison: Comparison | None  # None if no run has validation rows
    chains: list[Chain]
    left_out: list[LeftOut]


def gather(settings: Report) -> Findings:
    paths, faults = find_runs(settings.input)
    root = common_folder(settings.input)
    found = [read_run(path, path.name if path == root else os.path.relpath(path, root)) for path in paths]
    chains = chains_of(found := without_earlier_days(found), settings.metric)
    runs, left_out = [one for one in found if isinstance(one, Run)], [one for one in found if isinstance(one, LeftOut)]
    if chains and not runs:
        return Findings(None, chains, [one for one in left_out if one.status != "unvalidated"])
    if not runs:
        print("\n".join(left_out_lines(left_out)).lstrip(), flush=True)
        raise RecsysError(f"input: no run in {', '.join(settings.input)} can be reported ({notes.tally(left_out)})")
    metric = settings.metric
    if all(run.settings.tasks and metric not in metric_paths(run.settings.tasks) for run in runs) and metric == "auc":
        metric = runs[0].settings.trainer.monitor  # all their tasks are regressions
    if not any(metric in metric_paths(run.settings.tasks) for run in runs):
        known = {path for run in runs for path in metric_paths(run.settings.tasks)}
        raise RecsysError(f"metric: no run has {metric}" + did_you_mean(metric, known))
    comparison = compare(runs, left_out, metric, settings.baseline or (), faults)
    return Findings(comparison, chains, comparison.left_out)


def output_folder(settings: Report) -> Path:
    if settings.output:
        return Path(settings.output).expanduser()
    root = common_folder(settings.input)
    if root == root.parent:
        raise RecsysError("the inputs share no folder for the report; add output=DIR")
    return (root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root) / "report"


def files_of(findings: Findings) -> dict[str, str]:
    comparison, chains, _ = findings
    days = [(chain, plot_days(chain)) for chain in chains]
    of_days = {"days.csv": days_as_csv(chains), "days.svg": days[0][1]} if chains else {}
    if not comparison:
        return {"report.html": days_as_html(days), **of_days}
    plot = plot_scores(comparison)
    return {
        "report.html": as_html(comparison, plot, days),
        "report.md": as_markdown(comparison),
        "report.tex": as_latex(comparison),
        "report.csv": rows_as_csv(comparison),
        "runs.csv": runs_as_csv(comparison),
        "report.svg": plot,
        **of_days,
    }
