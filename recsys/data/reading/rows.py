"""Checked values to rows, under a fitted encoding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.encoding import Encoding, Vocabularies
from recsys.data.jagged import Jagged, bag_of_each_event, end_to_end
from recsys.data.reading.keys import flattened
from recsys.data.reading.vectors import as_matrix

CHUNK_VALUES = 1 << 24  # padding can make rows far larger than their values


class EncodedBags(NamedTuple):
    values: NDArray[np.integer]  # table rows, end to end
    lengths: NDArray[np.int64]


def encode(values: pl.DataFrame, encoding: Encoding, vocabularies_in: Vocabularies) -> Iterator[Batch]:
    numbers = [i for i, feature in enumerate(encoding.schema.features) if feature.jagged]
    for part in slices_of(values, encoding):
        bags = [encode_jagged(part[f"k{i}"], i, encoding, vocabularies_in) for i in numbers]
        yield encode_columns(part, encoding, vocabularies_in).with_bags(bags)


def slices_of(values: pl.DataFrame, encoding: Encoding) -> Iterator[pl.DataFrame]:
    return values.iter_slices(max(1, CHUNK_VALUES // (encoding.schema.ids_in_a_row + encoding.schema.dense_features)))


def encode_bags(
    keys: pl.Series, number: int, encoding: Encoding, vocabularies_in: Vocabularies, fill: bool
) -> EncodedBags:
    """Encodes lists of keys, or single ones. With `fill`, an empty bag reads the row for missing ids."""
    lengths = keys.list.len().to_numpy().astype(np.int64) if keys.dtype.is_nested() else np.ones(len(keys), np.int64)
    flat = (flattened(keys) if keys.dtype.is_nested() else keys).cast(pl.Int64).to_numpy()
    rows = encoding.table_rows(number, flat, vocabularies_in).astype(id_type_of(encoding))
    if not fill:
        return EncodedBags(rows, lengths)
    return EncodedBags(np.insert(rows, np.cumsum(lengths)[lengths == 0], 0), np.maximum(lengths, 1))


def encode_jagged(keys: pl.Series, number: int, encoding: Encoding, vocabularies_in: Vocabularies) -> Jagged:
    feature = encoding.schema.features[number]
    if not feature.of_bags:
        bags = encode_bags(keys, number, encoding, vocabularies_in, fill=not feature.history)
        return Jagged(bags.values, end_to_end(bags.lengths)[:, None])
    bags = encode_bags(flattened(keys), number, encoding, vocabularies_in, fill=True)
    events, offsets = end_to_end(keys.list.len().to_numpy().astype(np.int64)), np.r_[0, np.cumsum(bags.lengths)]
    return Jagged(bags.values, bag_of_each_event(events, offsets, feature.length))


def id_type_of(encoding: Encoding) -> type[np.signedinteger]:
    return np.int32 if all(feature.size for feature in encoding.schema.features) else np.int64


def encode_columns(values: pl.DataFrame, encoding: Encoding, vocabularies_in: Vocabularies) -> Batch:
    """Encodes all but the jagged features."""
    features, id_type = encoding.schema.features, id_type_of(encoding)
    ids = [np.empty((0, len(values)), id_type)]
    for i in (i for i in range(len(encoding.id_kinds)) if not features[i].jagged):
        keys = values[f"k{i}"]
        if keys.dtype.is_nested():
            flat = keys.explode().drop_nulls().cast(pl.Int64).to_numpy()
            rows = encoding.table_rows(i, flat, vocabularies_in).astype(id_type)
            ids.append(_padded(rows, keys.list.len().to_numpy(), features[i].length))
        else:
            flat = (keys if keys.dtype == pl.UInt32 else keys.cast(pl.Int64)).to_numpy()
            ids.append(encoding.table_rows(i, flat, vocabularies_in).astype(id_type)[None])
    dense: list[NDArray[np.float32]] = []
    for i, code in enumerate(encoding.numbers):
        numbers = values[f"n{i}"].cast(pl.Float64).to_numpy()
        if code.boundaries:
            ids.append(code.rows(numbers).astype(id_type)[None])
        else:
            dense.extend(code.dense(numbers).T.astype(np.float32) + np.float32(0))  # no -0
    for i, vector in enumerate(encoding.columns.vectors if encoding.columns else ()):
        dense.extend(as_matrix(values[f"v{i}"], vector.length).T)
    types = {"weights": np.float32, "offsets": np.float32, "groups": np.int64}
    return Batch(
        labels=_labels(values, encoding),
        dense=np.array(dense, np.float32).reshape(len(dense), len(values)).T.copy(),
        ids=np.concatenate(ids).T.copy(),
        **{name: values[name].to_numpy().astype(kind) for name, kind in types.items() if name in values},
    )


def _labels(values: pl.DataFrame, encoding: Encoding) -> NDArray[np.float32]:
    if "label" in values:
        return values["label"].to_numpy().astype(np.float32)
    if "t0" not in values or encoding.columns is None:
        return np.zeros(len(values), np.float32)
    labels = encoding.columns.labels
    read = {one.task: values[f"t{i}"].cast(pl.Float32).fill_null(np.nan).to_numpy() for i, one in enumerate(labels)}
    found: NDArray[np.float32] = np.stack(list(read.values()), axis=1) + np.float32(0)
    columns = dict(zip(read, found.T, strict=True))
    for label in sorted((one for one in labels if one.given), key=lambda one: len(one.given)):
        columns[label.task][np.isnan(columns[label.task]) & (columns[label.given[0]] == 0)] = 0
    return found


def _padded(rows: NDArray[np.integer], lengths: NDArray[np.uint32], length: int) -> NDArray[np.integer]:
    """Returns the padded bags, [length, bags]. An empty bag reads the row for missing ids."""
    padded = np.full((len(lengths), length), -1, rows.dtype)
    padded[:, 0] = 0
    padded[np.arange(length) < lengths[:, None]] = rows
    return padded.T
