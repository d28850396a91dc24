"""Settings of the `report` command."""

from typing import Annotated, Literal

from recsys.config.section import Section, Text, execution
from recsys.config.sources import Names, Paths

Metric = Literal["auc", "logloss"]


class Report(Section):
    input: Annotated[Paths, execution("Where the runs are, at any depth: a folder or glob, or a list of them.")]
    output: Annotated[Text | None, execution("The folder for the files; null: `report` under the input.")] = None
    baseline: Annotated[
        Names | None, execution("The row to take differences from: its name, its number, or settings as `KEY:VALUE`.")
    ] = None
    metric: Annotated[Metric, execution("Rows are ranked by this on the validation rows, and compared by it.")] = "auc"
