"""`data=criteo_tsv` and `data=table`: the user's files, encoded once into the cache."""

from collections.abc import Callable
from pathlib import Path

from recsys.config.sources import CriteoTsv, Table
from recsys.data import cache
from recsys.data.dataset import Dataset
from recsys.data.encoding import Encoding, encoding_digest
from recsys.data.layouts.sok import open_folders
from recsys.data.paths import KEYS, check_apart, files_of, given_paths, named_paths
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.runtime.memory import keep_freed_memory

# Every other key names the cache's folder.
_NOT_IN_THE_BYTES = {
    "path",
    "valid_path",
    "test_path",
    "shuffle",
    "multi_hot",
    "cache_dir",
    "threads",
    "dask_scheduler",
}


def open_encoded(settings: CriteoTsv | Table, say: Callable[[str], None], encoding_in: Path | None) -> Splits:
    files = {split: files_of(paths, KEYS[split]) for split, paths in named_paths(settings).items()}
    check_apart(files)

    def identities() -> dict[str, list[object]]:
        return {split: [cache.identity(path) for path in paths] for split, paths in files.items()}

    def build_checked(folder: Path) -> cache.Built:
        keep_freed_memory()
        from recsys.data.preparing.build import build  # the engines are slow to import, and a cached run needs none

        built = build(folder, files, settings, encoding_in, say)
        if identities() != inputs["files"]:
            raise RecsysError("a file changed while it was being prepared; try again once it is complete")
        return built

    inputs = {"files": identities(), "settings": settings.model_dump(mode="json", exclude=_NOT_IN_THE_BYTES)}
    if encoding_in:
        inputs["encoding"] = {"digest": encoding_digest(encoding_in)}
    if files != {split: [Path(one) for one in given] for split, given in given_paths(settings).items()}:
        say("; ".join(f"{split}: {_some(paths)}" for split, paths in files.items()))
    prepared = cache.prepare(settings.cache_dir, settings.kind, inputs, build_checked, say)
    splits = prepared.facts["splits"]
    shards = open_folders([prepared.folder / split for split in splits])
    datasets = {split: Dataset.of([shard]) for split, shard in zip(splits, shards, strict=True)}
    return Splits(datasets, prepared.folder, prepared.digest, Encoding.read(prepared.folder), prepared.facts["note"])


def _some(paths: list[Path]) -> str:
    return ", ".join(map(str, paths)) if len(paths) <= 3 else f"{len(paths):,} files, {paths[0]} to {paths[-1]}"
