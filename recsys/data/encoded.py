"""`data=criteo_tsv` and `data=table`: the user's files, encoded once into the cache."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recsys.checksums import Damaged
from recsys.config.sources import OF_TIME, CriteoTsv, Table
from recsys.data import cache
from recsys.data.carried import COUNTS, Carried
from recsys.data.columns import Label
from recsys.data.dataset import Dataset
from recsys.data.day import Day
from recsys.data.encoding import FOLDER, FORMAT, Encoding, encoding_digest
from recsys.data.layouts.sok import open_folders
from recsys.data.paths import EVENTS, KEYS, PATH_FIELDS, check_apart, files_of, given_paths, named_paths, side_files
from recsys.data.splits import Splits
from recsys.errors import RecsysError
from recsys.runtime.memory import keep_freed_memory

# Every other key names the cache's folder.
_OF_TRAINING = "shuffle", "multi_hot", "negative_rate", "sample_rows", "unseen_rate"
_NOT_IN_THE_BYTES = {*PATH_FIELDS.values(), *_OF_TRAINING, "cache_dir", "threads", "dask_scheduler"}
_NEWER_THAN_FORMAT_1 = *OF_TIME, "time", "join", "vectors", "pad_bags", "pieces"


def open_encoded(
    settings: CriteoTsv | Table,
    say: Callable[[str], None],
    encoding_in: Path | None,
    labels: tuple[Label, ...],
    carried: Carried | None,
) -> Splits:
    files = {split: files_of(paths, KEYS[split]) for split, paths in named_paths(settings).items()}
    check_apart(files)

    sides = side_files(settings, without=carried.stored_sides if carried else ())

    def identities() -> dict[str, list[object]]:
        every = files | {f"join {name}": paths for name, paths in sides.items()}
        return {split: [cache.identity(path) for path in paths] for split, paths in every.items()}

    def build_checked(folder: Path) -> cache.Built:
        keep_freed_memory()
        from recsys.data.preparing.build import build  # the engines are slow to import, and a cached run needs none

        built = build(folder, files, sides, settings, labels, encoding_in, carried, say)
        if identities() != inputs["files"]:
            raise RecsysError("a file changed while it was being prepared; try again once it is complete")
        return built

    inputs: dict[str, Any] = {"files": identities(), "settings": _naming_settings(settings)}
    inputs |= {"labels": {"of tasks": list(map(dataclasses.asdict, labels))}} if labels else {}
    inputs |= (
        {"carried": carried.identity()} if carried else _origin_of_encoding(inputs, files, settings, encoding_in, say)
    )
    if files != {split: [Path(one) for one in given] for split, given in given_paths(settings).items()}:
        say("; ".join(f"{split}: {_some(paths)}" for split, paths in files.items()))
    prepared = cache.prepare(settings.cache_dir, settings.kind, inputs, build_checked, say)
    splits = prepared.facts["splits"]
    shards = open_folders([prepared.folder / split for split in splits])
    datasets = {split: Dataset.of([shard]) for split, shard in zip(splits, shards, strict=True)}
    events, counts = (path if (path := prepared.folder / name).exists() else None for name in (EVENTS, COUNTS))
    return Splits(
        datasets,
        prepared.folder,
        prepared.digest,
        Encoding.read(prepared.folder),
        prepared.facts["note"],
        widths=settings.widths,
        events=events,
        counts=counts,
        day=Day(**prepared.facts["day"]) if "day" in prepared.facts else None,
        grown_from=Encoding.read(carried.folder).vocabulary_sizes() if carried else {},
    )


def _naming_settings(settings: CriteoTsv | Table) -> dict[str, Any]:
    """A key that format 1 lacked counts only where it is set. A width tells no more than that a column holds ids."""
    unset = {*_NEWER_THAN_FORMAT_1} - settings.model_dump(exclude_defaults=True).keys()
    unset |= set() if getattr(settings, "histories", None) else {"max_lateness_hours"}
    values = settings.model_dump(mode="json", exclude=_NOT_IN_THE_BYTES | unset)
    for name in settings.widths:
        values["features"][name]["embedding_dim"] = True
    for own in values.get("join", {}).values():
        del own["path"]
    return values | {key: list(values[key].items()) for key in ("join", "histories") if key in values}  # in order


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
        return (
            {} if (first / FOLDER).is_dir() and encoding_digest(first) == digest else {"encoding": {"digest": digest}}
        )

    def check(_: Path) -> cache.Built:
        from recsys.data.preparing.reuse import would_be_the_same

        try:
            return cache.Built(facts=would_be_the_same(first, files, settings))
        except Damaged:
            return cache.Built(facts=False)

    if isinstance(settings, CriteoTsv):
        return {}
    inputs = inputs | (newer := {"encoding": {"format": FORMAT}})
    if not first.exists() or cache.folder_of(settings.cache_dir, settings.kind, inputs).exists():
        return newer
    return {} if cache.prepare(settings.cache_dir, "checked", inputs, check, say).facts else newer


def _some(paths: list[Path]) -> str:
    return ", ".join(map(str, paths)) if len(paths) <= 3 else f"{len(paths):,} files, {paths[0]} to {paths[-1]}"
