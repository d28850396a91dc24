"""Some rows, in the one form in which they travel from a reader to the loss."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.jagged import Jagged, gathered


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Holds NumPy arrays, or inside a graph tensors, with one row each but for `bag_values`.

    A field that the data lacks is None. The data's fingerprint hashes the arrays in this order, so a new field must be
    None for data without it.
    """

    labels: NDArray[Any]  # [rows], or with `tasks` [rows, tasks] and NaN where one is missing
    dense: NDArray[np.float32]  # [rows, dense features]
    ids: NDArray[np.integer]  # [rows, id columns], padded with -1
    weights: NDArray[np.float32] | None = None  # [rows]
    offsets: NDArray[np.float32] | None = None  # [rows], added to the logits
    groups: NDArray[np.int64] | None = None  # [rows], a key each
    bag_spans: Any = None  # [rows, bags of the jagged features, 2]: where each starts and stops in `bag_values`
    bag_values: Any = None  # their ids
    mask: Any = None  # [rows], once padded: 1 for a real row, 0 for padding
    global_rows: Any = None  # in a step, the number of real rows on all ranks together

    @classmethod
    def concatenate(cls, parts: Sequence["Batch"]) -> "Batch":
        if parts[0].bag_values is not None:
            firsts = np.cumsum([0, *(len(one.bag_values) for one in parts)])
            parts = [one.replace(bag_spans=one.bag_spans + first) for one, first in zip(parts, firsts, strict=False)]
        return parts[0].replace(
            **{name: np.concatenate([getattr(one, name) for one in parts]) for name in parts[0].arrays()}
        )

    @property
    def rows(self) -> int:
        return int(self.labels.shape[0])

    def arrays(self) -> dict[str, Any]:
        return {name: values for name, values in vars(self).items() if values is not None and name != "global_rows"}

    def replace(self, **fields: Any) -> "Batch":
        return dataclasses.replace(self, **fields)

    def map(self, function: Callable[[Any], Any]) -> "Batch":
        """Returns the batch with `function` applied to each array that has a value for each row."""
        return self.replace(**{name: function(rows) for name, rows in self.arrays().items() if name != "bag_values"})

    def with_bags(self, features: Sequence[Jagged]) -> "Batch":
        """Returns it with these jagged features, of whose values it copies only those that its rows hold."""
        if not features:
            return self
        values, spans = gathered(features)
        return self.replace(bag_spans=spans, bag_values=values)

    def compact(self) -> "Batch":
        """Drops the values that a slice no longer holds."""
        return self if self.bag_values is None else self.with_bags([Jagged(self.bag_values, self.bag_spans)])

    def slice(self, start: int, stop: int) -> "Batch":
        return self.map(lambda values: values[start:stop])

    def take(self, rows: NDArray[np.integer]) -> "Batch":
        return self.map(lambda values: values.take(rows, 0))

    def padded(self, rows: int) -> "Batch":
        """Returns it with a mask, and filled up to `rows` with rows that have no ids and no weight."""
        batch, spare = self.replace(mask=np.ones(self.rows, np.float32)), rows - self.rows
        if spare == 0:
            return batch
        batch = batch.map(lambda values: np.concatenate([values, np.zeros((spare, *values.shape[1:]), values.dtype)]))
        batch.ids[self.rows :] = -1
        return batch

    def labelled(self, dtype: type[np.generic]) -> "Batch":
        """Returns only what scores are measured against, with labels of this type."""
        nothing: Any = np.empty((self.rows, 0))
        labels = self.labels.astype(dtype, copy=False)
        return self.replace(labels=labels, dense=nothing, ids=nothing, offsets=None, bag_spans=None, bag_values=None)

    def offset(self, logits: Any) -> Any:
        if self.offsets is None:
            return logits
        return logits + (self.offsets if len(logits.shape) == 1 else self.offsets[:, None])
