"""`data=criteo_tsv`: raw Criteo text, encoded once into the cache."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from recsys.config.data import CRITEO_CATEGORICAL, CRITEO_DENSE, CriteoTsv, per_feature
from recsys.data import cache, encoding
from recsys.data.dataset import Dataset
from recsys.data.paths import KEYS, check_apart, named_paths, natural_order
from recsys.data.schema import Rows, Schema
from recsys.data.sok_layout import open_encoded, write_rows
from recsys.data.splits import Splits, hold_out
from recsys.errors import RecsysError

_VOCABULARY = "vocabulary.npz"


def open_criteo(settings: CriteoTsv, say: Callable[[str], None]) -> Splits:
    files = {split: _files(paths, KEYS[split]) for split, paths in named_paths(settings).items()}
    check_apart(files)
    options = {
        "hash": {"hash_buckets"},
        "vocabulary": {"min_count", "max_vocabulary_size", "valid_fraction", "test_fraction"},
        "raw": set(),
    }[settings.encoding]
    inputs = {
        "files": {split: [cache.identity(path) for path in paths] for split, paths in files.items()},
        "settings": settings.model_dump(include={"encoding", *options}),
    }
    prepared = cache.prepare(settings.cache_dir, "criteo", inputs, lambda folder: _build(folder, files, settings, say))
    for warning in prepared.warnings:
        say(f"warning: {warning}")
    datasets, note = hold_out({split: Dataset.of([open_encoded(prepared.folder / split)]) for split in files}, settings)
    return Splits(
        datasets,
        prepared.folder,
        cache.fingerprint(prepared.digest, [dataset.rows for dataset in datasets.values()]),
        {"source": "criteo_tsv", "ids": settings.encoding, "dense": "ln(max(x, 0) + 1)"},
        prepared.folder / _VOCABULARY if settings.encoding == "vocabulary" else None,
        note,
    )


def _files(paths: list[Path], key: str) -> list[Path]:
    """A folder stands for its files, less those that tools leave there: .DS_Store, _SUCCESS."""
    files = []
    for path in paths:
        inside = [file for file in path.iterdir() if file.name[0] not in "._"] if path.is_dir() else [path]
        if not (inside := [file for file in inside if file.is_file()]):
            raise RecsysError(f"{key}: {path} is neither a file nor a folder with files")
        files += sorted(inside, key=natural_order)
    return files


def _schema(sizes: list[int] | list[None]) -> Schema:
    return Schema.numbered(CRITEO_DENSE, [(size, 1) for size in sizes])


def _build(folder: Path, files: dict[str, list[Path]], settings: CriteoTsv, say: Callable[[str], None]) -> list[str]:
    from recsys.data.criteo_text import read_criteo  # Polars is slow to import, and a cached run does not need it

    warnings: list[str] = []
    buckets = per_feature(settings.hash_buckets, CRITEO_CATEGORICAL, "data.hash_buckets")
    hashed = settings.encoding == "hash"

    def parse(paths: list[Path]) -> Iterator[Rows]:
        for path in paths:
            say(f"Reading {path} ...")
            for rows in read_criteo(path, warnings.append):
                ids = encoding.hash_rows(rows.ids, buckets) if hashed else rows.ids
                yield Rows(rows.labels, np.log1p(np.maximum(rows.dense, 0)), ids)

    schema = _schema([1 + count for count in buckets] if hashed else [None] * CRITEO_CATEGORICAL)
    target = folder / "keys" if settings.encoding == "vocabulary" else folder
    target.mkdir(exist_ok=True)
    parsed = {split: Dataset.of([write_rows(target / split, schema, parse(paths))]) for split, paths in files.items()}
    if settings.encoding == "vocabulary":
        _apply_vocabulary(folder, parsed, settings)
        shutil.rmtree(target)
    return warnings


def _apply_vocabulary(folder: Path, parsed: dict[str, Dataset], settings: CriteoTsv) -> None:
    train = hold_out(parsed, settings)[0]["train"]
    vocabularies = encoding.build_vocabularies(train, settings.min_count, settings.max_vocabulary_size)
    schema = _schema([2 + len(vocabulary) for vocabulary in vocabularies])
    named = {feature.name: vocabulary for feature, vocabulary in zip(schema.features, vocabularies, strict=True)}
    np.savez(folder / _VOCABULARY, allow_pickle=False, **named)
    for split, keys in parsed.items():
        encoded = (
            rows._replace(ids=encoding.vocabulary_rows(rows.ids, vocabularies)) for rows in encoding.chunks(keys)
        )
        write_rows(folder / split, schema, encoded)
