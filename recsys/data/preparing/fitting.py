"""The second stage: what an encoding learns from the training rows, and from those alone.

Each group of pieces counts its own keys. DuckDB then adds up one feature's counts at a time, spilling to the disk, so
memory grows with the vocabulary that is kept and not with the ids that occur.
"""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from recsys.config.data import per_feature
from recsys.config.features import FeatureSettings
from recsys.config.sources import CriteoTsv, Table
from recsys.data.cuts import Cut
from recsys.data.encoding import FOLDER, Category, Columns, Encoding, NumberCode, vocabulary_path
from recsys.data.engine import open_engine
from recsys.data.preparing.parsing import Parsed
from recsys.data.preparing.pieces import PieceGroup
from recsys.data.preparing.work import WorkContext, WorkQueue
from recsys.data.schema import Feature, Schema, is_worth_jagged
from recsys.errors import RecsysError
from recsys.files import whole_or_absent

SAMPLE_ROWS = 1 << 20
_DUCKDB_MEMORY = "600MB"
_COUNTS = pa.schema({"category": pa.int16(), "key": pa.int64(), "count": pa.uint32()})


@dataclass(frozen=True)
class _CountJob:
    group: PieceGroup
    train: Cut
    counted: dict[int, int]  # categories, and whose vocabulary each adds to
    sampled: list[int]  # numbers
    lowest_of: list[int]


@dataclass(frozen=True)
class _VocabularyJob:
    counts: list[Path]
    category: int
    settings: FeatureSettings
    path: Path


@dataclass(frozen=True)
class _NumberJob:
    samples: list[Path]
    number: int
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
    counted = {i: owners[i] for i in range(stored) if ids[i].encoding == "vocabulary"}
    sampled = [i for i, own in enumerate(numbers) if own.standardize or own.buckets]
    lowest_of = [i for i, own in enumerate(numbers) if own.dense_transform == "log_from_min"]
    jobs = [_CountJob(group, train, counted, sampled, lowest_of) for group in groups if group.meets(train)]
    jobs = jobs if counted or sampled or lowest_of else []
    minimum = min(queue.run("Counting", _count, jobs), default=0.0)
    folders = [queue.folder_of("Counting", i) for i in range(len(jobs))]

    (folder / FOLDER).mkdir(exist_ok=True)
    counts = [one / "counts.parquet" for one in folders]
    merges = [_VocabularyJob(counts, i, ids[i], vocabulary_path(folder, i)) for i in counted if owners[i] == i]
    kept = dict(zip((job.category for job in merges), queue.run("Merging", _vocabulary, merges), strict=True))
    samples = [one / "sample.parquet" for one in folders]
    measures = [_NumberJob(samples if i in sampled else [], i, own, minimum) for i, own in enumerate(numbers)]
    codes = tuple(queue.run("Measuring", _number_code, measures))
    for path in counts:
        path.unlink(missing_ok=True)

    buckets, features = per_feature(settings.hash_buckets, stored, ""), []
    pad = not isinstance(settings, Table) or settings.pad_bags
    for i, (category, own, owner) in enumerate(zip(columns.categories, ids, owners, strict=True)):
        largest = (piece.largest_keys[other] for piece in parsed for other in range(stored) if owners[other] == owner)
        sizes = {
            "hash": 1 + (own.hash_buckets or buckets[owner]),
            "vocabulary": 2 + kept.get(owner, 0),
            "rows": (category.limit or 1 + max(largest)) if own.encoding == "rows" else None,
        }
        features.append(_feature(i, sizes.get(own.encoding or ""), columns, parsed, pad))
    bucketed = [Feature(n, 2 + len(c.boundaries)) for n, c in zip(columns.numbers, codes, strict=True) if c.boundaries]
    schema = Schema(len(codes) - len(bucketed) + sum(one.length for one in columns.vectors), (*features, *bucketed))
    # Ids that are rows must stay inside their table in any later file.
    limits = [one.size if own.encoding == "rows" else None for one, own in zip(features, ids, strict=True)]
    categories = (_limited(one, limit) for one, limit in zip(columns.categories, limits, strict=True))
    columns = dataclasses.replace(columns, categories=tuple(categories))
    kinds = tuple(own.encoding or settings.id_kind for own in ids)
    needs_format_2 = isinstance(settings, Table) or columns.own_missing_values
    return Encoding(settings.kind, schema, columns, codes, kinds, 2 if needs_format_2 else 1)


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


def _count(context: WorkContext, job: _CountJob) -> float:
    """Counts keys and samples numbers. Returns the lowest number in `lowest_of`, where a missing one counts as 0."""
    first, rows = job.group.select(job.group.load(), job.train)
    with (
        whole_or_absent(context.folder / "counts.parquet") as path,
        pq.ParquetWriter(path, _COUNTS, compression="none", use_dictionary=False) as writer,
    ):
        for category, owner in job.counted.items():
            keys = rows[f"k{category}"]
            keys = (keys.explode() if keys.dtype.is_nested() else keys).rename("key")
            counts = keys.value_counts().filter(pl.col("key") != 0).select(pl.lit(owner).alias("category"), pl.all())
            writer.write_table(counts.to_arrow().cast(_COUNTS))
    if job.sampled:
        stride = math.ceil(job.train.rows / SAMPLE_ROWS)
        sample = rows.select(f"n{i}" for i in job.sampled).gather_every(stride, -first % stride).cast(pl.Float64)
        with whole_or_absent(context.folder / "sample.parquet") as path:
            pq.write_table(sample.to_arrow(), path)
    lowest = (
        rows[f"n{i}"].cast(pl.Float64).fill_null(0).to_numpy().min(initial=np.finfo(np.float32).max)
        for i in job.lowest_of
    )
    return float(min(lowest, default=0.0))


def _vocabulary(context: WorkContext, job: _VocabularyJob) -> int:
    """Saves the keys seen `min_count` times; past the largest size, the most frequent, and of equals the lowest."""
    own = job.settings
    query = f"SELECT key FROM counts WHERE category = {job.category} GROUP BY key HAVING sum(count) >= {own.min_count}"
    query += f" ORDER BY sum(count) DESC, key LIMIT {own.max_vocabulary_size}" if own.max_vocabulary_size else ""
    with open_engine(context.folder / "spill", _DUCKDB_MEMORY, threads=1) as engine:
        engine.view("counts", *job.counts)
        keys = np.sort(engine.whole(query)["key"].to_numpy())
    if len(keys) > 2**31 - 4:
        raise RecsysError(f"a vocabulary would have {len(keys):,} ids, past the limit; set data.max_vocabulary_size")
    with whole_or_absent(job.path) as path, path.open("wb") as file:
        np.save(file, keys)
    return len(keys)


def _number_code(context: WorkContext, job: _NumberJob) -> NumberCode:
    own = job.settings
    if own.boundaries:
        return NumberCode(boundaries=tuple(min(_with_float32_twin(one)) for one in own.boundaries))
    parts = (pq.ParquetFile(path).read([f"n{job.number}"])[0].drop_null().to_numpy() for path in job.samples)
    values = np.concatenate([np.empty(0), *parts])
    values = values if len(values) else np.zeros(1)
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
