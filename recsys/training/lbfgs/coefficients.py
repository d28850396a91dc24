"""A logistic model as one float64 vector: every table's rows, then the numeric features' weights, then the bias."""

import itertools

import numpy as np
from numpy.typing import NDArray

from recsys.embedding.backend import TableRows
from recsys.runs.checkpoint import CHUNK_VALUES
from recsys.runs.state import ModelState

Vector = NDArray[np.float64]


class Coefficients:
    """Moves that vector to and from a model's state, which scores and is saved as after any other training."""

    def __init__(self, state: ModelState) -> None:
        self._state, layout = state, state.plan.layout
        self.sizes = {name: table.rows or 0 for name, table in layout.tables.items()}
        self.starts = dict(zip(self.sizes, itertools.accumulate(self.sizes.values(), initial=0), strict=False))
        self.ids = sum(self.sizes.values())
        self.count = self.ids + state.model.schema.dense_features + 1
        places = {"linear/kernel": slice(self.ids, -1), "linear/bias": slice(-1, None)}
        self._dense = [(variable, places[name]) for name, variable in state.variables.items()]

    def read_own(self) -> Vector:
        """Returns the vector with zeros where another rank is the primary, so that the ranks' vectors add up."""
        state, values = self._state, np.zeros(self.count)
        for name in (name for name in self.sizes if state.plan.is_primary(name, state.peers.rank)):
            for rows in state.tables.read(name):
                values[self.starts[name] + rows.keys] = rows.weights[:, 0]
        for variable, place in self._dense if state.peers.rank == 0 else ():
            values[place] = variable.numpy().ravel()
        return values

    def write(self, values: Vector) -> None:
        for name, size in self.sizes.items():
            for first in range(0, size, CHUNK_VALUES):
                keys = np.arange(first, min(first + CHUNK_VALUES, size))
                self._state.tables.write(
                    name, TableRows(keys, values[self.starts[name] + keys, None].astype(np.float32))
                )
        for variable, place in self._dense:
            variable.assign(values[place].astype(np.float32).reshape(variable.shape))
