"""The binary layout of NVIDIA's Sparse Operation Kit, which is also the layout of our cache.

A folder holds label.bin, dense.bin and category.bin, row-major and without headers; metadata.json describes them.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from recsys.config.data import CRITEO_DENSE, MAX_BAG_LENGTH
from recsys.data.dataset import Shard, Strip
from recsys.data.schema import Rows, Schema
from recsys.errors import RecsysError

FILES = ("label.bin", "dense.bin", "category.bin")


class Metadata(BaseModel, extra="forbid", frozen=True):
    """metadata.json. `dense_features` and 64-bit ids are our additions; raw keys need only the number of sizes."""

    vocab_sizes: list[NonNegativeInt] = Field(min_length=1)
    label_raw_type: Literal["int32", "float32"] = "int32"
    dense_raw_type: Literal["int32", "float32"] = "int32"
    category_raw_type: Literal["int32", "float32", "int64"] = "int32"
    dense_log: bool = True
    hotness_per_table: list[PositiveInt] | None = None
    dense_features: NonNegativeInt = CRITEO_DENSE

    @model_validator(mode="after")
    def _lists_fit(self) -> Self:
        if self.hotness_per_table and len(self.hotness_per_table) != len(self.vocab_sizes):
            raise ValueError("hotness_per_table and vocab_sizes differ in length")
        if max(self.hotness_per_table or [1]) > MAX_BAG_LENGTH:
            raise ValueError(f"hotness_per_table goes past the limit of {MAX_BAG_LENGTH:,} ids in a bag")
        return self

    @classmethod
    def read(cls, folder: Path) -> "Metadata":
        path = folder / "metadata.json"
        if not path.is_file():
            raise RecsysError(f"{path} is missing; it gives the table sizes and the types of the binary files")
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig"))
        except UnicodeDecodeError:
            raise RecsysError(f"{path} is not UTF-8 text; save it as that") from None
        except ValidationError as error:
            first = error.errors()[0]
            raise RecsysError(": ".join([str(path), *map(str, first["loc"][:1]), first["msg"]])) from None

    @classmethod
    def of_encoded(cls, schema: Schema) -> "Metadata":
        """Describes what `write_rows` makes of rows in this schema."""
        return cls(
            vocab_sizes=[feature.size or 0 for feature in schema.features],
            label_raw_type="float32",
            dense_raw_type="float32",
            category_raw_type="int32" if schema.features[0].size else "int64",
            dense_log=False,
            hotness_per_table=list(schema.bag_lengths.values()),
            dense_features=schema.dense_features,
        )

    def write(self, folder: Path) -> None:
        (folder / "metadata.json").write_text(self.model_dump_json())

    def schema_of(self, raw_keys: bool) -> Schema:
        lengths = self.hotness_per_table or [1] * len(self.vocab_sizes)
        shapes = [(None if raw_keys else size, n) for size, n in zip(self.vocab_sizes, lengths, strict=True)]
        return Schema.numbered(self.dense_features, shapes)


def open_shard(folder: Path, metadata: Metadata, raw_keys: bool = False) -> Shard:
    schema = metadata.schema_of(raw_keys)
    if any(feature.size == 0 for feature in schema.features):
        raise RecsysError(f"{folder}: vocab_sizes holds a 0; if the ids are raw keys, set data.encoding=raw")
    types = (metadata.label_raw_type, metadata.dense_raw_type, metadata.category_raw_type)
    strips = []
    for name, type_name, width in zip(FILES, types, (1, schema.dense_features, schema.id_columns), strict=True):
        if not (folder / name).is_file():
            raise RecsysError(f"{folder / name} is missing; a binary dataset has {', '.join(FILES)}")
        dtype = np.dtype(type_name).newbyteorder("<")
        strips.append(Strip(folder / name, dtype, width, width * dtype.itemsize))
    rows = strips[0].path.stat().st_size // strips[0].stride
    if rows == 0:
        raise RecsysError(f"{strips[0].path} holds no rows")
    for strip in strips:
        if (size := strip.path.stat().st_size) != rows * strip.stride:
            raise RecsysError(
                f"{strip.path} has {size:,} bytes, but {rows:,} rows of {strip.width} {strip.dtype.name} take "
                f"{rows * strip.stride:,}; a file is cut off, or metadata.json does not describe it"
            )
    return Shard(schema, rows, strips[0], strips[1], strips[2], metadata.dense_log)


def write_rows(folder: Path, schema: Schema, chunks: Iterable[Rows]) -> Shard:
    metadata = Metadata.of_encoded(schema)
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        labels, dense, ids = (stack.enter_context((folder / name).open("wb")) for name in FILES)
        for chunk in chunks:
            labels.write(chunk.labels.tobytes())
            dense.write(chunk.dense.tobytes())
            ids.write(chunk.ids.astype(metadata.category_raw_type, copy=False).tobytes())
    metadata.write(folder)
    return open_encoded(folder)


def open_encoded(folder: Path) -> Shard:
    """What `write_rows` wrote."""
    metadata = Metadata.read(folder)
    return open_shard(folder, metadata, raw_keys=metadata.category_raw_type == "int64")
