"""`data=criteo_tsv` and `data=table`: the user's files, encoded once into the cache."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recsys.config.sources import CriteoTsv, Table
from recsys.data import cache
from recsys.data.dataset import Dataset
from recsys.data.encoding import FORMAT, Encoding, Label, encoding_digest
from recsys.data.layouts.sok import open_folders
from recsys.data.paths import KEYS, PATH_FIELDS, check_apart, files_of, given_paths, named_paths
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.runtime.memory import keep_freed_memory

# Every other key names the cache's folder.
_NOT_IN_THE_BYTES = {*PATH_FIELDS.values(), "shuffle", "multi_hot", "cache_dir", "threads", "dask_scheduler"}


def open_encoded(
    settings: CriteoTsv | Table, say: Callable[[str], None], encoding_in: Path | None, labels: tuple[Label, ...]
) -> Splits:
    files = {split: files_of(paths, KEYS[split]) for split, paths in named_paths(settings).items()}
    check_apart(files)

    def identities() -> dict[str, list[object]]:
        return {split: [cache.identity(path) for path in paths] for split, paths in files.items()}

    def build_checked(folder: Path) -> cache.Built:
        keep_freed_memory()
        from recsys.data.preparing.build import build  # the engines are slow to import, and a cached run needs none

        built = build(folder, files, settings, labels, encoding_in, say)
        if identities() != inputs["files"]:
            raise RecsysError("a file changed while it was being prepared; try again once it is complete")
        return built

    inputs = {"files": identities(), "settings": settings.model_dump(mode="json", exclude=_NOT_IN_THE_BYTES)}
    inputs |= {"labels": {"of tasks": list(map(dataclasses.asdict, labels))}} if labels else {}
    inputs |= _origin_of_encoding(inputs, files, settings, encoding_in, say)
    if files != {split: [Path(one) for one in given] for split, given in given_paths(settings).items()}:
        say("; ".join(f"{split}: {_some(paths)}" for split, paths in files.items()))
    prepared = cache.prepare(settings.cache_dir, settings.kind, inputs, build_checked, say)
    splits = prepared.facts["splits"]
    shards = open_folders([prepared.folder / split for split in splits])
    datasets = {split: Dataset.of([shard]) for split, shard in zip(splits, shards, strict=True)}
    return Splits(datasets, prepared.folder, prepared.digest, Encoding.read(prepared.folder), prepared.facts["note"])


def _origin_of_encoding(
    inputs: dict[str, Any],
    files: dict[str, list[Path]],
    settings: CriteoTsv | Table,
    encoding_in: Path | None,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Returns what else names the cache's folder. Format 1 named it by `inputs` alone, and that one may still serve."""
    first = cache.folder_of(settings.cache_dir, settings.kind, inputs)
    if encoding_in:
        digest = encoding_digest(encoding_in)
        return {} if first.exists() and encoding_digest(first) == digest else {"encoding": {"digest": digest}}

    def check(_: Path) -> cache.Built:
        from recsys.data.preparing.reuse import would_be_the_same

        return cache.Built(facts=would_be_the_same(first, files, settings))

    if isinstance(settings, CriteoTsv):
        return {}
    inputs = inputs | (newer := {"encoding": {"format": FORMAT}})
    if not first.exists() or cache.folder_of(settings.cache_dir, settings.kind, inputs).exists():
        return newer
    return {} if cache.prepare(settings.cache_dir, "checked", inputs, check, say).facts else newer


def _some(paths: list[Path]) -> str:
    return ", ".join(map(str, paths)) if len(paths) <= 3 else f"{len(paths):,} files, {paths[0]} to {paths[-1]}"
