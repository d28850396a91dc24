"""The report as CSV: unrounded numbers, each in a column of its own."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from recsys.config.tasks import MEANS
from recsys.reports.chains import Chain
from recsys.reports.comparison import SPLIT_NAMES, Comparison
from recsys.reports.labels import written
from recsys.reports.spread import Spread
from recsys.reports.text import visible

Record = dict[str, Any]


def rows_as_csv(comparison: Comparison) -> str:
    metrics = comparison.shown_metrics
    records = []
    for row, group in enumerate(comparison.rows):
        record: Record = {"row": row + 1}
        for label in comparison.labels:
            value = label.values[row]
            plain = type(value) in (int, float) or label.key not in group.traits
            record[label.heading] = value if plain else written(label.key, value)
        record |= {"n": len(group.runs), "seeds_left_out": len(group.lost_seeds)}
        for split in SPLIT_NAMES:
            for shown in metrics:
                record |= _spread(f"{split}_{shown}", group.score(split, shown))
        if comparison.baseline is not None:
            record |= {"baseline_row": comparison.baseline + 1, "pairs": comparison.pairs(row)}
            for split in SPLIT_NAMES:
                record |= _spread(f"{split}_{comparison.metric}_minus_baseline", comparison.above_baseline(row, split))
        for metric in MEANS:
            record[f"published_{metric}"] = group.published(metric)
            record[f"test_{metric}_minus_published"] = _mean(group.above_published(metric))
        record["published_source"] = group.publications[0].source if group.publications else None
        record |= {"seconds": _mean(group.seconds), "rows_per_second": _mean(group.rows_per_second)}
        records.append(record | {"fingerprint": group.fingerprint, "revision": " ".join(group.revisions)})
    return _csv(records)


def runs_as_csv(comparison: Comparison) -> str:
    """Lists every run. Those that are left out have no row and no scores."""
    shown = comparison.shown_metrics
    records: list[Record] = [
        {"run": run.name, "status": "finished", "row": row, "seed": run.seed}
        | {f"{split}_{metric}": run.score(split, metric) for split in SPLIT_NAMES for metric in shown}
        | {"seconds": run.result.seconds, "rows_per_second": run.result.rows_per_second}
        | {"fingerprint": run.fingerprint, "revision": run.revision, "reason": None}
        for row, group in enumerate(comparison.rows, 1)
        for run in group.runs
    ]
    records += [
        {"run": one.name, "status": one.status, "seed": one.settings and one.settings.seed}
        | {"fingerprint": one.fingerprint, "reason": one.reason}
        for one in comparison.left_out
    ]
    return _csv(records)


def days_as_csv(chains: Sequence[Chain]) -> str:
    records: list[Record] = []
    for chain in chains:
        lines = {f"before_{chain.metric}": own for own in chain.before.values()}
        lines |= {f"calibration_{name}".rstrip("_"): own for name, own in chain.calibration.items()}
        for place, scores in enumerate(chain.scores):
            record: Record = {"chain": chain.name, "day": chain.days[place], "run": chain.runs[place]}
            record |= {"rows": scores.rows} | {name: own[place] for name, own in lines.items()}
            records.append(record | {f"unseen_{name}": share for name, share in scores.unseen.items()})
    keys = dict.fromkeys(key for record in records for key in record)
    return _csv([keys | record for record in records])


def _mean(spread: Spread | None) -> float | None:
    return spread.mean if spread else None


def _spread(name: str, spread: Spread | None) -> Record:
    return {name: _mean(spread), f"{name}_std": spread.deviation if spread else None}


def _csv(records: Sequence[Record]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, records[0]))
    writer.writerows([_inert(record.get(key)) for key in records[0]] for record in records)
    return text.getvalue()


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a `'` in front. Numbers are no text."""
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
