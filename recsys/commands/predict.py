"""The `predict` command."""

from pathlib import Path

import numpy as np
import polars as pl

from recsys.config.commands import Predict
from recsys.data.inputs.chunks import InputColumns
from recsys.errors import RecsysError
from recsys.files import whole_output
from recsys.serving.scoring import Predictor, open_scoring
from recsys.serving.trained import Trained
from recsys.serving.writers import WRITERS
from recsys.tracking.terminal import Terminal


def predict(settings: Predict) -> None:
    say, output = Terminal(stderr=True).say, Path(settings.output).expanduser()
    if output.suffix.lower() not in WRITERS:
        raise RecsysError(f"output: {output} must be named .csv or .parquet")
    read = {"input": settings.input, "events": settings.events or ()}
    read |= {f"data.join.{name}.path": table.path for name, table in settings.data.join.items()}
    (trained := Trained.open(settings, say)).check_output(output, read)
    rows, unseen = open_scoring(trained, settings.input, settings, InputColumns(passed=settings.id_columns), say)
    names = trained.task.named("score", np.empty((0, *trained.task.shape)))
    if len({*names, *settings.id_columns}) < len(names) + len(settings.id_columns):
        raise RecsysError(f"id_columns must differ from each other, and from {', '.join(names)}")
    output.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with whole_output(output) as partial, WRITERS[output.suffix.lower()](partial) as write:
        for chunk, logits in Predictor(trained, settings.batch_size).scored(rows):
            scores = trained.task.named("score", trained.task.scores(logits))
            write(pl.DataFrame([*chunk.passed, *(pl.Series(name, own, pl.Float32) for name, own in scores.items())]))
            count += len(logits)
    say(f"Wrote {count:,} scores to {output}, from the weights of step {trained.checkpoint.manifest.step:,}")
    if shares := unseen.shares():
        say(f"Ids not seen in training: {', '.join(f'{name} {share:.1%}' for name, share in shares.items())}")
    for warning in unseen.warnings():
        say(warning)
