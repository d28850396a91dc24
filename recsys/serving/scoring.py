"""New rows, or a run's own held-out ones, through a trained model, in chunks."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from recsys.config.commands import Scoring
from recsys.config.sources import CriteoTsv, Table
from recsys.data.inputs.chunks import Input, InputChunk, InputColumns, of_dataset
from recsys.data.inputs.opening import open_input
from recsys.data.inputs.raw_rows import RawRows
from recsys.data.reading.frames import Frame
from recsys.data.schema import Schema
from recsys.data.sharing import in_vocabularies_of
from recsys.data.splits import Splits
from recsys.data.unseen import SeenIds, UnseenCount
from recsys.errors import RecsysError
from recsys.runs.opening import open_run_data
from recsys.runtime.machine import start_for_scoring
from recsys.serving.trained import Trained

if TYPE_CHECKING:
    from recsys.serving.scorer import Scorer


class Predictor:
    """Scores inputs with a run's model. It loads the weights on first use, and again only for another schema."""

    def __init__(self, trained: Trained, batch_size: int) -> None:
        self.trained, self._batch_size = trained, batch_size
        self._scorers: dict[Schema, Scorer] = {}
        self._loading = threading.Lock()

    def scorer(self, schema: Schema) -> "Scorer":
        """Keeps the first and the latest, since each holds all tables."""
        with self._loading:
            if schema not in self._scorers:
                start_for_scoring()
                from recsys.serving.scorer import Scorer

                self._scorers = dict(list(self._scorers.items())[:1])
                self._scorers[schema] = Scorer(self.trained, schema, self._batch_size)
            return self._scorers[schema]

    def scored(self, rows: Input) -> Iterator[tuple[InputChunk, NDArray[np.float32]]]:
        """Yields each chunk with its logits."""
        scorer = self.scorer(rows.schema)
        return ((chunk, scorer.logits(chunk.batch)) for chunk in rows.chunks())


def open_scoring(
    trained: Trained,
    given: Sequence[str] | Frame | None,
    settings: Scoring,
    request: InputColumns,
    say: Callable[[str], None],
) -> tuple[Input, UnseenCount]:
    """With nothing `given`, the rows are those of the settings' split. The count fills as they are read."""
    run, request = trained.folder, dataclasses.replace(request, tasks=list(trained.settings.tasks))
    if given:
        events = settings.events or ()
        rows = open_input(given, run.path, trained.settings.data, settings.data, request, run.fingerprint, say, events)
    else:
        split = getattr(settings, "split", "")
        if split not in (data := own_data(trained, f"split={split}", say)).datasets:
            raise RecsysError(f"split={split}: {run.path} has no {split} rows")
        rows = of_dataset(dataclasses.replace(data.datasets[split], expansion=None))
    unseen = UnseenCount(SeenIds.read(trained.folder.path))

    def counted() -> Iterator[InputChunk]:
        for chunk in rows.chunks():
            for name, (row, place) in unseen.add(chunk.batch, rows.schema).items():
                if chunk.id_text and name not in unseen.examples and (text := chunk.id_text(name, row, place)):
                    unseen.examples[name] = text
            yield chunk

    # Binary rows that were expanded before they were saved have other ids than the run's record.
    is_expanded = trained.expansion and rows.schema.id_columns > len(rows.schema.features)
    return rows if is_expanded else dataclasses.replace(rows, chunks=counted), unseen


def own_data(trained: Trained, purpose: str, say: Callable[[str], None]) -> Splits:
    """Opens the data as the run did, from the cache if that still has it."""
    folder, settings = trained.folder, trained.settings.replace(run_dir=str(trained.folder.path))
    try:
        data = open_run_data(settings, lambda text: say(text) if text.startswith(("Preparing", "Fetching")) else None)
    except RecsysError as error:
        raise RecsysError(f"{purpose} needs the run's data: {error}") from None
    if data.fingerprint != folder.fingerprint:
        remedy = "; give the rows as input=FILE" * purpose.startswith("split")
        raise RecsysError(f"{purpose}: the run's data has changed since it trained{remedy}")
    return in_vocabularies_of(folder.path, data)


def raw_rows(trained: Trained, rows: Input, split: str | None, purpose: str) -> RawRows:
    """Returns a reader of these rows' original text. `purpose` says in an error what needed it."""
    settings, columns = trained.settings.data, trained.encoding.columns
    if rows.raw:
        return rows.raw
    if not split or columns is None or not isinstance(settings, CriteoTsv | Table):
        raise RecsysError(f"{purpose} needs the text of the rows, which binary and generated ones lack")
    try:
        return RawRows.of_split(settings, columns, split)
    except RecsysError as error:
        raise RecsysError(f"{purpose} reads the run's files again, and can skip no row: {error}") from None
