"""A run's training, validation and test rows, and the rule that holds rows out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recsys.config.data import FileSource
from recsys.data.dataset import Dataset
from recsys.data.schema import Schema
from recsys.errors import RecsysError


@dataclass(frozen=True)
class Splits:
    datasets: dict[str, Dataset]  # train, valid and perhaps test
    folder: Path
    fingerprint: str
    encoding: dict[str, Any]  # how raw values became these rows
    vocabulary: Path | None = None
    note: str = ""
    true_logits: dict[str, Path] = field(default_factory=dict)  # of generated data: float32, one a row

    @property
    def schema(self) -> Schema:
        return self.datasets["train"].schema

    def describe(self) -> str:
        counts = ", ".join(f"{dataset.rows:,} {name}" for name, dataset in self.datasets.items())
        return f"{counts} rows" + (f" ({self.note})" if self.note else "")


def hold_out(given: dict[str, Dataset], settings: FileSource) -> tuple[dict[str, Dataset], str]:
    """Without validation data, the last rows of `train` become `test` unless there is one, and those before `valid`.

    Also returns a note of what was held out.
    """
    if "valid" in given:
        return given, ""
    whole = given["train"]
    test_rows = 0 if "test" in given else round(whole.rows * settings.test_fraction)
    valid_rows = round(whole.rows * settings.valid_fraction)
    train_rows = whole.rows - valid_rows - test_rows
    if min(train_rows, valid_rows) < 1:
        raise RecsysError(f"data.path has only {whole.rows} rows, too few to hold some out; give data.valid_path")
    parts = {"train": whole.between(0, train_rows), "valid": whole.between(train_rows, train_rows + valid_rows)}
    if test_rows:
        parts["test"] = whole.between(whole.rows - test_rows, whole.rows)
    elif "test" in given:
        parts["test"] = given["test"]
    return parts, f"the last rows of data.path are held out as valid{' and test' if test_rows else ''}"
