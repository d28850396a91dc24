"""Arrow data in chunks of bounded size, whatever its number of rows says."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recsys.data.reading.fields import MAX_FIELD_BYTES, BrokenFile
from recsys.data.reading.typed import is_list

CHUNK_BYTES = MAX_LIST_BYTES = 16 << 20
_ITEM_BYTES = 8  # the least that an item of a list counts
_CAUTIOUS_ROWS = 256  # where the file does not tell how long a value can be


def batches_of(
    file: pq.ParquetFile, coded: pq.ParquetFile, group: int, names: list[str], most: int
) -> Iterator[pa.RecordBatch]:
    """Reads a row group in batches of up to `most` rows. `coded` is the same file, which gives text as dictionaries."""
    described = file.metadata.row_group(group)
    if not (rows := described.num_rows):
        return
    size = 0.0  # of a row
    for column in map(described.column, range(described.num_columns)):
        path = column.path_in_schema
        if not any(path == name or path.startswith(f"{name}.") for name in names):
            continue
        size += column.total_uncompressed_size / rows
        if column.physical_type not in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"):
            continue
        if column.physical_type == "BYTE_ARRAY" and not any(one.startswith("DELTA") for one in column.encodings):
            if column.has_dictionary_page:  # which has each value once, however many rows repeat it
                size += _longest_coded(coded, group, path) * column.num_values / rows
            if column.total_uncompressed_size <= CHUNK_BYTES:
                continue
            most = min(most, 16 * _CAUTIOUS_ROWS)  # its long values may lie together
        else:
            most = min(most, _CAUTIOUS_ROWS)
    yield from file.iter_batches(max(1, min(most, int(CHUNK_BYTES / max(size, 1)))), [group], names)


def _longest_coded(coded: pq.ParquetFile, group: int, path: str) -> int:
    """The first value that is there brings the whole dictionary with it."""
    for batch in coded.iter_batches(_CAUTIOUS_ROWS, [group], [path], use_threads=False):
        values = batch[0]
        while hasattr(values, "values") or isinstance(values, pa.StructArray):
            values = values.field(0) if isinstance(values, pa.StructArray) else values.values
        if len(values := getattr(values, "dictionary", values)):
            return int(row_bytes(values).max())
    return 0


def row_bytes(values: pa.Array) -> NDArray[np.int64]:
    """Returns the bytes of each row's text or list, and 0 for any other kind of value."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        places: NDArray[np.int64] = values.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return np.append(row_bytes(values.dictionary), 0)[places]
    if hasattr(kind, "value_type") and hasattr(values, "flatten"):
        sums = np.r_[0, np.cumsum(np.maximum(row_bytes(values.flatten()), _ITEM_BYTES))]
        stops = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy(), dtype=np.int64)
        return np.asarray(np.diff(sums[stops], prepend=0), np.int64)
    if kind in (pa.string_view(), pa.binary_view()):  # whose lengths come first in each 16 bytes
        views = np.frombuffer(values.buffers()[1] or b"", "<i4", 4 * len(values), 16 * values.offset)
        return np.where(values.is_valid().to_numpy(zero_copy_only=False), views[::4], 0).astype(np.int64)
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return np.asarray(pc.binary_length(values).fill_null(0).to_numpy(), np.int64)
    return np.zeros(len(values), np.int64)


def spans_of(arrays: Sequence[pa.Array], names: Sequence[str], most: int) -> Iterator[tuple[int, int]]:
    """Yields the start and the number of rows of each chunk, up to a field that is past the limit."""
    total, fault = np.zeros(len(arrays[0]) if arrays else 0, np.int64), None
    for name, values in zip(names, arrays, strict=True):
        total += (own := row_bytes(values)[: len(total)])
        limit, holder = (MAX_LIST_BYTES, "list") if is_list(values.type) else (MAX_FIELD_BYTES, "field")
        for row in np.flatnonzero(own > limit)[:1]:
            what = f"{name} has {own[row]:,} bytes, past the limit of {limit:,} in a {holder}"
            total, fault = total[:row], BrokenFile(0, what, "Shorten it, or name the column in data.ignore")
    ends, start = np.cumsum(total), 0
    while start < len(total):
        fits = int(ends.searchsorted(ends[start] - total[start] + CHUNK_BYTES, "right")) - start
        yield start, (count := max(1, min(most, fits)))
        start += count
    if fault:
        raise fault


def rechunked(batches: Iterable[pa.RecordBatch], most: int) -> Iterator[pa.RecordBatch]:
    """Joins small batches and divides large ones, since each chunk costs the same work for each column."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            waiting.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
        if waiting and (batch is None or 2 * rows > most or 2 * size > CHUNK_BYTES):
            joined = pa.Table.from_batches(waiting).combine_chunks().to_batches()
            waiting, rows, size = [], 0, 0
            for whole in joined:
                yield from (whole.slice(*span) for span in spans_of(whole.columns, whole.schema.names, most))
