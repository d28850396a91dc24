"""A batch taken apart into its features, and put together again."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.encoding import Encoding
from recsys.data.jagged import Jagged
from recsys.data.schema import Schema

Rows = NDArray[Any] | Jagged  # of one feature: its ids or numbers, [rows, n], or its bags


def dense_places(encoding: Encoding) -> dict[str, slice]:
    """Returns the columns of `dense` that each number and each vector has."""
    pairs = zip(encoding.number_names, encoding.numbers, strict=True)
    widths = {name: 1 for name, code in pairs if not code.boundaries}
    widths |= {one.name: one.length for one in (encoding.columns.vectors if encoding.columns else ())}
    ends = np.cumsum(list(widths.values())).tolist()
    return {name: slice(end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)}


def taken_apart(batch: Batch, schema: Schema, dense: Mapping[str, slice]) -> dict[str, Rows]:
    found: dict[str, Rows] = {}
    for one, place in zip(schema.features, schema.places().values(), strict=True):
        found[one.name] = Jagged(batch.bag_values, batch.bag_spans[:, place]) if one.jagged else batch.ids[:, place]
    return found | {name: batch.dense[:, place] for name, place in dense.items()}


def put_together(features: Mapping[str, Rows], schema: Schema, dense: Mapping[str, slice], like: Batch) -> Batch:
    """Returns `like` with these features. Those that are not given get no ids, and numbers of 0."""
    ids = np.full((like.rows, schema.id_columns), -1, like.ids.dtype)
    numbers, bags = np.zeros((like.rows, schema.dense_features), np.float32), []
    for one, place in zip(schema.features, schema.places().values(), strict=True):
        own: Any = features.get(one.name)
        if one.jagged:
            bags.append(own or Jagged(np.empty(0, ids.dtype), np.zeros((like.rows, one.bags, 2), np.int64)))
        elif own is not None:
            ids[:, place] = own
    for name in dense.keys() & features.keys():
        numbers[:, dense[name]] = features[name]
    return like.replace(ids=ids, dense=numbers).with_bags(bags)


def rows_at(rows: Rows, places: NDArray[np.integer]) -> Rows:
    return Jagged(rows.values, rows.spans.take(places, 0)) if isinstance(rows, Jagged) else rows.take(places, 0)


def count_rows(rows: Rows) -> int:
    return len(rows.spans if isinstance(rows, Jagged) else rows)
