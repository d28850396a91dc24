"""The second stage: what an encoding learns from the training rows, and from those alone.

Each run of pieces counts its own keys. DuckDB then adds up one feature's counts at a time, spilling to the disk, so
memory grows with the vocabulary that is kept and not with the ids that occur.
"""

import dataclasses
import glob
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
from recsys.data.encoding import FOLDER, Columns, Encoding, NumberCode, vocabulary_path
from recsys.data.preparing.parsing import Parsed
from recsys.data.preparing.pieces import Run
from recsys.data.preparing.tasks import Tasks, Ticket
from recsys.data.schema import Feature, Schema
from recsys.errors import RecsysError
from recsys.files import whole_or_absent

SAMPLE_ROWS = 1 << 20
_DUCKDB_MEMORY = "600MB"
_COUNTS = pa.schema({"category": pa.int16(), "key": pa.int64(), "count": pa.uint32()})
_VOCABULARY = """
    SELECT key FROM read_parquet($files) WHERE category = $category
    GROUP BY key HAVING sum(count) >= $min_count
"""
_MOST_FREQUENT = _VOCABULARY + "ORDER BY sum(count) DESC, key LIMIT $size"


@dataclass(frozen=True)
class _CountJob:
    run: Run
    train: Cut
    counted: list[int]  # categories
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
    tasks: Tasks,
    settings: CriteoTsv | Table,
    columns: Columns,
    parsed: list[Parsed],
    runs: list[Run],
    train: Cut,
    folder: Path,
) -> Encoding:
    ids = [settings.feature(category.name) for category in columns.categories]
    numbers = [settings.feature(name) for name in columns.numbers]
    counted = [i for i, own in enumerate(ids) if own.encoding == "vocabulary"]
    sampled = [i for i, own in enumerate(numbers) if own.standardize or own.buckets]
    lowest_of = [i for i, own in enumerate(numbers) if own.dense_transform == "log_from_min"]
    jobs = [_CountJob(run, train, counted, sampled, lowest_of) for run in runs if run.meets(train)]
    jobs = jobs if counted or sampled or lowest_of else []
    minimum = min(tasks.run("Counting", _count, jobs), default=0.0)
    folders = [tasks.folder_of("Counting", i) for i in range(len(jobs))]

    (folder / FOLDER).mkdir(exist_ok=True)
    counts = [one / "counts.parquet" for one in folders]
    merges = [_VocabularyJob(counts, i, ids[i], vocabulary_path(folder, i)) for i in counted]
    kept = dict(zip(counted, tasks.run("Merging", _vocabulary, merges), strict=True))
    samples = [one / "sample.parquet" for one in folders]
    measures = [_NumberJob(samples if i in sampled else [], i, own, minimum) for i, own in enumerate(numbers)]
    codes = tuple(tasks.run("Measuring", _number_code, measures))
    for path in counts:
        path.unlink(missing_ok=True)

    buckets, features = per_feature(settings.hash_buckets, len(ids), ""), []
    for i, (category, own) in enumerate(zip(columns.categories, ids, strict=True)):
        sizes = {
            "hash": 1 + (own.hash_buckets or buckets[i]),
            "vocabulary": 2 + kept.get(i, 0),
            "rows": category.limit or 1 + max(piece.largest_keys[i] for piece in parsed),
        }
        features.append(Feature(category.name, sizes.get(own.encoding or ""), max(p.bag_lengths[i] for p in parsed)))
    bucketed = [Feature(n, 2 + len(c.boundaries)) for n, c in zip(columns.numbers, codes, strict=True) if c.boundaries]
    schema = Schema(len(codes) - len(bucketed), (*features, *bucketed))
    # Ids that are rows must stay inside their table in any later file.
    limits = [one.size if own.encoding == "rows" else None for one, own in zip(features, ids, strict=True)]
    categories = (dataclasses.replace(one, limit=limit) for one, limit in zip(columns.categories, limits, strict=True))
    columns = dataclasses.replace(columns, categories=tuple(categories))
    return Encoding(settings.kind, schema, columns, codes, tuple(own.encoding or settings.id_kind for own in ids))


def _count(ticket: Ticket, job: _CountJob) -> float:
    """Also samples the numbers, and returns the lowest of those that need it. A missing one counts as 0."""
    first, rows = job.run.select(job.run.load(), job.train)
    with (
        whole_or_absent(ticket.folder / "counts.parquet") as path,
        pq.ParquetWriter(path, _COUNTS, compression="none", use_dictionary=False) as writer,
    ):
        for category in job.counted:
            keys = rows[f"k{category}"]
            keys = (keys.explode() if keys.dtype.is_nested() else keys).rename("key")
            counts = keys.value_counts().filter(pl.col("key") != 0).select(pl.lit(category).alias("category"), pl.all())
            writer.write_table(counts.to_arrow().cast(_COUNTS))
    if job.sampled:
        stride = math.ceil(job.train.rows / SAMPLE_ROWS)
        sample = rows.select(pl.col(f"n{i}").cast(pl.Float64) for i in job.sampled).gather_every(
            stride, -first % stride
        )
        with whole_or_absent(ticket.folder / "sample.parquet") as path:
            pq.write_table(sample.to_arrow(), path)
    lowest = (
        rows[f"n{i}"].cast(pl.Float64).fill_null(0).to_numpy().min(initial=np.finfo(np.float32).max)
        for i in job.lowest_of
    )
    return float(min(lowest, default=0.0))


def _vocabulary(ticket: Ticket, job: _VocabularyJob) -> int:
    """The keys seen `min_count` times; past the largest size, the most frequent, and of equals the lowest."""
    import duckdb  # only vocabularies wait for its import

    size = job.settings.max_vocabulary_size
    options = {
        "memory_limit": _DUCKDB_MEMORY,
        "temp_directory": str(ticket.folder / "spill"),
        "threads": 1,
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    # DuckDB takes a path for a pattern.
    files = [glob.escape(str(path)) for path in job.counts]
    values = {"files": files, "category": job.category, "min_count": job.settings.min_count}
    try:
        with duckdb.connect(config=options) as engine:  # type: ignore[arg-type]
            query = (
                engine.execute(_MOST_FREQUENT, values | {"size": size}) if size else engine.execute(_VOCABULARY, values)
            )
            keys = np.sort(query.fetchnumpy()["key"])
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise OSError(str(error).splitlines()[0]) from error
    if len(keys) > 2**31 - 4:
        raise RecsysError(f"a vocabulary would have {len(keys):,} ids, past the limit; set data.max_vocabulary_size")
    with whole_or_absent(job.path) as path, path.open("wb") as file:
        np.save(file, keys)
    return len(keys)


def _number_code(ticket: Ticket, job: _NumberJob) -> NumberCode:
    own = job.settings
    if own.boundaries:
        return NumberCode(boundaries=own.boundaries)
    parts = (pq.ParquetFile(path).read([f"n{job.number}"])[0].drop_null().to_numpy() for path in job.samples)
    values = np.concatenate([np.empty(0), *parts])
    values = values if len(values) else np.zeros(1)
    if own.buckets:
        quantiles = np.quantile(values, np.arange(1, own.buckets) / own.buckets, method="higher")
        # A value that fills several quantiles, as 0 often does, gets a bucket to itself.
        distinct, counts = np.unique(quantiles, return_counts=True)
        after = np.nextafter(distinct[(counts > 1) | (distinct == values.min())], np.inf)
        return NumberCode(boundaries=tuple(np.union1d(distinct[distinct > values.min()], after).tolist()))
    code = NumberCode(own.dense_transform or "none", job.minimum * (own.dense_transform == "log_from_min"))
    if not own.standardize:
        return code
    values = code.transformed(values)
    deviation = float(values.std()) if values.min() < values.max() else 0.0
    return dataclasses.replace(code, mean=float(values.mean()), deviation=deviation or 1.0)
