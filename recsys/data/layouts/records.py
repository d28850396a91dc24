"""One file of whole records: an int32 label, 13 dense values of four bytes, and int32 ids."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from recsys.config.data import CRITEO_CATEGORICAL, CRITEO_DENSE
from recsys.data.schema import Schema
from recsys.data.shard import Shard, Strip
from recsys.errors import RecsysError

MLPERF_BAG_LENGTHS = (3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1)


class _Producer(NamedTuple):
    dense_type: str
    log_shift: int | None
    bag_lengths: tuple[int, ...] = (1,) * CRITEO_CATEGORICAL


PRODUCERS = {
    "facebook_dlrm": _Producer("<i4", 1),
    "hugectr_raw": _Producer("<i4", 1),
    "hugectr_dcnv2": _Producer("<f4", None, MLPERF_BAG_LENGTHS),
    "nvidia_raw": _Producer("<f4", None),
}


def open_records(path: Path, layout: str) -> Shard:
    producer, integers = PRODUCERS[layout], np.dtype("<i4")
    schema = Schema.numbered(CRITEO_DENSE, [(None, length) for length in producer.bag_lengths])
    stride = 4 * (1 + CRITEO_DENSE + schema.id_columns)
    labels = Strip(path, integers, 1, stride)
    if (size := path.stat().st_size) % stride:
        raise RecsysError(
            f"{path} has {size:,} bytes, which is no whole number of {layout}'s records of {stride}; "
            "the file is cut off, or data.layout is wrong"
        )
    dense = Strip(path, np.dtype(producer.dense_type), CRITEO_DENSE, stride, lead=4)
    ids = Strip(path, integers, schema.id_columns, stride, lead=4 * (1 + CRITEO_DENSE))
    return Shard(schema, labels.count_rows(), labels, dense, (ids,), producer.log_shift)
