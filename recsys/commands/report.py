"""The `report` command."""

import shutil
import sys

from recsys.config.report import Report
from recsys.errors import RecsysError
from recsys.reports import notes
from recsys.reports.output import write_files
from recsys.reports.report import files_of, gather, output_folder
from recsys.reports.terminal import as_text
from recsys.reports.text import visible


def report(settings: Report) -> None:
    try:
        comparison = gather(settings)
        text = as_text(comparison, shutil.get_terminal_size((120, 24)).columns)
        try:
            write_files(folder := output_folder(settings), files_of(comparison))
            text += "\n\n" + visible(f"Wrote {folder / 'report.html'} and report.md, .tex, .csv, .svg and runs.csv")
        finally:  # a folder that cannot be written does not cost the table, nor a closed pipe the files
            print(text, flush=True)
            for warning in (*notes.warnings(comparison), *notes.curve_faults(comparison)):
                print(f"warning: {visible(warning)}", file=sys.stderr)
    except RecsysError as error:
        raise RecsysError(visible(str(error))) from None
