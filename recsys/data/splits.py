"""A run's training, validation and test rows."""

from dataclasses import dataclass, field
from pathlib import Path

from recsys.data.dataset import Dataset
from recsys.data.encoding import Encoding
from recsys.data.schema import Schema


@dataclass(frozen=True)
class Splits:
    datasets: dict[str, Dataset]  # train, valid and perhaps test
    folder: Path
    fingerprint: str
    encoding: Encoding  # how raw values became these rows; its vocabularies are in `folder`
    note: str = ""
    true_logits: dict[str, Path] = field(default_factory=dict)  # of generated data: float32, one a row
    widths: dict[str, int] = field(default_factory=dict)  # of the features with their own `embedding_dim`
    events: Path | None = None  # the folder of side tables and last events, for a run to keep

    @property
    def schema(self) -> Schema:
        return self.datasets["train"].schema.with_widths(self.widths)

    def describe(self) -> str:
        counts = ", ".join(f"{dataset.rows:,} {name}" for name, dataset in self.datasets.items())
        return f"{counts} rows" + (f" ({self.note})" if self.note else "")
