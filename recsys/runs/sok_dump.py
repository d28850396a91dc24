"""Tables in the two formats of NVIDIA's Sparse Operation Kit: that of `sok.dump`, and the legacy one of SOK 1."""

import contextlib
import re
import string
import struct
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from recsys.errors import RecsysError
from recsys.runs.checkpoint import CHUNK_VALUES, Checkpoint, StoredTable

if TYPE_CHECKING:
    from recsys.embedding.spec import TableSpec

_HEADER = struct.Struct(">256sI32sI")  # the table's name, the kind of file, the slot's name, the type
_KEYS, _WEIGHTS, _SLOT = range(3)
_TYPES = [np.dtype(name) for name in ("<i4", "<i8", "<u4", "<u8", "<f2", "<f4", "<f8")]
_ENDINGS = {False: ("-key", "-weight"), True: ("_keys.file", "_values.file")}
_DEFAULT_NAME = re.compile(r"sok_(static|dynamic)_Variable_(\d+)_0")
# Those of our optimizers whose state means what Keras's does.
_SLOTS = {
    "adagrad": ("Adagrad", ["accumulator"]),
    "adam": ("Adam", ["m", "v"]),
    "lazy_adam": ("Adam", ["m", "v"]),
    "adamax": ("Adam", ["m", "v"]),  # SOK goes by the first of its names that is part of the class's
    "adadelta": ("Adadelta", ["accum_grad", "accum_var"]),
    "sgd": ("SGD", ["momentum"]),
}


def _stem(table: str) -> str:
    return re.sub(f"[{re.escape(string.punctuation)}]", "_", table)


def _variable(table: str) -> str:
    """Returns the stem that SOK 2 gives a variable of this name, which TensorFlow ends with `:0`."""
    return f"{_stem(table)}_0"


def write_dump(checkpoint: Checkpoint, folder: Path, legacy: bool, optimizer: str, say: Callable[[str], None]) -> None:
    """Keys ascend, since SOK fills a static table in the order of the file."""
    stems: dict[str, str] = {}
    for table in checkpoint.manifest.tables:
        if (other := stems.setdefault(_stem(table.name), table.name)) != table.name:
            raise RecsysError(f"the tables {other} and {table.name} would have the same files in a SOK dump")
        if table.rows:
            _write_table(checkpoint, table, folder, legacy, optimizer)
        else:
            say(f"warning: the table {table.name} is empty, which SOK cannot load, so it is left out")


def _write_table(checkpoint: Checkpoint, table: StoredTable, folder: Path, legacy: bool, optimizer: str) -> None:
    name, slots = _SLOTS[optimizer] if optimizer in _SLOTS and table.state_width and not legacy else ("", [])
    keys, weights = _ENDINGS[legacy]
    parts = [(keys, _KEYS, "", "<i8"), (weights, _WEIGHTS, "", "<f4")]
    parts += [(f"-{name}-{slot}", _SLOT, slot, "<f4") for slot in slots]
    stem = _stem(table.name) if legacy else _variable(table.name)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context((folder / f"{stem}{part[0]}").open("wb")) for part in parts]
        for file, (_, kind, slot, dtype) in zip(files, parts, strict=True):
            header = _HEADER.pack(b" " * 256, kind, slot.encode().rjust(32), _TYPES.index(np.dtype(dtype)))
            file.write(b"" if legacy else header)
        for *rows, state in checkpoint.read_ascending(table, state=bool(slots)):
            slot_values = [] if state is None else np.hsplit(state, len(slots))
            for file, values in zip(files, [*rows, *slot_values], strict=True):
                file.write(np.ascontiguousarray(values).data)


class Dump:
    """A folder in either format."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._legacy = not any(folder.glob(f"*{_ENDINGS[False][0]}"))
        ending = _ENDINGS[self._legacy][0]
        self._stems = sorted(path.name.removesuffix(ending) for path in folder.glob(f"*{ending}"))
        if not self._stems:
            raise RecsysError(f"init_from: {folder} is neither a run's folder nor a SOK dump")

    def match(self, tables: Mapping[str, "TableSpec"]) -> dict[str, str]:
        """Returns the files' stem for each table that has some: by name, or in the order of SOK's default names."""
        by_name = (
            {name: stem(name) for name in tables if stem(name) in self._stems} for stem in (_variable, _stem)
        )  # one rule for all, or the tables `a` and `a_0` would be confused
        found = max(by_name, key=len) or self._by_default_names(tables)
        for default, suffix in (("EmbeddingVariable", ""), ("Variable", "_0")):
            numbered = [f"{default}{f'_{i}' * bool(i)}{suffix}" for i in range(len(tables))]
            if not found and sorted(numbered) == self._stems:
                found = dict(zip(tables, numbered, strict=True))
        if not found:
            raise RecsysError(
                f"init_from: {self._folder} has the tables {', '.join(self._stems[:5])}, and the model has "
                f"{', '.join(list(tables)[:5])}; name the files after the model's tables"
            )
        return found

    def _by_default_names(self, tables: Mapping[str, "TableSpec"]) -> dict[str, str]:
        """SOK 2 counts its static and its dynamic variables apart. In a dump with both, those are the hash tables."""
        named = [found for stem in self._stems if (found := _DEFAULT_NAME.fullmatch(stem))]
        named.sort(key=lambda found: (found[1] == "dynamic", int(found[2])))
        if len(named) != len(self._stems) or len(named) != len(tables):
            return {}
        order, dynamic = list(tables), sum(found[1] == "dynamic" for found in named)
        if 0 < dynamic < len(named):
            if sum(spec.hash is not None for spec in tables.values()) != dynamic:
                return {}
            order.sort(key=lambda name: tables[name].hash is not None)
        return {name: found[0] for name, found in zip(order, named, strict=True)}

    def read(self, stem: str, width: int) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
        key_path, weight_path = (self._folder / f"{stem}{ending}" for ending in _ENDINGS[self._legacy])
        weights = self._payload(weight_path, _WEIGHTS, "<f4")
        # A legacy file does not state the type of its keys, so the number of rows must tell.
        narrow = key_path.stat().st_size * width == 4 * weights.size
        keys = self._payload(key_path, _KEYS, "<u4" if narrow else "<i8")
        if len(keys) * width != weights.size:
            raise RecsysError(
                f"{weight_path} has {weights.size:,} values for {len(keys):,} keys, which are not rows of width {width}"
            )
        if self._legacy and narrow and len(keys) > 3 and len(np.unique(keys[:CHUNK_VALUES])) < len(keys[:CHUNK_VALUES]):
            raise RecsysError(f"{weight_path} seems to have rows of width {2 * width}, not {width}")
        chunk = max(1, CHUNK_VALUES // width)
        for first in range(0, len(keys), chunk):
            rows = weights[first * width : (first + chunk) * width].reshape(-1, width)
            if not np.isfinite(rows).all():
                raise RecsysError(f"{weight_path} holds values that are not finite")
            yield keys[first : first + chunk].astype(np.int64), rows.astype(np.float32)

    def _payload(self, path: Path, kind: int, legacy_type: str) -> NDArray[Any]:
        dtype, offset = np.dtype(legacy_type), 0
        if not self._legacy:
            with path.open("rb") as file:
                _, stated, _, number = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
            if stated != kind or number not in (range(4) if kind == _KEYS else range(4, 7)):
                raise RecsysError(
                    f"{path} does not start with the header of a SOK dump's {path.name.rpartition('-')[2]}s"
                )
            dtype, offset = _TYPES[number], _HEADER.size
        if (size := path.stat().st_size - offset) == 0 or size % dtype.itemsize:
            raise RecsysError(f"{path} is empty or cut off: it has {size:,} bytes of {dtype.name}")
        return np.memmap(path, dtype, "r", offset)
