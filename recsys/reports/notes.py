"""What a reader must know beside the table, in the same words in every format."""

import collections
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from recsys.errors import counted
from recsys.reports.comparison import Comparison, metric_name
from recsys.reports.groups import FINGERPRINT, REVISION, Group
from recsys.reports.labels import written
from recsys.reports.reading import MODEL_MARK, LeftOut, Run
from recsys.reports.text import listed
from recsys.tasks import task_of


def legend(comparison: Comparison) -> list[str]:
    """Explains how to read the table."""
    rows, metric = comparison.rows, metric_name(comparison.metric)
    several = any(len(group.runs) > 1 for group in rows)
    lines = [
        ("Mean ± sample standard deviation over n seeds" if several else "One seed a row, so no spread is known")
        + (f"; ranked by validation {metric}." if len(rows) > 1 else ".")
    ]
    if any(group.lost_seeds for group in rows):
        lines.append("An n such as 2 of 3 means that the other seeds were tried and are left out.")
    if (base := comparison.baseline) is not None:
        lines.append(f"The baseline is row {base + 1} ({comparison.describe(base)}); differences are paired by seed.")
    if any(group.publications for group in rows):
        sources = _rows_by(comparison, lambda group: [one.source for one in group.publications[:1] if one.source])
        named = "; ".join(f"{source} ({_numbered(numbers)})" for source, numbers in sources.items())
        lines.append("Δ is our test mean minus the published figure." + f" Published in: {named}." * bool(named))
    if skewed := _rows_where(comparison, lambda group: any(map(_is_miscalibrated, group.runs))):
        lines.append(f"The mean prediction is far from the mean label in {skewed}.")
    return lines


def _is_miscalibrated(run: Run) -> bool:
    return any(task_of(run.settings.tasks).warnings(run.result.valid.model_dump()))


def warnings(comparison: Comparison) -> list[str]:
    """Says why the table may mislead."""
    return [*_of_data(comparison), *_of_code(comparison), *_of_scores(comparison), *comparison.search_faults]


def curve_faults(comparison: Comparison) -> list[str]:
    return [curves.fault for curves in comparison.curves.values() if curves.fault]


def tally(left_out: Iterable[LeftOut]) -> str:
    """Counts the runs by status, as in `2 failed, 1 rehearsal`."""
    counts = collections.Counter(one.status for one in left_out)
    return ", ".join(counted(n, status) if status == "rehearsal" else f"{n} {status}" for status, n in counts.items())


def origin(comparison: Comparison) -> str:
    rows = comparison.rows
    data = listed(dict.fromkeys(_brief(FINGERPRINT, group.fingerprint) for group in rows), 3)
    code = listed(dict.fromkeys(_brief(REVISION, one) for group in rows for one in group.revisions), 3)
    runs = counted(sum(len(group.runs) for group in rows), "run")
    return f"{runs} in {counted(len(rows), 'row')}; data fingerprint {data}; code revision {code}."


def _of_data(comparison: Comparison) -> Iterator[str]:
    found = _rows_by(comparison, lambda group: [group.fingerprint])
    if len(found) == 1:
        return
    kinds = (
        f"{_brief(FINGERPRINT, fingerprint)} ({_data_name(comparison.rows[numbers[0] - 1])}) in {_numbered(numbers)}"
        for fingerprint, numbers in found.items()
    )
    yield f"The data differs, in its rows or their encoding: {listed(kinds, 6, '; ')}."
    leagues = len(set(comparison.leagues))
    if leagues > 1:
        yield "Rows with other validation data are ranked apart, and no difference is taken between them."
    if leagues < len(found):
        yield "Rows whose validation data has the same size and click rate are compared all the same."


def _of_code(comparison: Comparison) -> Iterator[str]:
    found = _rows_by(comparison, lambda group: group.revisions)
    # The user's own class adds its digest to a revision, which beside another class is no difference.
    models = {(run.settings.model.target, run.revision) for group in comparison.rows for run in group.runs}
    if len({one.partition(MODEL_MARK)[0] for one in found}) > 1 or len(models) > len(dict(models)):
        kinds = (f"{_brief(REVISION, revision)} in {_numbered(numbers)}" for revision, numbers in found.items())
        yield f"The code differs between runs: {listed(kinds, 6, '; ')}."
    if mixed := _rows_where(comparison, lambda group: len(group.revisions) > 1):
        yield f"Runs of more than one code revision are averaged in {mixed}."


def _of_scores(comparison: Comparison) -> Iterator[str]:
    if unranked := _rows_where(comparison, lambda group: group.score("valid", comparison.metric) is None):
        name, other = (
            metric_name(comparison.metric),
            "metric=logloss" if comparison.metric == "auc" else "another metric",
        )
        yield f"The validation {name} is undefined in {unranked}, so the order says nothing there; use {other}."
    if edited := _rows_where(comparison, lambda group: len(group.publications) > 1):
        yield f"The runs of {edited} state different published figures; those of the lowest seed are shown."


def _brief(key: str, digest: str) -> str:
    return written(key, digest, digits=3)


def _data_name(group: Group) -> str:
    data = group.runs[0].settings.data
    paths = getattr(data, "path", None)
    return (paths and PurePath(paths[0]).name) or data.kind


def _rows_by(comparison: Comparison, values: Callable[[Group], Iterable[str]]) -> dict[str, list[int]]:
    found = collections.defaultdict(list)
    for number, group in enumerate(comparison.rows, 1):
        for value in values(group):
            found[value].append(number)
    return found


def _rows_where(comparison: Comparison, holds: Callable[[Group], bool]) -> str:
    numbers = [number for number, group in enumerate(comparison.rows, 1) if holds(group)]
    return _numbered(numbers) if numbers else ""


def _numbered(numbers: list[int]) -> str:
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"rows {numbers[0]} to {numbers[-1]}"
    return f"row{'s' * (len(numbers) > 1)} {listed(numbers, 12)}"
