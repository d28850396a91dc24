"""A trained model's metrics on labelled rows."""

from collections.abc import Callable, Sequence

import numpy as np

from recsys.config.commands import Evaluate
from recsys.data.batch import Batch
from recsys.data.inputs.chunks import InputColumns
from recsys.data.reading.frames import Frame
from recsys.diagnosis.segments import measure_segments, segments_of
from recsys.evaluation.metrics import Metrics
from recsys.serving.scoring import Predictor, open_scoring, raw_rows


def evaluated(
    predictor: Predictor, given: Sequence[str] | Frame | None, settings: Evaluate, say: Callable[[str], None]
) -> Metrics:
    """Returns `evaluate`'s JSON. Memory holds five bytes a row, any weights and groups, and the column of `by`."""
    trained, task = predictor.trained, predictor.trained.task
    rows, unseen = open_scoring(trained, given, settings, InputColumns(labelled=True, group=settings.group), say)
    if raw := raw_rows(trained, rows, settings.split, "by") if settings.by else None:
        raw.check(settings.by or "", "by")
    parts = [(chunk.batch.labelled(task.label_dtype), own) for chunk, own in predictor.scored(rows)]
    truth, logits = Batch.concatenate([batch for batch, _ in parts]), np.concatenate([own for _, own in parts])
    del parts
    metrics = task.measure(truth.labels, logits, truth.weights, truth.groups)
    metrics = task.with_notes(metrics | {"step": trained.checkpoint.manifest.step}, truth.groups is not None)
    if shares := unseen.shares():
        metrics["unseen"] = shares
    for warning in unseen.warnings():
        say(warning)
    if raw and (name := settings.by):
        segments = segments_of(raw.texts([name])[name], name, raw.columns, settings.quantiles)
        metrics["segments"] = measure_segments(segments, task, truth, logits)
    return metrics
