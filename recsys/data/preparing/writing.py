"""The last stage: each group of pieces is encoded and written to its own places in the splits' files."""

import collections
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recsys.data.batch import Batch
from recsys.data.cuts import Cut
from recsys.data.encoding import Columns, Encoding
from recsys.data.layouts.sok import Extra, Metadata, create_folder, write_rows
from recsys.data.preparing.pieces import PieceGroup
from recsys.data.preparing.work import WorkContext, WorkQueue
from recsys.data.reading.rows import encode
from recsys.data.schema import Schema
from recsys.randomness import draw, mix


@dataclass(frozen=True)
class _WriteJob:
    group: PieceGroup
    cuts: dict[str, Cut]
    encoding: Encoding
    metadata: Metadata
    folder: Path


def metadata_of(schema: Schema, columns: Columns) -> Metadata:
    named: dict[Extra, str | None] = {"weights": columns.weight, "offsets": columns.offset, "groups": columns.group}
    padded = any(feature.length > 1 for feature in schema.features)
    return Metadata.of_encoded(
        schema, padded, tuple(extra for extra, column in named.items() if column), [one.task for one in columns.labels]
    )


def write_splits(
    queue: WorkQueue, groups: list[PieceGroup], cuts: dict[str, Cut], encoding: Encoding, folder: Path
) -> dict[str, int]:
    """Returns a digest of each split. A piece is removed once it is written, so the disk never holds the data twice."""
    assert encoding.columns is not None
    metadata = metadata_of(encoding.schema, encoding.columns)
    for split in cuts:
        create_folder(folder / split, metadata)
    readers = collections.Counter(piece.path for group in groups for piece in group.pieces)
    digests = dict.fromkeys(cuts, 0)
    jobs = [
        _WriteJob(group, {s: cut for s, cut in cuts.items() if group.meets(cut)}, encoding, metadata, folder)
        for group in groups
    ]
    for group, own in zip(groups, queue.run("Encoding", _write, jobs), strict=True):
        digests |= {split: (digests[split] + digest) % 2**64 for split, digest in own.items()}
        for piece in group.pieces:
            readers[piece.path] -= 1
            if not readers[piece.path]:
                piece.path.unlink(missing_ok=True)
    return digests


def _write(context: WorkContext, job: _WriteJob) -> dict[str, int]:
    digests = dict.fromkeys(job.cuts, 0)
    values = job.group.load()
    for split, cut in job.cuts.items():
        first, own = job.group.select(values, cut)
        for batch in encode(own, job.encoding, job.folder):
            write_rows(job.folder / split, job.metadata, first, batch)
            digests[split] += _digest(batch, first)
            first += batch.rows
    return digests


def _digest(batch: Batch, first: int) -> int:
    """Rows are hashed with their numbers and summed, so it does not matter how they were divided."""
    hashes = draw(np.uint64(0), first + np.arange(batch.rows))
    for values in (column for column in batch.arrays().values() if column.size):
        words = values.reshape(len(hashes), -1).view(np.uint32)
        hashes = mix(hashes + np.einsum("ij,j->i", words, draw(np.uint64(1), np.arange(words.shape[1])) | np.uint64(1)))
    return int(hashes.sum())
