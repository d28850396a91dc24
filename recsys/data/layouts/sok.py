"""The binary layout of NVIDIA's Sparse Operation Kit, which is also the layout of our cache.

A folder holds label.bin, dense.bin and category.bin, row-major and without headers; metadata.json describes them.
"""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from recsys.config.data import CRITEO_DENSE
from recsys.config.features import MAX_BAG_LENGTH
from recsys.data.batch import Batch
from recsys.data.layouts.description import Description
from recsys.data.schema import Feature, Schema
from recsys.data.shard import Shard, Strip
from recsys.data.stored_bags import StoredBags
from recsys.errors import RecsysError

Extra = Literal["weights", "offsets", "groups"]
_EXTRA_TYPES = {"weights": "float32", "offsets": "float32", "groups": "int64"}


class Traits(Description, extra="forbid"):
    """The fields of `Feature` that SOK's lists do not give. A jagged feature has no columns in category.bin."""

    jagged: bool = False
    shares: str | None = None
    history: str | None = None
    of_bags: bool = False


class Metadata(Description, extra="forbid"):
    """metadata.json. 64-bit ids and the keys from `dense_features` on are our additions."""

    vocab_sizes: list[NonNegativeInt] = Field(min_length=1)  # 0 where the ids are raw keys
    label_raw_type: Literal["int32", "float32"] = "int32"
    dense_raw_type: Literal["int32", "float32"] = "int32"
    category_raw_type: Literal["int32", "float32", "int64"] = "int32"
    dense_log: bool = True
    hotness_per_table: list[PositiveInt] | None = None
    dense_features: NonNegativeInt = CRITEO_DENSE
    names: list[str] | None = None
    padded: bool = False
    extras: list[Extra] = Field(default=[])
    tasks: list[str] = Field(default=[])  # label.bin then has a value for each, and NaN for a missing one
    traits: dict[str, Traits] = Field(default={})  # by feature

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        for key in ("hotness_per_table", "names"):
            if len(getattr(self, key) or self.vocab_sizes) != len(self.vocab_sizes):
                raise ValueError(f"{key} and vocab_sizes differ in length")
        if max(self.hotness_per_table or [1]) > MAX_BAG_LENGTH:
            raise ValueError(f"hotness_per_table goes past the limit of {MAX_BAG_LENGTH:,} ids in a bag")
        return self

    @classmethod
    def of_encoded(
        cls, schema: Schema, padded: bool = False, extras: tuple[Extra, ...] = (), tasks: Sequence[str] = ()
    ) -> "Metadata":
        sizes, names = [feature.size or 0 for feature in schema.features], list(schema.bag_lengths)
        traits = {one.name: Traits.model_validate(one, from_attributes=True) for one in schema.features}
        return cls(
            vocab_sizes=sizes,
            label_raw_type="float32",
            dense_raw_type="float32",
            category_raw_type="int32" if all(sizes) else "int64",
            dense_log=False,
            hotness_per_table=list(schema.bag_lengths.values()),
            dense_features=schema.dense_features,
            names=None if names == _numbered(len(names)) else names,
            padded=padded,
            extras=list(extras),
            tasks=list(tasks),
            traits={name: own for name, own in traits.items() if own != Traits()},
        )

    def files(self) -> dict[str, tuple[str, np.dtype, int]]:
        """Returns the name, type and width of the file of each field of Batch."""
        schema = self.schema_of()
        files: dict[str, tuple[str, str, int]] = {
            "labels": ("label.bin", self.label_raw_type, len(self.tasks) or 1),
            "dense": ("dense.bin", self.dense_raw_type, self.dense_features),
            "ids": ("category.bin", self.category_raw_type, schema.id_columns),
            **{str(name): (f"{name}.bin", _EXTRA_TYPES[name], 1) for name in self.extras},
            **({"bag_spans": ("spans.bin", "int64", 2 * len(schema.jagged))} if schema.jagged else {}),
        }
        return {field: (name, np.dtype(kind).newbyteorder("<"), width) for field, (name, kind, width) in files.items()}

    @property
    def row_bytes(self) -> int:
        return sum(dtype.itemsize * width for _, dtype, width in self.files().values())

    def schema_of(self) -> Schema:
        count = len(self.vocab_sizes)
        names, lengths = self.names or _numbered(count), self.hotness_per_table or [1] * count
        shapes = zip(names, self.vocab_sizes, lengths, strict=True)
        plain = (Feature(name, size or None, n) for name, size, n in shapes)
        features = (
            dataclasses.replace(one, **dict(own)) if (own := self.traits.get(one.name)) else one for one in plain
        )
        return Schema(self.dense_features, tuple(features))


def _numbered(count: int) -> list[str]:
    return list(Schema.numbered(0, [(None, 1)] * count).bag_lengths)


def metadata_path(folder: Path) -> Path:
    """SOK's programs read only that of train/, so its neighbours may have none."""
    own, trains = folder / "metadata.json", folder.absolute().parent / "train/metadata.json"
    return trains if trains.exists() and not own.exists() else own


def open_folders(folders: list[Path]) -> list[Shard]:
    """The first folder's metadata describes them all."""
    metadata = Metadata.read(first := metadata_path(folders[0]))
    for other in (folder / "metadata.json" for folder in folders):
        if other.exists() and Metadata.read(other) != metadata:
            raise RecsysError(f"{other} differs from {first}")
    return [_open_shard(folder, metadata) for folder in folders]


def _open_shard(folder: Path, metadata: Metadata) -> Shard:
    strips = {field: Strip.packed(folder / name, *shape) for field, (name, *shape) in metadata.files().items()}  # type: ignore[arg-type]
    rows = strips["labels"].count_rows()
    for strip in strips.values():
        strip.check_size(rows, "metadata.json")
    labels, dense, ids = (strips.pop(field) for field in ("labels", "dense", "ids"))
    log_shift = 3 if metadata.dense_log else None
    schema, spans = metadata.schema_of(), strips.pop("bag_spans", None)
    bags = StoredBags(folder.absolute().parent, schema.jagged, ids.dtype) if spans else None
    options = {
        "padded": metadata.padded,
        "extras": strips,
        "tasks": tuple(metadata.tasks),
        "spans": spans,
        "bags": bags,
    }
    return Shard(schema, rows, labels, dense, (ids,), log_shift, **options)  # type: ignore[arg-type]


def create_folder(folder: Path, metadata: Metadata) -> None:
    """Creates the files for `write_rows` to fill. What is there already stays."""
    folder.mkdir(exist_ok=True)
    for name, _, _ in metadata.files().values():
        (folder / name).touch()
    additions = {"dense_features", "names", "padded", "extras", "tasks", "traits"}
    unused = additions - metadata.model_dump(exclude_defaults=True).keys()
    (folder / "metadata.json").write_text(metadata.model_dump_json(exclude=unused), "utf-8")


def write_rows(folder: Path, metadata: Metadata, first: int, rows: Batch) -> None:
    """Writes the rows from row `first` on. Many writers may fill one folder at once."""
    for field, (name, dtype, width) in metadata.files().items():
        write_at(folder / name, first * width, np.ascontiguousarray(getattr(rows, field), dtype))


def write_at(path: Path, first: int, values: np.ndarray) -> None:
    with path.open("r+b") as file:
        file.seek(first * values.itemsize)
        file.write(values.ravel().data)
        file.flush()
        os.fdatasync(file.fileno())
