"""The second stage: what an encoding learns from the training rows, and from those alone."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from recsys.config.data import per_feature
from recsys.config.features import FeatureSettings
from recsys.config.sources import CriteoTsv, Table
from recsys.data.columns import Category, Columns
from recsys.data.cuts import Cut
from recsys.data.encoding import FOLDER, Encoding, NumberCode
from recsys.data.preparing.counts import Counts, StoredCounts
from recsys.data.preparing.merging import MergeJob, merge_counts
from recsys.data.preparing.parsing import Parsed
from recsys.data.preparing.pieces import PieceGroup
from recsys.data.preparing.work import WorkContext, WorkQueue
from recsys.data.reading.keys import flattened
from recsys.data.schema import Feature, Schema, is_worth_jagged
from recsys.errors import counted
from recsys.files import whole_or_absent

SAMPLE_ROWS = 1 << 20
MERGED_TOGETHER = 1 << 18  # counts. Below that, a job for each vocabulary would cost more than the work


@dataclass(frozen=True)
class _CountJob:
    group: PieceGroup
    train: Cut
    counted: dict[int, int]  # categories, and whose vocabulary each adds to
    sampled: list[int]  # numbers
    lowest_of: list[int]


@dataclass(frozen=True)
class _Counted:
    spans: dict[int, tuple[int, int]]  # of each vocabulary's records in counts.bin
    sampled_rows: int  # sample.bin has this many float64 for one number after the other, and NaN for a missing one
    lowest: float  # of the numbers in `lowest_of`, where a missing one counts as 0


@dataclass(frozen=True)
class _NumberJob:
    samples: list[tuple[Path, int]]  # each with its rows
    place: int  # among the sampled numbers
    settings: FeatureSettings
    minimum: float


def fit(
    queue: WorkQueue,
    settings: CriteoTsv | Table,
    columns: Columns,
    parsed: list[Parsed],
    groups: list[PieceGroup],
    train: Cut,
    folder: Path,
) -> Encoding:
    owners = [columns.number_of(one.shares or one.name) for one in columns.categories]
    stored = len(owners) - len(columns.histories)  # the ids of the others are counted where they are events
    ids = [settings.feature(columns.categories[owner].name) for owner in owners]
    numbers = [settings.feature(name) for name in columns.numbers]
    adding = {i: owners[i] for i in range(stored) if ids[i].encoding == "vocabulary"}
    sampled = [i for i, own in enumerate(numbers) if own.standardize or own.buckets or own.pieces]
    lowest_of = [i for i, own in enumerate(numbers) if own.dense_transform == "log_from_min"]
    jobs = [_CountJob(group, train, adding, sampled, lowest_of) for group in groups if group.meets(train)]
    jobs = jobs if adding or sampled or lowest_of else []
    done = list(queue.run("Counting", _count, jobs))
    minimum = min((one.lowest for one in done), default=0.0)
    kept = _merge(queue, done, settings, columns, folder, None, lambda _: None)
    samples = [(queue.folder_of("Counting", i) / "sample.bin", one.sampled_rows) for i, one in enumerate(done)]
    places = {number: place for place, number in enumerate(sampled)}
    measures = [_NumberJob(samples * (i in places), places.get(i, 0), own, minimum) for i, own in enumerate(numbers)]
    codes = tuple(queue.run("Measuring", _number_code, measures))

    buckets, features = per_feature(settings.hash_buckets, stored, ""), []
    pad = not isinstance(settings, Table) or settings.pad_bags
    for i, (category, own, owner) in enumerate(zip(columns.categories, ids, owners, strict=True)):
        largest = (piece.largest_keys[other] for piece in parsed for other in range(stored) if owners[other] == owner)
        sizes = {
            "hash": 1 + (own.hash_buckets or buckets[owner]),
            "vocabulary": kept.get(owner),
            "rows": (category.limit or 1 + max(largest)) if own.encoding == "rows" else None,
        }
        features.append(_feature(i, sizes.get(own.encoding or ""), columns, parsed, pad))
    bucketed = [Feature(n, 2 + len(c.boundaries)) for n, c in zip(columns.numbers, codes, strict=True) if c.boundaries]
    schema = Schema(
        sum(one.width for one in codes) + sum(one.length for one in columns.vectors), (*features, *bucketed)
    )
    # Ids that are rows must stay inside their table in any later file.
    limits = [one.size if own.encoding == "rows" else None for one, own in zip(features, ids, strict=True)]
    categories = (_limited(one, limit) for one, limit in zip(columns.categories, limits, strict=True))
    columns = dataclasses.replace(columns, categories=tuple(categories))
    kinds = tuple(own.encoding or settings.id_kind for own in ids)
    needs_format_2 = isinstance(settings, Table) or columns.own_missing_values or any(one.knots for one in codes)
    return Encoding(settings.kind, schema, columns, codes, kinds, 2 if needs_format_2 else 1)


def grow(
    queue: WorkQueue,
    settings: CriteoTsv | Table,
    encoding: Encoding,
    groups: list[PieceGroup],
    train: Cut,
    folder: Path,
    earlier: Path,
    warn: Callable[[str], None],
) -> Encoding:
    """Returns the encoding of the run in `earlier`, with the ids that have now been seen often enough."""
    assert encoding.columns is not None
    columns, owners = encoding.columns, encoding.vocabularies()
    stored = columns.categories[: len(columns.categories) - len(columns.histories)]
    adding = {i: owners[one.name] for i, one in enumerate(stored) if one.name in owners}
    jobs = [_CountJob(group, train, adding, [], []) for group in groups if adding and group.meets(train)]
    done = list(queue.run("Counting", _count, jobs))
    return encoding.with_vocabularies(_merge(queue, done, settings, columns, folder, earlier, warn))


def _merge(
    queue: WorkQueue,
    done: list[_Counted],
    settings: CriteoTsv | Table,
    columns: Columns,
    folder: Path,
    earlier: Path | None,
    warn: Callable[[str], None],
) -> dict[int, int]:
    """Writes the vocabularies, and returns the sizes of their tables."""
    (folder / FOLDER).mkdir(exist_ok=True)
    counts = [queue.folder_of("Counting", i) / "counts.bin" for i in range(len(done))]
    names, jobs, sizes = {i: columns.categories[i].name for first in done[:1] for i in first.spans}, [], {}
    for i, name in names.items():
        stored = [StoredCounts(path, *one.spans[i]) for path, one in zip(counts, done, strict=True)]
        jobs.append(MergeJob(stored, i, settings.feature(name), folder, earlier))
    results = itertools.chain.from_iterable(queue.run("Merging", merge_counts, _in_batches(jobs)))
    for job, merged in zip(jobs, results, strict=True):
        sizes[job.category] = merged.size
        if merged.left_out:
            warn(
                f"the vocabulary of {names[job.category]} has reached its cap of {job.most_ids:,} ids, so "
                f"{counted(merged.left_out, 'new id')} will read the row for unseen ids. Raise max_vocabulary_size, or "
                "start afresh with data.encoding=raw embedding.hash_tables=true, whose tables can evict old ids"
            )
    for path in counts:
        path.unlink(missing_ok=True)
    return sizes


def _in_batches(jobs: list[MergeJob]) -> list[list[MergeJob]]:
    batches, size = list[list[MergeJob]](), math.inf
    for job in jobs:
        if size >= MERGED_TOGETHER:
            batches.append([])
            size = 0
        batches[-1].append(job)
        size += sum(one.stop - one.start for one in job.counts)
    return batches


def _limited(category: Category, limit: int | None) -> Category:
    return dataclasses.replace(category, limit=limit, event=category.event and _limited(category.event, limit))


def _feature(number: int, size: int | None, columns: Columns, parsed: list[Parsed], pad: bool) -> Feature:
    category = columns.categories[number]
    if category.is_history:
        length = category.keep_last or max(piece.bag_lengths[number] for piece in parsed)
        events = {
            one.name: (one.by, one.where, columns.categories[columns.number_of(one.name)].keep_last)
            for one in columns.histories
        }
        first = next((name for name, own in events.items() if own == events.get(category.name)), category.name)
        return Feature(category.name, size, length, True, category.shares, first, category.event is not None)
    longest = max(piece.bag_lengths[number] for piece in parsed)
    mean = 0 if pad else sum(piece.bag_totals[number] for piece in parsed) / sum(piece.note.rows for piece in parsed)
    return Feature(category.name, size, longest, not pad and is_worth_jagged(longest, mean), category.shares)


def _count(context: WorkContext, job: _CountJob) -> _Counted:
    """Counts keys and samples numbers."""
    first, rows = job.group.select(job.group.load(), job.train)
    keys, spans, written = dict[int, list[pl.Series]](), {}, 0
    for category, owner in job.counted.items():
        keys.setdefault(owner, []).append(rows[f"k{category}"])
    with whole_or_absent(context.folder / "counts.bin") as path, path.open("wb") as file:
        for owner, own in sorted(keys.items()):
            counts = Counts.of(np.concatenate(list(map(_end_to_end, own))))
            spans[owner] = written, (written := written + counts.append_to(file))
    sampled_rows = 0
    if job.sampled:
        stride = math.ceil(job.train.rows / SAMPLE_ROWS)
        sample = rows.select(f"n{i}" for i in job.sampled).gather_every(stride, -first % stride).cast(pl.Float64)
        with whole_or_absent(context.folder / "sample.bin") as path:
            path.write_bytes(sample.to_numpy().T.tobytes())
        sampled_rows = len(sample)
    lowest = (
        rows[f"n{i}"].cast(pl.Float64).fill_null(0).to_numpy().min(initial=np.finfo(np.float32).max)
        for i in job.lowest_of
    )
    return _Counted(spans, sampled_rows, float(min(lowest, default=0.0)))


def _end_to_end(keys: pl.Series) -> NDArray[np.integer]:
    while keys.dtype.is_nested():
        keys = flattened(keys)
    return keys.drop_nulls().to_numpy()


def _number_code(context: WorkContext, job: _NumberJob) -> NumberCode:
    own = job.settings
    if own.boundaries:
        return NumberCode(boundaries=tuple(min(_with_float32_twin(one)) for one in own.boundaries))
    parts = (np.fromfile(path, "<f8", rows, offset=8 * rows * job.place).reshape(rows) for path, rows in job.samples)
    values = np.concatenate([np.empty(0), *parts])
    values = values[~np.isnan(values)]
    values = values if len(values) else np.zeros(1)
    if own.pieces:
        # A value that fills several quantiles, as 0 often does, counts as one, which leaves the others more knots.
        distinct, counts = np.unique(values, return_counts=True)
        weights = np.minimum(counts, len(values) / own.pieces)
        knots = np.quantile(distinct, np.linspace(0, 1, own.pieces + 1), weights=weights, method="inverted_cdf")
        return NumberCode(knots=tuple(np.unique(knots).tolist()))
    if own.buckets:
        quantiles = np.quantile(values, np.arange(1, own.buckets) / own.buckets, method="higher")
        # A value that fills several quantiles, as 0 often does, gets a bucket to itself.
        distinct, counts = np.unique(quantiles, return_counts=True)
        alone = [max(_with_float32_twin(one)) for one in distinct[(counts > 1) | (distinct == values.min())].tolist()]
        starts = [min(_with_float32_twin(one)) for one in distinct[distinct > values.min()].tolist()]
        return NumberCode(boundaries=tuple(np.union1d(starts, np.nextafter(alone, np.inf)).tolist()))
    code = NumberCode(own.dense_transform or "none", job.minimum * (own.dense_transform == "log_from_min"))
    if not own.standardize:
        return code
    values = code.transformed(values)
    deviation = float(values.std()) if values.min() < values.max() else 0.0
    return dataclasses.replace(code, mean=float(values.mean()), deviation=deviation or 1.0)


def _with_float32_twin(value: float) -> tuple[float, ...]:
    """A float32 of 0.7 arrives as 0.7 in text, and as 0.699999988 in memory. No boundary may part the two."""
    if value % 1:
        narrow = np.float32(value)
        if value in (twins := (float(narrow), float(str(narrow)))):
            return twins
    return (value,)
