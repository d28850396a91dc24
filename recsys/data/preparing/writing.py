"""The last stage: each run of pieces is encoded and written to its own places in the splits' files."""

import collections
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recsys.data.cuts import Cut
from recsys.data.encoding import Columns, Encoding
from recsys.data.layouts.sok import Extra, Metadata, create_folder, write_rows
from recsys.data.preparing.pieces import Run
from recsys.data.preparing.tasks import Tasks, Ticket
from recsys.data.reading.rows import encode
from recsys.data.schema import Rows, Schema
from recsys.randomness import draw, mix


@dataclass(frozen=True)
class _WriteJob:
    run: Run
    cuts: dict[str, Cut]
    encoding: Encoding
    metadata: Metadata
    folder: Path


def metadata_of(schema: Schema, columns: Columns) -> Metadata:
    named: dict[Extra, str | None] = {"weights": columns.weight, "offsets": columns.offset, "groups": columns.group}
    padded = any(feature.length > 1 for feature in schema.features)
    return Metadata.of_encoded(schema, padded, tuple(extra for extra, column in named.items() if column))


def write_splits(
    tasks: Tasks, runs: list[Run], cuts: dict[str, Cut], encoding: Encoding, metadata: Metadata, folder: Path
) -> dict[str, int]:
    """Returns a digest of each split. A piece is removed once it is written, so the disk never holds the data twice."""
    for split in cuts:
        create_folder(folder / split, metadata)
    readers = collections.Counter(piece.path for run in runs for piece in run.pieces)
    digests = dict.fromkeys(cuts, 0)
    jobs = [
        _WriteJob(run, {s: cut for s, cut in cuts.items() if run.meets(cut)}, encoding, metadata, folder)
        for run in runs
    ]
    for run, own in zip(runs, tasks.run("Encoding", _write, jobs), strict=True):
        digests |= {split: (digests[split] + digest) % 2**64 for split, digest in own.items()}
        for piece in run.pieces:
            readers[piece.path] -= 1
            if not readers[piece.path]:
                piece.path.unlink(missing_ok=True)
    return digests


def _write(ticket: Ticket, job: _WriteJob) -> dict[str, int]:
    digests = dict.fromkeys(job.cuts, 0)
    values = job.run.load()
    for split, cut in job.cuts.items():
        first, own = job.run.select(values, cut)
        for rows in encode(own, job.encoding, job.folder):
            write_rows(job.folder / split, job.metadata, first, rows)
            digests[split] += _digest(rows, first)
            first += len(rows.labels)
    return digests


def _digest(rows: Rows, first: int) -> int:
    """Rows are hashed with their numbers and summed, so it does not matter how they were divided."""
    hashes = draw(np.uint64(0), first + np.arange(len(rows.labels)))
    for values in (column for column in rows if column is not None and column.size):
        words = values.reshape(len(hashes), -1).view(np.uint32)
        hashes = mix(hashes + np.einsum("ij,j->i", words, draw(np.uint64(1), np.arange(words.shape[1])) | np.uint64(1)))
    return int(hashes.sum())
