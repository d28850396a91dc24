"""A run's training, validation and test rows."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from recsys.data.batch import Batch
from recsys.data.dataset import Dataset
from recsys.data.day import Day
from recsys.data.encoding import Encoding
from recsys.data.negatives import NegativeSample
from recsys.data.schema import Schema

_MOST_LABELS = 1 << 22


@dataclass(frozen=True)
class Splits:
    datasets: dict[str, Dataset]  # train, and perhaps valid and test
    folder: Path
    fingerprint: str
    encoding: Encoding  # how raw values became these rows; its vocabularies are in `folder`
    note: str = ""
    true_logits: dict[str, Path] = field(default_factory=dict)  # of generated data: float32, one a row
    widths: dict[str, int] = field(default_factory=dict)  # of the features with their own `embedding_dim`
    events: Path | None = None  # the folder of side tables and last events, for a run to keep
    counts: Path | None = None  # likewise, that of the counts of rare ids
    day: Day | None = None
    grown_from: dict[str, int] = field(default_factory=dict)  # each vocabulary's size in the run that this continues
    sample: NegativeSample | None = None

    @cached_property
    def trained_on(self) -> Dataset:
        """The training rows that steps read."""
        return self.sample.of(self.datasets["train"]) if self.sample else self.datasets["train"]

    @property
    def schema(self) -> Schema:
        return self.datasets["train"].schema.with_widths(self.widths)

    def training_labels(self) -> Batch:
        """Returns the labels and weights of the training rows, or of a few million spread evenly among them."""
        train = self.datasets["train"]
        return Batch.concatenate([*train.labelled_chunks(1 + train.rows // _MOST_LABELS)])

    def describe(self) -> str:
        counts = ", ".join(f"{dataset.rows:,} {name}" for name, dataset in self.datasets.items())
        sampled = f"; data.negative_rate leaves {self.sample.rows:,} to train on" if self.sample else ""
        return f"{counts} rows" + (f" ({self.note})" if self.note else "") + sampled
