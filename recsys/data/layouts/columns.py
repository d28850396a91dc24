"""The layouts with a file for each feature, a byte for each label and float16 numbers."""

import itertools
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from recsys.data.layouts.description import Description
from recsys.data.schema import Feature, Schema
from recsys.data.shard import Shard, Strip
from recsys.errors import RecsysError

FEATURE_SPEC = "feature_spec.yaml"


class _Sizes(Description):
    vocab_sizes: list[PositiveInt]


def open_sok_columns(folders: list[Path]) -> list[Shard]:
    """Nothing states the files' types, but their sizes show them."""
    described = folders[0] / "metadata.json"
    present = itertools.takewhile(lambda i: (folders[0] / f"category_{i}.bin").exists(), itertools.count())
    sizes = _Sizes.read(described).vocab_sizes if described.exists() else [None for _ in present] or [None]
    shards = []
    for folder in folders:
        labels = Strip.packed(folder / "label.bin", "uint8")
        rows = labels.count_rows()
        dense_bytes = Strip.packed(folder / "dense.bin", "uint8").path.stat().st_size
        dense = Strip.packed(folder / "dense.bin", "float16", round(dense_bytes / rows / 2))
        ids = tuple(_narrow_ids(folder / f"category_{i}.bin", rows) for i in range(len(sizes)))
        for strip in (dense, *ids):
            strip.check_size(rows, "the layout sok_columns")
        shards.append(Shard(Schema.numbered(dense.width, [(size, 1) for size in sizes]), rows, labels, dense, ids))
    return shards


def _narrow_ids(path: Path, rows: int) -> Strip:
    strips = [Strip.packed(path, kind) for kind in ("int8", "int16", "int32")]
    return next((strip for strip in strips if strip.stride * rows >= path.stat().st_size), strips[-1])


class _Feature(Description):
    dtype: Literal["bool", "int8", "int16", "int32", "int64", "float16", "float32"]
    cardinality: PositiveInt | None = None


class _Channels(Description):
    numerical: list[str]
    categorical: list[str] = Field(min_length=1)
    label: list[str] = Field(min_length=1, max_length=1)


class _Chunk(Description):
    type: Literal["split_binary"]
    features: list[str] = Field(min_length=1)
    files: list[str] = Field(min_length=1, max_length=1)


class _FeatureSpec(Description):
    feature_spec: dict[str, _Feature]
    channel_spec: _Channels
    source_spec: dict[Literal["train", "test"], list[_Chunk]]


def open_feature_spec(path: Path) -> dict[str, Shard]:
    """Returns the shard of each split."""
    spec = _FeatureSpec.read(path)
    channels = spec.channel_spec
    if unknown := {*channels.label, *channels.numerical, *channels.categorical} - set(spec.feature_spec):
        raise RecsysError(f"{path}: feature_spec has no entry for {min(unknown)}")
    features = tuple(Feature(name, spec.feature_spec[name].cardinality) for name in channels.categorical)

    def strip(split: str, names: list[str]) -> Strip:
        chunks = [chunk for chunk in spec.source_spec[split] if chunk.features == names]  # type: ignore[index]
        if len(chunks) != 1:
            raise RecsysError(f"{path}: source_spec.{split} must have one chunk with exactly {', '.join(names)}")
        dtype = spec.feature_spec[names[0]].dtype.replace("bool", "uint8")
        return Strip.packed(path.parent / chunks[0].files[0], dtype, len(names))

    shards = {}
    for split in spec.source_spec:
        labels = strip(split, channels.label)
        dense = strip(split, channels.numerical) if channels.numerical else Strip.packed(labels.path, "float16", 0)
        ids, rows = tuple(strip(split, [name]) for name in channels.categorical), labels.count_rows()
        for one in (labels, *ids, *[dense] * bool(dense.width)):
            one.check_size(rows, path.name)
        shards[str(split)] = Shard(Schema(dense.width, features), rows, labels, dense, ids)
    return shards
