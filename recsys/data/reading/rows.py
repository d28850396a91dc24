"""Checked values to rows, under a fitted encoding."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.encoding import Encoding

CHUNK_VALUES = 1 << 24  # padding can make rows far larger than their values


def encode(values: pl.DataFrame, encoding: Encoding, vocabularies_in: Path) -> Iterator[Batch]:
    width = encoding.schema.id_columns + encoding.schema.dense_features
    return (_encode(part, encoding, vocabularies_in) for part in values.iter_slices(max(1, CHUNK_VALUES // width)))


def _encode(values: pl.DataFrame, encoding: Encoding, vocabularies_in: Path) -> Batch:
    features = encoding.schema.features
    id_type: type[np.signedinteger] = np.int32 if all(feature.size for feature in features) else np.int64
    ids = []
    for i in range(len(encoding.id_kinds)):
        keys = values[f"k{i}"]
        if keys.dtype.is_nested():
            flat = keys.explode().drop_nulls().cast(pl.Int64).to_numpy()
            rows = encoding.table_rows(i, flat, vocabularies_in).astype(id_type)
            ids.append(_padded(rows, keys.list.len().to_numpy(), features[i].length))
        else:
            flat = (keys if keys.dtype == pl.UInt32 else keys.cast(pl.Int64)).to_numpy()
            ids.append(encoding.table_rows(i, flat, vocabularies_in).astype(id_type)[None])
    dense = []
    for i, code in enumerate(encoding.numbers):
        numbers = values[f"n{i}"].cast(pl.Float64).to_numpy()
        if code.boundaries:
            ids.append(code.rows(numbers).astype(id_type)[None])
        else:
            dense.append(code.dense(numbers).astype(np.float32) + np.float32(0))  # no -0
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
