"""TorchRec's NumPy files: for each day, PREFIX_labels.npy, PREFIX_dense.npy, and the ids as one-hot or multi-hot."""

import re
import struct
import zipfile
from pathlib import Path

import numpy as np

from recsys.data.paths import natural_order
from recsys.data.schema import Schema
from recsys.data.shard import Shard, Strip
from recsys.errors import RecsysError

IDS = {"torchrec": "_sparse.npy", "torchrec_multi_hot": "_sparse_multi_hot.npz"}
_ENDING = re.compile(r"_(dense\.npy|labels\.npy|sparse\.npy|sparse_multi_hot\.npz)$")
_ZIP_HEADER = struct.Struct("<26xHH")  # up to the lengths of a member's name and of its extra field


def days_of(paths: list[Path]) -> list[Path]:
    """Returns the prefix of each day's files. Any one file of a day stands for the day."""
    listings = (sorted(path.iterdir(), key=natural_order) if path.is_dir() else [path] for path in paths)
    files = (file for listing in listings for file in listing if _ENDING.search(file.name))
    return list(dict.fromkeys(Path(_ENDING.sub("", str(file))) for file in files))


def open_day(day: Path, layout: str) -> Shard:
    paths = [Path(f"{day}{ending}") for ending in ("_labels.npy", "_dense.npy", IDS[layout])]
    if missing := [path for path in paths if not path.exists()]:
        raise RecsysError(f"{missing[0]} is missing; each day has its labels, dense values and ids")
    labels, rows = _array(paths[0])
    (dense, _), *ids = arrays = [_array(paths[1]), *_id_arrays(paths[2])]
    for strip, count in arrays:
        if count != rows or not rows:
            raise RecsysError(f"{strip.path} has {count:,} rows, and {labels.path} has {rows:,}")
    strips = tuple(strip for strip, _ in ids)
    lengths = [1] * strips[0].width if layout == "torchrec" else [strip.width for strip in strips]
    schema = Schema.numbered(dense.width, [(None, length) for length in lengths])
    return Shard(schema, rows, labels, dense, strips, wrap_ids=True)


def _id_arrays(path: Path) -> list[tuple[Strip, int]]:
    if path.suffix == ".npy":
        return [_array(path)]
    try:
        with zipfile.ZipFile(path) as archive:
            members = [archive.getinfo(f"{i}.npy") for i in range(max(1, len(archive.namelist())))]
    except (zipfile.BadZipFile, KeyError) as error:
        raise RecsysError(f"{path} is cut off, or is not an archive of the arrays 0, 1, ...: {error}") from None
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise RecsysError(f"{path} is compressed, so it cannot be read in place; save it with numpy.savez")
    starts = []
    with path.open("rb") as file:
        for member in members:
            file.seek(member.header_offset)
            starts.append(sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))) + file.tell())
    return [_array(path, start, member.file_size) for start, member in zip(starts, members, strict=True)]


def _array(path: Path, start: int = 0, size: int | None = None) -> tuple[Strip, int]:
    """Describes the .npy at byte `start`, and returns its number of rows too."""
    with path.open("rb") as file:
        file.seek(start)
        try:
            first = np.lib.format.read_magic(file) == (1, 0)
            read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
            shape, by_column, dtype = read(file)
        except ValueError as error:
            raise RecsysError(f"{path} is not a NumPy array: {error}") from None
        offset = file.tell()
    if by_column or len(shape) not in (1, 2) or dtype.kind not in "bif" or dtype.byteorder == ">":
        raise RecsysError(f"{path} must be a little-endian, row-major matrix of numbers; it has {dtype} in {shape}")
    strip = Strip.packed(path, dtype, (*shape, 1)[1], offset)
    if offset - start + shape[0] * strip.stride != (size or path.stat().st_size):
        raise RecsysError(f"{path} does not hold the {shape[0]:,} rows that its header states; it looks cut off")
    return strip, shape[0]
