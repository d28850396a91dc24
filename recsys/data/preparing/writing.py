"""The last stage: each group of pieces is encoded and written to its own places in the splits' files."""

import collections
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from numpy.typing import NDArray

from recsys.data.batch import Batch
from recsys.data.columns import Columns
from recsys.data.cuts import Cut
from recsys.data.encoding import Encoding
from recsys.data.events.histories import last_of
from recsys.data.hashing import Hashes, hash_bags
from recsys.data.jagged import end_to_end
from recsys.data.layouts.sok import Extra, Metadata, create_folder, write_at, write_rows
from recsys.data.preparing.assembling import FoundHistory
from recsys.data.preparing.pieces import PieceGroup
from recsys.data.preparing.work import WorkContext, WorkQueue
from recsys.data.reading.rows import encode_bags, encode_columns, slices_of
from recsys.data.schema import Schema
from recsys.data.stored_bags import FOLDER, offsets_path, values_path
from recsys.randomness import draw, mix


@dataclass(frozen=True)
class _Target:
    encoding: Encoding
    metadata: Metadata
    folder: Path
    histories: Mapping[int, FoundHistory]

    @property
    def jagged(self) -> list[int]:
        """The numbers of the jagged features."""
        return [number for number, feature in enumerate(self.encoding.schema.features) if feature.jagged]

    def write_values(self, number: int, first: int, values: NDArray[np.integer]) -> None:
        path = values_path(self.folder, self.jagged.index(number))
        write_at(path, first, values.astype(self.metadata.files()["ids"][1]))


@dataclass(frozen=True)
class _WriteJob:
    group: PieceGroup
    cuts: dict[str, Cut]
    target: _Target
    first_row: int  # of the group, among those of all sources
    first_values: dict[int, int]  # of its bags, by the number of the feature


@dataclass(frozen=True)
class _EventsJob:
    number: int
    target: _Target


def metadata_of(schema: Schema, columns: Columns) -> Metadata:
    named: dict[Extra, str | None] = {"weights": columns.weight, "offsets": columns.offset, "groups": columns.group}
    padded = any(feature.length > 1 for feature in schema.features)
    return Metadata.of_encoded(
        schema, padded, tuple(extra for extra, column in named.items() if column), [one.task for one in columns.labels]
    )


def write_splits(
    queue: WorkQueue,
    groups: list[PieceGroup],
    cuts: dict[str, Cut],
    encoding: Encoding,
    folder: Path,
    histories: Mapping[int, FoundHistory],
) -> dict[str, int]:
    """Returns a digest of each split. A piece is removed once it is written, so the disk never holds the data twice."""
    assert encoding.columns is not None
    target = _Target(encoding, metadata_of(encoding.schema, encoding.columns), folder, histories)
    for split in cuts:
        create_folder(folder / split, target.metadata)
    for place in range(len(target.jagged)):
        (folder / FOLDER).mkdir(exist_ok=True)
        values_path(folder, place).touch()
    events = queue.run("Encoding events", _write_events, [_EventsJob(number, target) for number in histories])
    digests = {f"events {number}": digest for number, digest in zip(histories, events, strict=True)}
    digests |= dict.fromkeys(cuts, 0)
    readers = collections.Counter(piece.path for group in groups for piece in group.pieces)
    jobs, first_row, first_values = [], 0, {number: 0 for number in target.jagged if number not in histories}
    for group in groups:
        own_cuts = {split: cut for split, cut in cuts.items() if group.meets(cut)}
        jobs.append(_WriteJob(group, own_cuts, target, first_row, first_values))
        first_row += group.stop - group.start
        first_values = {i: at + sum(piece.bag_totals[i] for piece in group.pieces) for i, at in first_values.items()}
    for group, own in zip(groups, queue.run("Encoding", _write, jobs), strict=True):
        digests |= {split: (digests[split] + digest) % 2**64 for split, digest in own.items()}
        for piece in group.pieces:
            readers[piece.path] -= 1
            if not readers[piece.path]:
                piece.path.unlink(missing_ok=True)
    return digests


def _write_events(context: WorkContext, job: _EventsJob) -> int:
    """Writes the values of a history, which are those of all its events, and returns their digest."""
    target, found = job.target, job.target.histories[job.number]
    offsets = offsets_path(target.folder, target.jagged.index(job.number))
    if of_bags := target.encoding.schema.features[job.number].of_bags:
        offsets.write_bytes(bytes(8))
    events = values = digest = 0
    with pq.ParquetFile(found.events) as file:
        for batch in file.iter_batches(1 << 20, columns=[found.slot]):
            bags = encode_bags(pl.Series(batch[0]), job.number, target.encoding, target.folder, fill=True)
            target.write_values(job.number, values, bags.values)
            if of_bags:
                write_at(offsets, 1 + events, values + np.cumsum(bags.lengths, dtype="<i8"))
            digest += int(draw(hash_bags(*bags), events + np.arange(len(batch))).sum())
            events, values = events + len(batch), values + len(bags.values)
    return digest % 2**64


def _write(context: WorkContext, job: _WriteJob) -> dict[str, int]:
    digests, target, values = dict.fromkeys(job.cuts, 0), job.target, job.group.load()
    bags = [_write_bags(number, values, job) for number in target.jagged]
    for split, cut in job.cuts.items():
        first, own = job.group.select(values.with_row_index("row") if bags else values, cut)
        for part in slices_of(own, target.encoding):
            batch, rows = encode_columns(part, target.encoding, target.folder), part.get_column("row", default=None)
            hashes = [hashes[rows] for _, hashes in bags]
            digests[split] += _digest(batch, first, hashes)
            batch = batch.replace(bag_spans=np.stack([spans[rows] for spans, _ in bags], axis=1)) if bags else batch
            write_rows(target.folder / split, target.metadata, first, batch)
            first += batch.rows
    return digests


def _write_bags(number: int, values: pl.DataFrame, job: _WriteJob) -> tuple[NDArray[Any], Hashes]:
    """Returns each row's span of the feature's values, and a hash of what it holds."""
    target, feature = job.target, job.target.encoding.schema.features[number]
    if found := target.histories.get(number):
        every = np.fromfile(found.spans, np.int64, 2 * len(values), offset=16 * job.first_row).reshape(-1, 2)
        spans = last_of(every, feature.length)
        return spans, draw(spans[:, 0].astype(np.uint64), spans[:, 1])
    bags = encode_bags(values[f"k{number}"], number, target.encoding, target.folder, fill=not feature.history)
    target.write_values(number, job.first_values[number], bags.values)
    return end_to_end(bags.lengths, job.first_values[number]), hash_bags(*bags)


def _digest(batch: Batch, first: int, of_bags: list[Hashes]) -> int:
    """Rows are hashed with their numbers and summed, so it does not matter how they were divided."""
    hashes = draw(np.uint64(0), first + np.arange(batch.rows))
    for values in (column for column in itertools.chain(batch.arrays().values(), of_bags) if column.size):
        words = values.reshape(len(hashes), -1).view(np.uint32)
        hashes = mix(hashes + np.einsum("ij,j->i", words, draw(np.uint64(1), np.arange(words.shape[1])) | np.uint64(1)))
    return int(hashes.sum())
