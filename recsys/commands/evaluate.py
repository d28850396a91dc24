"""The `evaluate` command."""

import json

import numpy as np

from recsys.config.commands import Evaluate
from recsys.data.batch import Batch
from recsys.data.inputs import InputColumns
from recsys.evaluation.metrics import Metrics
from recsys.serving.scoring import open_scoring, scored
from recsys.tracking.terminal import Terminal


def evaluate(settings: Evaluate) -> Metrics:
    """Prints the metrics as JSON, and nothing else on stdout. It holds five bytes a row, and any weights and groups."""
    say = Terminal(stderr=True).say
    trained, rows, unseen = open_scoring(settings, InputColumns(labelled=True, group=settings.group), say)
    parts = [
        (chunk.batch.labelled(trained.task.label_dtype), own)
        for chunk, own in scored(trained, rows, settings.batch_size)
    ]
    truth, logits = Batch.concatenate([batch for batch, _ in parts]), np.concatenate([own for _, own in parts])
    del parts
    metrics = trained.task.measure(truth.labels, logits, truth.weights, truth.groups)
    metrics = trained.task.with_notes(metrics | {"step": trained.checkpoint.manifest.step}, truth.groups is not None)
    if shares := unseen.shares():
        metrics["unseen"] = shares
    for warning in unseen.warnings():
        say(warning)
    print(json.dumps(metrics, indent=2))
    return metrics
