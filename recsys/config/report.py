"""Settings of the `report` command."""

from typing import Annotated

from pydantic import AfterValidator

from recsys.config.dialect import LocalPath
from recsys.config.features import Names
from recsys.config.section import Section, execution
from recsys.config.sources import Paths
from recsys.config.tasks import MetricPath, metric_named


def _is_metric(path: str) -> str:
    if not metric_named(path):
        raise ValueError(f"metric must be one such as auc, logloss, gauc or tasks.NAME.rmse, got {path!r}")
    return path


class Report(Section):
    input: Annotated[Paths, execution("Where the runs are, at any depth: a folder or glob, or a list of them.")]
    output: Annotated[LocalPath | None, execution("The folder for the files; null: `report` under the input.")] = None
    baseline: Annotated[
        Names | None, execution("The row to take differences from: its name, its number, or settings as `KEY:VALUE`.")
    ] = None
    metric: Annotated[
        MetricPath,
        AfterValidator(_is_metric),
        execution("Rows are ranked by this on the validation rows, and compared by it."),
    ] = "auc"
