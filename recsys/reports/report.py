"""The `report` command."""

import os
import shutil
import sys
from pathlib import Path

from recsys.config.report import Report
from recsys.errors import RecsysError
from recsys.reports import notes
from recsys.reports.comparison import Comparison, compare
from recsys.reports.finding import common_folder, find_runs
from recsys.reports.latex import as_latex
from recsys.reports.markdown import as_markdown
from recsys.reports.output import write_files
from recsys.reports.page import as_html
from recsys.reports.plots.scores import plot_scores
from recsys.reports.reading import LeftOut, Run, read_run
from recsys.reports.spreadsheet import rows_as_csv, runs_as_csv
from recsys.reports.terminal import as_text, left_out_lines
from recsys.reports.text import visible


def report(settings: Report) -> None:
    try:
        comparison = gather(settings)
        text = as_text(comparison, shutil.get_terminal_size((120, 24)).columns)
        try:
            write_files(folder := _output_folder(settings), _files(comparison))
            text += "\n\n" + visible(f"Wrote {folder / 'report.html'} and report.md, .tex, .csv, .svg and runs.csv")
        finally:  # a folder that cannot be written does not cost the table, nor a closed pipe the files
            print(text, flush=True)
            for warning in (*notes.warnings(comparison), *notes.curve_faults(comparison)):
                print(f"warning: {visible(warning)}", file=sys.stderr)
    except RecsysError as error:
        raise RecsysError(visible(str(error))) from None


def gather(settings: Report) -> Comparison:
    paths, faults = find_runs(settings.input)
    root = common_folder(settings.input)
    found = [read_run(path, path.name if path == root else os.path.relpath(path, root)) for path in paths]
    runs, left_out = [one for one in found if isinstance(one, Run)], [one for one in found if isinstance(one, LeftOut)]
    if not runs:
        print("\n".join(left_out_lines(left_out)).lstrip(), flush=True)
        raise RecsysError(f"input: no run in {', '.join(settings.input)} can be reported ({notes.tally(left_out)})")
    return compare(runs, left_out, settings.metric, settings.baseline or (), faults)


def _output_folder(settings: Report) -> Path:
    if settings.output:
        return Path(settings.output).expanduser()
    root = common_folder(settings.input)
    if root == root.parent:
        raise RecsysError("the inputs share no folder for the report; add output=DIR")
    return (root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root) / "report"


def _files(comparison: Comparison) -> dict[str, str]:
    plot = plot_scores(comparison)
    return {
        "report.md": as_markdown(comparison),
        "report.tex": as_latex(comparison),
        "report.csv": rows_as_csv(comparison),
        "runs.csv": runs_as_csv(comparison),
        "report.svg": plot,
        "report.html": as_html(comparison, plot),
    }
