"""The `evaluate` and `predict` commands."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recsys.config.commands import Evaluate, Predict, Scoring
from recsys.data.dataset import joined
from recsys.data.inputs import Input, Request, open_input
from recsys.data.paths import KEYS, expand
from recsys.data.schema import Rows
from recsys.errors import RecsysError
from recsys.evaluation.metrics import measure
from recsys.files import whole_or_absent
from recsys.runtime.machine import start_tensorflow
from recsys.serving.trained import Trained
from recsys.tracking.terminal import Terminal

SCORE = "score"
_FORMULA = r"^(?:[=@\t\r]|[-+](?:[^0-9]|[0-9].*[^0-9.]))"  # what a spreadsheet would run; -5 is only a number


def scored(trained: Trained, rows: Input, batch_size: int) -> Iterator[tuple[Rows, pl.DataFrame, NDArray[np.float32]]]:
    """Each chunk with its logits."""
    start_tensorflow()
    from recsys.serving.scorer import Scorer

    scorer = Scorer(trained, rows.schema, batch_size)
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
    if output.suffix.lower() not in (".csv", ".parquet"):
        raise RecsysError(f"output: {output} must be named .csv or .parquet")
    inputs = {path.resolve() for pattern in settings.input for path in expand(pattern, "input")}
    if inputs & {output.resolve(), *output.resolve().parents} or output.is_dir():
        raise RecsysError(f"output: {output} is a folder, or would be part of the input; name another file")
    if len({SCORE, *settings.id_columns}) <= len(settings.id_columns):
        raise RecsysError(f"id_columns must differ from each other, and from {SCORE}")
    trained, rows = _open(settings, Request(passed=settings.id_columns), say)
    if output.resolve() in {path.resolve() for split in KEYS for path in trained.files(split)}:
        raise RecsysError(f"output: {output} is among the run's own data; name another file")
    output.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with whole_or_absent(output) as partial, (_csv if output.suffix.lower() == ".csv" else _parquet)(partial) as write:
        for _, passed, logits in scored(trained, rows, settings.batch_size):
            write(pl.DataFrame([*passed, pl.Series(SCORE, probabilities(logits), pl.Float32)]))
            count += len(logits)
    say(f"Wrote {count:,} scores to {output}, from the weights of step {trained.checkpoint.manifest.step:,}")


@contextlib.contextmanager
def _csv(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    def inert(column: pl.Series) -> pl.Series:
        column = column.list.join("|") if column.dtype == pl.List else column
        return column.str.replace(f"(?s)({_FORMULA})", "'$1") if column.dtype == pl.String else column

    def write(table: pl.DataFrame) -> None:
        names = inert(pl.Series(table.columns))
        columns = {name: inert(column) for name, column in zip(names, table, strict=True)}
        pl.DataFrame(columns).write_csv(file, include_header=file.tell() == 0)

    with path.open("wb", buffering=0) as file:
        yield write


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    writers: list[pq.ParquetWriter] = []

    def write(table: pl.DataFrame) -> None:
        writers[:] = writers or [stack.enter_context(pq.ParquetWriter(path, table.to_arrow().schema))]
        writers[0].write_table(table.to_arrow())

    with contextlib.ExitStack() as stack:
        yield write
