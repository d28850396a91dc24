"""The `evaluate` and `predict` commands."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.config.commands import Evaluate, Predict, Scoring
from recsys.data.dataset import joined
from recsys.data.inputs import Input, Request, open_input
from recsys.data.paths import expand
from recsys.data.schema import Rows
from recsys.errors import RecsysError
from recsys.evaluation.metrics import measure
from recsys.files import whole_or_absent
from recsys.runtime.machine import start_tensorflow
from recsys.serving.trained import Trained
from recsys.serving.writers import WRITERS
from recsys.tracking.provenance import model_warning
from recsys.tracking.terminal import Terminal

SCORE = "score"


def scored(trained: Trained, rows: Input, batch_size: int) -> Iterator[tuple[Rows, pl.DataFrame, NDArray[np.float32]]]:
    """Each chunk with its logits."""
    start_tensorflow()
    from recsys.serving.scorer import Scorer

    scorer = Scorer(trained, rows.schema, batch_size)
    if warning := model_warning(trained.folder.provenance, trained.settings):
        Terminal(stderr=True).say(warning)
    return ((chunk, passed, scorer.logits(chunk)) for chunk, passed in rows.chunks())


def probabilities(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def _open(settings: Scoring, request: Request, say: Callable[[str], None]) -> tuple[Trained, Input]:
    trained = Trained.open(settings, say)
    return trained, open_input(settings.input, trained.folder.path, trained.settings.data, settings.data, request, say)


def evaluate(settings: Evaluate) -> dict[str, Any]:
    """Prints the metrics as JSON, and nothing else on stdout. It holds five bytes a row, and any weights and groups."""
    say = Terminal(stderr=True).say
    trained, rows = _open(settings, Request(labelled=True, group=settings.group), say)
    parts = [
        (chunk.labels == 1, logits, chunk.weights, chunk.groups)
        for chunk, _, logits in scored(trained, rows, settings.batch_size)
    ]
    columns = joined(parts)
    del parts
    metrics = measure(*columns).as_dict() | {"step": trained.checkpoint.manifest.step}
    if columns[3] is not None and metrics.setdefault("gauc", None) is None:
        metrics["note"] = "GAUC is undefined: no group has both classes"
    if metrics["auc"] is None:
        metrics["note"] = f"AUC is undefined: the rows have one class, every label being {metrics['mean_label']:.0f}"
    print(json.dumps(metrics, indent=2))
    return metrics


def predict(settings: Predict) -> None:
    say, output = Terminal(stderr=True).say, Path(settings.output).expanduser()
    if output.suffix.lower() not in WRITERS:
        raise RecsysError(f"output: {output} must be named .csv or .parquet")
    inputs = {path.resolve() for pattern in settings.input for path in expand(pattern, "input")}
    if inputs & {output.resolve(), *output.resolve().parents} or output.is_dir():
        raise RecsysError(f"output: {output} is a folder, or would be part of the input; name another file")
    if len({SCORE, *settings.id_columns}) <= len(settings.id_columns):
        raise RecsysError(f"id_columns must differ from each other, and from {SCORE}")
    trained, rows = _open(settings, Request(passed=settings.id_columns), say)
    if trained.has_read(output):
        raise RecsysError(f"output: {output} is among the run's own data; name another file")
    output.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with whole_or_absent(output) as partial, WRITERS[output.suffix.lower()](partial) as write:
        for _, passed, logits in scored(trained, rows, settings.batch_size):
            write(pl.DataFrame([*passed, pl.Series(SCORE, probabilities(logits), pl.Float32)]))
            count += len(logits)
    say(f"Wrote {count:,} scores to {output}, from the weights of step {trained.checkpoint.manifest.step:,}")
