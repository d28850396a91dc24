"""The `report` command."""

import shutil
import sys

from recsys.config.report import Report
from recsys.errors import RecsysError
from recsys.reports import notes
from recsys.reports.output import write_files
from recsys.reports.report import files_of, gather, output_folder
from recsys.reports.terminal import as_text, days_as_text, left_out_lines
from recsys.reports.text import visible


def report(settings: Report) -> None:
    try:
        comparison, chains, left_out = findings = gather(settings)
        table = as_text(comparison, shutil.get_terminal_size((120, 24)).columns) if comparison else None
        text = "\n\n".join(filter(None, [*map(days_as_text, chains), table or "\n".join(left_out_lines(left_out)[1:])]))
        try:
            write_files(folder := output_folder(settings), files := files_of(findings))
            text += "\n\n" + visible(f"Wrote {folder / 'report.html'}, and beside it {', '.join(list(files)[1:])}")
        finally:  # a folder that cannot be written does not cost the table, nor a closed pipe the files
            print(text, flush=True)
            for warning in (*notes.warnings(comparison), *notes.curve_faults(comparison)) if comparison else ():
                print(f"warning: {visible(warning)}", file=sys.stderr)
    except RecsysError as error:
        raise RecsysError(visible(str(error))) from None
