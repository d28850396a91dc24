"""A batch taken apart into its features, and put together again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.encoding import Encoding
from recsys.data.jagged import Jagged, gathered
from recsys.data.schema import Schema

Rows = NDArray[Any] | Jagged  # of one feature: its ids or numbers, [rows, n], or its bags
_MOST_UNUSED = 8  # values a row, past which it pays to copy only those that the bags hold


def dense_places(encoding: Encoding) -> dict[str, slice]:
    """Returns the columns of `dense` that each number and each vector has."""
    pairs = zip(encoding.number_names, encoding.numbers, strict=True)
    widths = {name: code.width for name, code in pairs if code.width}
    widths |= {one.name: one.length for one in (encoding.columns.vectors if encoding.columns else ())}
    ends = np.cumsum(list(widths.values())).tolist()
    return {name: slice(end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)}


def taken_apart(batch: Batch, schema: Schema, dense: Mapping[str, slice]) -> dict[str, Rows]:
    found: dict[str, Rows] = {}
    for one, place in zip(schema.features, schema.places().values(), strict=True):
        found[one.name] = Jagged(batch.bag_values, batch.bag_spans[:, place]) if one.jagged else batch.ids[:, place]
    return found | {name: batch.dense[:, place] for name, place in dense.items()}


def put_together(
    features: Mapping[str, Rows], schema: Schema, dense: Mapping[str, slice], rows: int, id_type: np.dtype[Any]
) -> Batch:
    """Returns a batch without labels. If a feature has one row and the batch has more, that value stands for all.

    It is then not repeated: the batch gets a first row more, which has those features and no others.
    """
    first = int(rows > 1 and any(count_rows(own) == 1 for own in features.values()))
    ids = np.full((first + rows, schema.id_columns), -1, id_type)
    numbers = np.zeros((first + rows, schema.dense_features), np.float32)
    bags, values = list[NDArray[np.int64]](), list[NDArray[Any]]()

    def own_rows(own: Rows) -> slice:
        return slice(first, None) if count_rows(own) == rows else slice(1)

    for name, place in schema.places().items():
        if isinstance(own := features[name], Jagged):
            own = gathered([own]) if len(own.values) > _MOST_UNUSED * len(own.spans) else own
            bags.append(np.zeros((first + rows, *own.spans.shape[1:]), np.int64))
            bags[-1][own_rows(own)] = own.spans + sum(map(len, values))
            values.append(own.values)
        else:
            ids[own_rows(own), place] = own
    for name, place in dense.items():
        numbers[own_rows(features[name]), place] = features[name]
    jagged = {"bag_spans": np.concatenate(bags, axis=1), "bag_values": np.concatenate(values)} if bags else {}
    return Batch(labels=np.zeros(first + rows, np.float32), dense=numbers, ids=ids, **jagged)


def rows_at(rows: Rows, places: NDArray[np.integer]) -> Rows:
    return Jagged(rows.values, rows.spans.take(places, 0)) if isinstance(rows, Jagged) else rows.take(places, 0)


def count_rows(rows: Rows) -> int:
    return len(rows.spans if isinstance(rows, Jagged) else rows)
