"""The weighted logistic loss of one rank's rows, streamed in batches and computed in float64."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from recsys.data.batch import Batch
from recsys.data.batches import Batches
from recsys.data.jagged import lengths_of, places_in
from recsys.embedding.spec import Layout
from recsys.errors import RecsysError
from recsys.training.lbfgs.coefficients import Coefficients, Vector


class _Design(NamedTuple):
    """A batch as a matrix with one column for each coefficient."""

    matrix: csr_array
    labels: Vector
    weights: Vector
    offsets: Vector | float


class LogisticLoss:
    """Sums over rows. The caller adds up the ranks' and divides by their number."""

    def __init__(self, batches: Batches, layout: Layout, coefficients: Coefficients, pooling: str) -> None:
        self._batches, self._count, self._pooling = batches, coefficients.count, pooling
        schema, tables = batches.dataset.schema, {lookup.feature: lookup.table for lookup in layout.lookups}
        self._jagged = [
            (one, schema.places()[one.name], coefficients.starts[tables[one.name]]) for one in schema.jagged
        ]
        lookups = [lookup for lookup in layout.lookups if lookup.feature not in {one.name for one in schema.jagged}]
        lengths = np.array([layout.bag_lengths[lookup.feature] for lookup in lookups], np.int64)
        self._features = np.repeat([lookup.feature for lookup in lookups], lengths)
        self._starts, self._sizes = (
            np.repeat(np.array([by_table[lookup.table] for lookup in lookups], np.int64), lengths)
            for by_table in (coefficients.starts, coefficients.sizes)
        )
        self._dense_columns = np.arange(coefficients.ids, coefficients.count)
        ends = np.cumsum(lengths)
        bags = zip(lookups, ends - lengths, ends, strict=True)
        self._averaged = [slice(first, end) for lookup, first, end in bags if lookup.pooling == "mean"]

    def value_and_gradient(self, coefficients: Vector) -> tuple[float, Vector]:
        value, gradient = 0.0, np.zeros(self._count)
        for matrix, labels, weights, offsets in self._designs():
            logits = matrix @ coefficients + offsets
            value += float(np.sum(weights * (np.logaddexp(0, logits) - labels * logits)))
            self._add(gradient, matrix, matrix.data, weights * (expit(logits) - labels))
        return value, gradient

    def curvature(self) -> Vector:
        """The diagonal of the second derivative where all logits are 0. It also checks every id."""
        diagonal = np.zeros(self._count)
        for matrix, _, weights, _ in self._designs(check=True):
            self._add(diagonal, matrix, matrix.data**2, weights / 4)
        return diagonal

    def _add(self, total: Vector, matrix: csr_array, values: Vector, by_row: Vector) -> None:
        """A sparse product would make a new vector of all coefficients for every batch."""
        np.add.at(total, matrix.indices, values * np.repeat(by_row, np.diff(matrix.indptr)))

    def _designs(self, check: bool = False) -> Iterator[_Design]:
        for batch in self._batches.stream(0, self._batches.per_epoch):
            if check:
                self._check(batch)
            ids, rows = batch.ids, len(batch.ids)
            values = np.concatenate([ids >= 0, batch.dense, batch.mask[:, None]], axis=1, dtype=np.float64)
            for bag in self._averaged:
                values[:, bag] /= np.maximum(values[:, bag].sum(axis=1, keepdims=True), 1)
            columns = np.hstack([np.maximum(ids, 0) + self._starts, np.tile(self._dense_columns, (rows, 1))])
            starts = np.arange(rows + 1) * values.shape[1]
            matrix = csr_array((values.ravel(), columns.ravel(), starts), (rows, self._count))
            for feature, own, start in self._jagged:
                matrix += self._of_bags(batch.bag_spans[:, own], batch.bag_values, start, feature.of_bags)
            weights = batch.mask if batch.weights is None else batch.weights
            offsets = 0.0 if batch.offsets is None else batch.offsets.astype(float)
            missing = np.isnan(labels := batch.labels.ravel().astype(float))
            yield _Design(matrix, np.where(missing, 0, labels), np.where(missing, 0, weights.astype(float)), offsets)

    def _of_bags(self, spans: np.ndarray, values: np.ndarray, start: int, of_bags: bool) -> csr_array:
        """An event that is a bag counts as the mean of its ids."""
        lengths = lengths_of(spans)
        shares = 1 / np.maximum(lengths, 1) if of_bags else np.ones(lengths.shape)
        if self._pooling == "mean":
            shares /= np.maximum((lengths > 0 if of_bags else lengths).sum(axis=1, keepdims=True), 1)
        entries = np.repeat(shares, lengths.ravel()), start + values[places_in(spans)].astype(np.int64)
        return csr_array((*entries, np.r_[0, np.cumsum(lengths.sum(axis=1))]), (len(spans), self._count))

    def _check(self, batch: Batch) -> None:
        if (outside := np.argwhere((batch.ids < -1) | (batch.ids >= self._sizes))).size:
            row, column = outside[0]
            raise RecsysError(
                f"feature {self._features[column]}: id {batch.ids[row, column]} is outside its table of "
                f"{self._sizes[column]:,} rows"
            )
