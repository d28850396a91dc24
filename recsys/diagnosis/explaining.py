"""All that `explain` finds, as what its JSON holds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.config.commands import Explaining
from recsys.config.tasks import metric_named
from recsys.data.batch import Batch
from recsys.data.by_feature import Rows, dense_places, put_together, taken_apart
from recsys.data.columns import Columns
from recsys.data.inputs.chunks import Input, InputColumns
from recsys.data.inputs.raw_rows import RawRows, Texts
from recsys.data.jagged import Jagged, lengths_of, places_in
from recsys.data.profile import Drift, Profile
from recsys.data.reading.frames import Frame
from recsys.diagnosis.importance import Importance, Leak, Permutations
from recsys.diagnosis.segments import measure_segments, segments_of, without_calibration, worst_segments
from recsys.errors import RecsysError
from recsys.evaluation.metrics import Metrics, format_metric, metric_at
from recsys.randomness import derive_seed, draw
from recsys.serving.scoring import Predictor, open_scoring, own_data, raw_rows
from recsys.serving.trained import Trained
from recsys.tasks.task import path_of

LARGE_DRIFT = 0.25


def explained(
    predictor: Predictor, given: Sequence[str] | Frame | None, settings: Explaining, say: Callable[[str], None]
) -> dict[str, Any]:
    trained, task, warnings = predictor.trained, predictor.trained.task, list[str]()

    def noted(text: str) -> None:
        if text.startswith("warning: "):
            warnings.append(text.removeprefix("warning: "))
        say(text)

    rows, unseen = open_scoring(trained, given, settings, InputColumns(labelled=True, group=settings.group), noted)
    raw, names = _columns_with_text(trained, rows, settings, noted)
    batch, numbers, total = _sample(rows, settings)
    dense, scorer = dense_places(trained.encoding), predictor.scorer(rows.schema)
    features = taken_apart(batch, rows.schema, dense)
    truth, logits = batch.labelled(task.label_dtype), scorer.logits(batch)
    metrics = task.with_notes(task.measure(truth.labels, logits, truth.weights, truth.groups), truth.groups is not None)
    monitor, of_tasks = trained.settings.trainer.monitor, _task_metrics(trained, metrics)
    if metric_at(metrics, monitor) is None:
        why = [own.get("note") for own in (metrics, *metrics.get("tasks", {}).values()) if own.get("note")]
        raise RecsysError(f"explain measures by {monitor}, which these rows do not give: {(why or ['no groups'])[0]}")

    def score(changed: Mapping[str, Rows]) -> NDArray[np.float32]:
        return scorer.logits(
            put_together(changed, rows.schema, dense, batch.rows, batch.ids.dtype), offsets=batch.offsets
        )

    permutations = Permutations(features, logits, score, task, truth, settings.seed)
    paths = [path_of(name, metric) for name, metric in of_tasks.items()]
    importance = permutations.importance([*dict.fromkeys([monitor, *paths])], settings.repeats, say)
    leaks = list(permutations.leaks({name: list(importance[path]) for name, path in zip(of_tasks, paths, strict=True)}))
    texts, drift = raw.texts(names, numbers) if raw else {}, _drift(trained, features, noted)
    by_column = {
        name: measure_segments(segments_of(text, name, raw.columns, settings.quantiles), task, truth, logits)
        for name, text in texts.items()
        if raw
    }
    for text in (
        *(_of_leak(one, metrics, of_tasks) for one in leaks),
        *task.warnings(metrics),
        *_of_drift(drift, trained.encoding.columns),
    ):
        noted(f"warning: {text}")
    for text in unseen.warnings():
        noted(text)

    def of_task(name: str) -> dict[str, Any]:
        calibration = metric_at(metrics, path_of(name, "calibration"))
        found = _of_metric(path := path_of(name, of_tasks[name]), importance[path])
        return found | ({"calibration": calibration} if calibration else {})

    return {
        "run_dir": str(trained.folder.path),
        "step": trained.checkpoint.manifest.step,
        "input": str(given.path)
        if isinstance(given, Frame)
        else ", ".join(given or [f"the run's {settings.split} rows"]),
        "input_rows": total,
        "rows": batch.rows,
        "repeats": settings.repeats,
        "warnings": warnings,
        "leaks": [
            {"feature": one.feature, "share": one.share} | ({"task": one.task} if one.task else {}) for one in leaks
        ],
        "metrics": without_calibration(metrics),
        **(of_task("") if "" in of_tasks else {}),
        **_of_metric(monitor, importance[monitor]),
        **({} if "" in task.parts else {"tasks": {name: of_task(name) for name in of_tasks}}),
        "unseen": unseen.shares(),
        "missing": _missing(features, texts, trained.encoding.columns),
        "drift": {name: own.psi for name, own in drift.items()},
        "worst_segments": [one for pair in of_tasks.items() for one in worst_segments(by_column, metrics, *pair)],
    }


def _task_metrics(trained: Trained, metrics: Metrics) -> dict[str, str]:
    """Returns, for each task that these rows can measure, the monitored one of its main metrics, or else the first."""
    monitored, found = trained.settings.trainer.monitor.rpartition(".")[2], dict[str, str]()
    for name, task in trained.task.parts.items():
        own = sorted(task.main_metrics, key=lambda metric: metric != monitored)
        found |= {name: own[0]} if metric_at(metrics, path_of(name, own[0])) is not None else {}
    return found


def _of_metric(path: str, importance: Mapping[str, Importance]) -> dict[str, Any]:
    return {
        "metric": path,
        "importance": {name: own.loss for name, own in importance.items()},
        "importance_standard_error": {name: own.standard_error for name, own in importance.items()},
    }


def _columns_with_text(
    trained: Trained, rows: Input, settings: Explaining, say: Callable[[str], None]
) -> tuple[RawRows | None, list[str]]:
    """Returns the columns to look for segments in: those asked for, and each feature that has one value or a bag."""
    try:
        raw = raw_rows(trained, rows, settings.split, "by" if settings.by else "finding segments")
    except RecsysError as error:
        if settings.by:
            raise
        say(f"warning: {error}")
        return None, []
    names, columns = list(settings.by), raw.columns
    for name in names:
        raw.check(name, "by")
    lacking = {}
    for name in (*columns.numbers, *(one.name for one in columns.categories if not one.is_history)):
        try:
            raw.check(name, "no segments")
            names.append(name)
        except RecsysError as error:
            lacking[name] = error
    if lacking:
        say(
            f"warning: {next(iter(lacking.values()))}"
            + f". So it is with {', '.join([*lacking][1:])}" * (len(lacking) > 1)
        )
    return raw, list(dict.fromkeys(names))


def _sample(rows: Input, settings: Explaining) -> tuple[Batch, NDArray[np.int64], int]:
    """Returns the rows with the lowest lots, in order, their numbers, and how many rows there are in all."""
    seed = np.uint64(derive_seed(settings.seed, "sample"))
    parts, numbers, total = list[Batch](), np.empty(0, np.int64), 0
    for chunk in rows.chunks():
        parts, numbers = [*parts, chunk.batch], np.append(numbers, total + np.arange(chunk.batch.rows))
        total += chunk.batch.rows
        if len(numbers) > settings.max_rows:
            kept = np.sort(np.argsort(draw(seed, numbers))[: settings.max_rows])
            parts, numbers = [Batch.concatenate(parts).take(kept).compact()], numbers[kept]
    return Batch.concatenate(parts), numbers, total


def _drift(trained: Trained, features: Mapping[str, Rows], say: Callable[[str], None]) -> dict[str, Drift]:
    """A run that stores no profile of its training rows gets one from its data."""
    if (profile := Profile.read(trained.folder.path)) is None:
        try:
            profile = Profile.of(own_data(trained, "drift", say).datasets["train"], trained.encoding)
        except RecsysError as error:
            say(f"warning: {error}")
            return {}
    return profile.drift(features)


def _missing(features: Mapping[str, Rows], texts: Texts, columns: Columns | None) -> dict[str, float]:
    """Returns the share of rows without a value. Once it is encoded a number does not tell, so that takes its text."""
    found, lowest = {}, 1 if columns else 0
    for name, rows in features.items():
        if isinstance(rows, Jagged):
            owners = np.repeat(np.arange(len(rows.spans)), lengths_of(rows.spans).sum(axis=1))
            found[name] = 1 - len(np.unique(owners[rows.values[places_in(rows.spans)] >= lowest])) / len(rows.spans)
        elif rows.dtype.kind != "f":
            found[name] = float(np.mean(rows.max(axis=1) < lowest))
        elif columns and name not in columns.numbers:  # a vector
            found[name] = float(np.mean(~rows.any(axis=1)))
        elif columns and name in texts:
            is_mark = texts[name].cast(pl.Float64, strict=False).is_in(columns.missing_numbers(name)).fill_null(False)
            found[name] = int((texts[name].is_null() | is_mark).sum()) / len(rows)
    return found


def _of_leak(leak: Leak, metrics: Metrics, of_tasks: Mapping[str, str]) -> str:
    metric = metric_named(path := path_of(leak.task, of_tasks[leak.task]))
    assert metric is not None
    return (
        f"{leak.feature} is likely a leak: the model is near perfect ({metric.title} "
        f"{format_metric(metric_at(metrics, path))}), and this feature alone gives {leak.share:.0%} of its lead over a "
        "constant. If its value is not known before the label is, leave it out of the features"
    )


def _of_drift(drift: Mapping[str, Drift], columns: Columns | None) -> list[str]:
    """Rows of a few days always differ from those of many in what the calendar says."""
    drift = {
        name: own for name, own in drift.items() if not (columns and columns.time and name in columns.time.features)
    }
    large = sorted((-own.psi, name) for name, own in drift.items() if own.psi > LARGE_DRIFT + 3 * own.by_chance)
    named = ", ".join(f"{name} ({-index:.2f})" for index, name in large[:8]) + ", and more" * (len(large) > 8)
    return [f"these rows have drifted far from the training rows in {named}"] if large else []
