"""New rows, or a run's own held-out ones, through a trained model, in chunks."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from recsys.config.commands import Evaluate, Predict
from recsys.data.inputs import Input, InputChunk, InputColumns, of_dataset, open_input
from recsys.data.sharing import in_vocabularies_of
from recsys.data.unseen import SeenIds, UnseenCount
from recsys.errors import RecsysError
from recsys.runs.opening import open_run_data
from recsys.runtime.machine import start_tensorflow
from recsys.serving.trained import Trained


def scored(trained: Trained, rows: Input, batch_size: int) -> Iterator[tuple[InputChunk, NDArray[np.float32]]]:
    """Yields each chunk with its logits."""
    start_tensorflow()
    from recsys.serving.scorer import Scorer

    scorer = Scorer(trained, rows.schema, batch_size)
    return ((chunk, scorer.logits(chunk.batch)) for chunk in rows.chunks())


def open_scoring(
    settings: Evaluate | Predict, request: InputColumns, say: Callable[[str], None]
) -> tuple[Trained, Input, UnseenCount]:
    """The count fills as the rows are read."""
    trained = Trained.open(settings, say)
    request = dataclasses.replace(request, tasks=list(trained.settings.tasks))
    if settings.input:
        run = trained.folder
        rows = open_input(
            settings.input,
            run.path,
            trained.settings.data,
            settings.data,
            request,
            run.fingerprint,
            say,
            settings.events or (),
        )
    else:
        rows = _held_out(trained, getattr(settings, "split", ""), say)
    unseen = UnseenCount(SeenIds.read(trained.folder.path))

    def counted() -> Iterator[InputChunk]:
        for chunk in rows.chunks():
            for name, (row, place) in unseen.add(chunk.batch, rows.schema).items():
                if chunk.id_text and name not in unseen.examples and (text := chunk.id_text(name, row, place)):
                    unseen.examples[name] = text
            yield chunk

    # Binary rows that were expanded before they were saved have other ids than the run's record.
    is_expanded = trained.expansion and rows.schema.id_columns > len(rows.schema.features)
    return trained, rows if is_expanded else dataclasses.replace(rows, chunks=counted), unseen


def _held_out(trained: Trained, split: str, say: Callable[[str], None]) -> Input:
    """Opens the data as the run did, from the cache if that still has it."""
    folder, settings = trained.folder, trained.settings.replace(run_dir=str(trained.folder.path))
    try:
        data = open_run_data(settings, lambda text: say(text) if text.startswith("Preparing") else None)
    except RecsysError as error:
        raise RecsysError(f"split={split} needs the run's data: {error}") from None
    if data.fingerprint != folder.fingerprint:
        raise RecsysError(f"split={split}: the run's data has changed since it trained; give the rows as input=FILE")
    if split not in data.datasets:
        raise RecsysError(f"split={split}: {folder.path} has no {split} rows")
    return of_dataset(dataclasses.replace(in_vocabularies_of(folder.path, data).datasets[split], expansion=None))
