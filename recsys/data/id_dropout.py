"""`data.unseen_rate`: in training some ids read the row for unseen ids, which so learns what an unknown id means."""

from collections.abc import Collection

import numpy as np

from recsys.data.batch import Batch
from recsys.data.jagged import lengths_of, places_in
from recsys.data.schema import Schema
from recsys.data.vocabulary import UNSEEN_ROW
from recsys.randomness import chances, derive_seed, draw


class IdDropout:
    """Which ids it takes is a function of (seed, step, row in the global batch, place in the row).

    It acts on the features in `names`, and leaves missing ids as they are. `earlier_steps` precede the first batch.
    """

    def __init__(self, schema: Schema, names: Collection[str], rate: float, seed: int, earlier_steps: int) -> None:
        self._rate, self._seed, self._earlier_steps = rate, seed, earlier_steps
        chosen = [(one.jagged, schema.places()[one.name]) for one in schema.features if one.name in names]
        self._columns, self._bags = (
            np.array([i for jagged, own in chosen if jagged == wanted for i in range(own.start, own.stop)], np.intp)
            for wanted in (False, True)
        )

    def apply(self, batch: Batch, index: int, first_row: int) -> None:
        """Changes the ids of batch number `index` in place."""
        stream = np.uint64(derive_seed(self._seed, "unseen", self._earlier_steps + index))
        rows = draw(stream, first_row + np.arange(batch.rows))[:, None]
        ids = batch.ids[:, self._columns]
        batch.ids[:, self._columns] = np.where((ids > 0) & (chances(rows, self._columns) < self._rate), UNSEEN_ROW, ids)
        if len(self._bags):
            spans = batch.bag_spans[:, self._bags]
            places, lengths = places_in(spans), lengths_of(spans).ravel()
            bags = draw(rows, batch.ids.shape[1] + self._bags).ravel()
            drawn = chances(np.repeat(bags, lengths), places - np.repeat(spans[..., 0].ravel(), lengths))
            batch.bag_values[places[(drawn < self._rate) & (batch.bag_values[places] > 0)]] = UNSEEN_ROW
