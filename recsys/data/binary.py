"""`data=binary`: the user's files, read in place."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

from recsys.config.data import per_feature
from recsys.config.features import Transform
from recsys.config.sources import Binary
from recsys.data import cache
from recsys.data.cuts import Cut, cut_rows
from recsys.data.dataset import Dataset, write_row_list
from recsys.data.encoding import Encoding, NumberCode
from recsys.data.layouts.finding import find_shards
from recsys.data.progress import ProgressLines
from recsys.data.schema import Schema
from recsys.data.shard import Shard
from recsys.data.splits import Splits
from recsys.errors import RecsysError, as_users_error

_CHUNK_VALUES = 1 << 22
_TRANSFORMS: dict[int | None, Transform] = {None: "none", 1: "log1p", 3: "log_plus_3"}


def open_binary(settings: Binary, say: Callable[[str], None], encoding_in: Path | None) -> Splits:
    layout, found = find_shards(settings)
    every = [shard for listed in found.values() for shard in listed]
    if tasks := every[0].tasks:
        what = f"has the labels of tasks ({', '.join(tasks)}), and data=binary reads one label"
        raise RecsysError(f"{every[0].labels.path} {what}; train on the files that it was prepared from")
    schema = _schema(every, settings, layout, encoding_in, say)
    given = {split: [dataclasses.replace(one, schema=schema) for one in listed] for split, listed in found.items()}
    if is_swapped := _has_mlperf_halves(settings, found):
        given |= {"valid": given["test"], "test": given["valid"]}
    cuts, note = _cuts(given, settings)
    datasets = {split: _dataset(Dataset.of(given[cut.source]), cut, settings, say) for split, cut in cuts.items()}
    first = every[0]
    forms = [(strip.dtype.name, strip.width) for strip in first.strips], first.log_shift, first.wrap_ids
    fingerprint = cache.fingerprint(cache.digest_files(_files(every), sampled=True), schema, forms, cuts)
    if is_swapped:
        fingerprint, note = cache.fingerprint(fingerprint, "swapped"), "as in MLPerf, test_data.bin is for validation"
    note = "; ".join(filter(None, [f"layout {layout}", note]))
    numbers = (NumberCode(_TRANSFORMS[first.log_shift]),) * schema.dense_features
    return Splits(datasets, first.labels.path.parent, fingerprint, Encoding("binary", schema, numbers=numbers), note)


def _has_mlperf_halves(settings: Binary, found: dict[str, list[Shard]]) -> bool:
    """Whether the folder has supplied both halves of the last day. MLPerf evaluates on the one that is named test."""
    names = [[shard.labels.path.name for shard in found.get(split, [])] for split in ("valid", "test")]
    is_chosen = settings.valid_path or settings.test_path
    return settings.layout == "facebook_dlrm" and not is_chosen and names == [["val_data.bin"], ["test_data.bin"]]


def with_halves_by_name(settings: Binary) -> Binary | None:
    """Returns the settings under which val_data.bin is for validation, as it was in format 1, if that differs."""
    if settings.layout != "facebook_dlrm" or not _has_mlperf_halves(settings, found := find_shards(settings)[1]):
        return None
    return settings.model_copy(update={f"{one}_path": (str(found[one][0].labels.path),) for one in ("valid", "test")})


def _files(shards: list[Shard]) -> list[Path]:
    of_bags = [path for shard in shards if shard.bags for path in shard.bags.paths]
    return list(dict.fromkeys([*(strip.path for shard in shards for strip in shard.strips), *of_bags]))


def _cuts(given: dict[str, list[Shard]], settings: Binary) -> tuple[dict[str, Cut], str]:
    """Splits the rows as the programs that made these files do, unless the settings say otherwise."""
    rows = {split: [shard.rows for shard in listed] for split, listed in given.items()}
    if not ("valid" in given or settings.split or settings.test_path or settings.valid_range):
        if "test" in given:
            cuts, _ = cut_rows(rows | {"valid": rows["test"]}, settings)
            return cuts | {"valid": cuts["test"]}, "test also serves as validation"
        whole = not (settings.train_range or settings.test_range)
        if whole and len(rows["train"]) > 1 and given["train"][-1].labels.path.name == "day_23_labels.npy":
            settings = settings.model_copy(update={"split": "terabyte"})
    return cut_rows(rows, settings)


def _dataset(whole: Dataset, cut: Cut, settings: Binary, say: Callable[[str], None]) -> Dataset:
    if cut.lottery is None:
        return dataclasses.replace(whole, first=cut.start, rows=cut.rows)

    def list_rows(folder: Path) -> cache.Built:
        starts = range(cut.start, cut.stop, _CHUNK_VALUES)
        write_row_list(folder, (cut.pick(start, start + _CHUNK_VALUES)[1] for start in starts))
        return cache.Built()

    folder = cache.prepare(settings.cache_dir, "split", dataclasses.asdict(cut), list_rows, say).folder
    return whole.only(folder, cut.rows)


def _schema(
    shards: list[Shard], settings: Binary, layout: str, encoding_in: Path | None, say: Callable[[str], None]
) -> Schema:
    schema = shards[0].schema
    sizes: list[int | None] = [feature.size for feature in schema.features]
    if settings.has_raw_keys:
        sizes = [None] * len(sizes)
    elif settings.table_sizes:
        with as_users_error():
            sizes = [*per_feature(settings.table_sizes, len(sizes), "data.table_sizes")]
    elif None in sizes and layout == "sok":
        folder = shards[0].labels.path.parent
        raise RecsysError(f"{folder}: vocab_sizes holds a 0; if the ids are raw keys, set data.encoding=raw")
    elif None in sizes and encoding_in and len(inherited := Encoding.read(encoding_in).schema.features) == len(sizes):
        sizes = [feature.size for feature in inherited]
    elif None in sizes:
        inputs = [layout, *map(cache.identity, _files(shards))]
        sizes = cache.prepare(settings.cache_dir, "sizes", inputs, lambda _: _scan(shards, say), say).facts
    features = (dataclasses.replace(feature, size=size) for feature, size in zip(schema.features, sizes, strict=True))
    return Schema(schema.dense_features, tuple(features))


def _scan(shards: list[Shard], say: Callable[[str], None]) -> cache.Built:
    """Returns each feature's largest id + 1."""
    schema, total, done = shards[0].schema, sum(shard.rows for shard in shards), 0
    say(f"Reading {total:,} rows once, to find the sizes of the tables; data.table_sizes would spare that")
    progress, chunk = ProgressLines("Reading", say), max(1, _CHUNK_VALUES // schema.id_columns)
    largest = np.zeros(schema.id_columns, np.int64)
    for shard in shards:
        for start in range(0, shard.rows, chunk):
            ids = shard.take_stored_ids(np.arange(start, min(start + chunk, shard.rows)))
            if (negative := np.flatnonzero(ids.min(1) < 0)).size:
                what = "an id is negative, so the ids are not rows; set data.table_sizes, or data.encoding=raw"
                raise shard.ids[0].fault(start + negative[0], what)
            largest, done = np.maximum(largest, ids.max(0)), done + len(ids)
            progress.advance(done / total)
    starts = np.cumsum([0, *schema.bag_lengths.values()])[:-1]
    return cache.Built(facts=(np.maximum.reduceat(largest, starts) + 1).tolist())
