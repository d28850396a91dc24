"""A checkpoint on disk, named by table and key and never by rank. docs/formats.md describes the folder."""

import contextlib
import json
import resource
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import xxhash
from numpy.typing import NDArray
from pydantic import BaseModel

from recsys.checksums import KEY, Damaged, Stamp, checksum_of, write_checked
from recsys.errors import RecsysError

FORMAT = 1
MANIFEST, DENSE, DENSE_STATE = "manifest.json", "dense.npz", "dense-state.npz"
CHUNK_VALUES = 1 << 20


class Replaced(Damaged):
    """The checkpoint's folder is gone, as it is once a live run has saved a newer one."""


class Piece(BaseModel):
    """The keys of a static table, or the partitions of a hash table, that equal `part` modulo `parts`."""

    file: str
    rows: int
    part: int
    parts: int


class StoredTable(BaseModel):
    name: str
    width: int
    state_width: int
    keyed: bool  # a hash table
    pieces: list[Piece]

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)


class Manifest(BaseModel):
    format: int = FORMAT
    step: int
    best_step: int | None  # whose checkpoint has the best weights so far
    metrics_bytes: int  # of metrics.jsonl
    trainer: dict[str, Any]
    trained_on: dict[str, str] = {}  # what of provenance.json the weights depend on
    tables: list[StoredTable]
    files: dict[str, Stamp]

    def write(self, folder: Path) -> None:
        write_checked(folder / MANIFEST, self.model_dump())


StoredRows = tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32] | None]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    manifest: Manifest
    held: dict[str, BinaryIO] = field(default_factory=dict)

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Reads the manifest. `verify` checks the rest."""
        path = folder / MANIFEST
        try:
            values = dict(json.loads(path.read_bytes()))
            stated = values.pop(KEY, None)
            if values["format"] > FORMAT and stated != checksum_of(values | {"format": FORMAT}):
                raise RecsysError(
                    f"{folder} has format {values['format']}, which a newer recsys wrote; this one reads up to {FORMAT}"
                )
            if stated != checksum_of(values):
                raise Damaged(path, "its checksum is wrong")
        except FileNotFoundError:
            raise (Damaged if folder.exists() else Replaced)(path, "it is missing") from None
        except (ValueError, KeyError, TypeError):
            raise Damaged(path, "it is cut off, or no manifest") from None
        return cls(folder, Manifest.model_validate(values))

    def held_open(self) -> Self:
        """Opens its files, which then stay readable when a live run removes them."""
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        for name in self.manifest.files:
            with contextlib.suppress(FileNotFoundError):  # which `verify` tells
                self.held[name] = file = (self.folder / name).open("rb", buffering=0)
                weakref.finalize(self, file.close)
        if len(self.held) < len(self.manifest.files) and not self.folder.exists():
            raise Replaced(self.folder, "it is missing")
        return self

    def _path(self, name: str) -> Path:
        return Path(f"/proc/self/fd/{self.held[name].fileno()}") if name in self.held else self.folder / name

    def weight_files(self) -> list[str]:
        return [name for name in self.manifest.files if name == DENSE or name.endswith((".rows", ".keys"))]

    def digest(self) -> str:
        """Returns a hash of its weights' files."""
        return xxhash.xxh3_64_hexdigest(
            "".join(self.manifest.files[name].xxh3 for name in self.weight_files()).encode()
        )

    def verify(self, names: Iterable[str]) -> None:
        with ThreadPoolExecutor(4) as readers:
            list(readers.map(self._verify, names))

    def _verify(self, name: str) -> None:
        if fault := self.manifest.files[name].fault_of(self._path(name)):
            raise Damaged(self.folder / name, fault)

    def arrays(self, file: str) -> Iterator[tuple[str, NDArray[Any]]]:
        """Yields the arrays by name, loading one at a time."""
        with np.load(self._path(file)) as stored:
            for name in stored:
                yield name.removeprefix("/"), stored[name]

    def read(self, table: StoredTable, piece: Piece, state: bool) -> Iterator[StoredRows]:
        """Yields chunks of keys, weights and perhaps optimizer state, in the order of the file."""

        def part(ending: str, dtype: str, width: int, rows: NDArray[np.int64]) -> NDArray[Any]:
            path, offset = self._path(f"{piece.file}.{ending}"), rows[0] * width * np.dtype(dtype).itemsize
            return np.fromfile(path, dtype, len(rows) * width, offset=offset).reshape(len(rows), width)

        chunk = max(1, CHUNK_VALUES // table.width)
        for first in range(0, piece.rows, chunk):
            rows = np.arange(first, min(first + chunk, piece.rows))
            keys = part("keys", "<i8", 1, rows)[:, 0] if table.keyed else piece.part + piece.parts * rows
            slots = part("state", "<f4", table.state_width, rows) if state and table.state_width else None
            yield keys, part("rows", "<f4", table.width, rows), slots

    def read_history(self, piece: Piece) -> Iterator[NDArray[np.int64]]:
        """Yields a hash table's rows of key, sightings and last step."""
        with (self._path(f"{piece.file}.history")).open("rb") as file:
            while (chunk := np.fromfile(file, "<i8", 3 * CHUNK_VALUES)).size:
                yield chunk.reshape(-1, 3)

    def read_ascending(self, table: StoredTable, state: bool = False) -> Iterator[StoredRows]:
        """Yields the whole table in the order of its keys. Only a hash table's keys are held in memory."""
        pieces = sorted((piece for piece in table.pieces if piece.rows), key=lambda piece: piece.part)
        starts = np.cumsum([0, *(piece.rows for piece in pieces)])
        if table.keyed and pieces:
            stored = np.concatenate([np.fromfile(self._path(f"{piece.file}.keys"), "<i8") for piece in pieces])
            order = np.argsort(stored)
        chunk = max(1, 4 * CHUNK_VALUES // table.width)
        for first in range(0, table.rows, chunk):
            keys = np.arange(first, min(first + chunk, table.rows))
            if table.keyed:
                keys, places = stored[order[keys]], order[keys]
                owners = np.searchsorted(starts, places, "right") - 1
                rows = places - starts[owners]
            else:
                rows, owners = np.divmod(keys, pieces[0].parts)
            with_state = state and table.state_width
            slots = self._gather(pieces, "state", table.state_width, owners, rows) if with_state else None
            yield keys, self._gather(pieces, "rows", table.width, owners, rows), slots

    def _gather(
        self, pieces: list[Piece], ending: str, width: int, owners: NDArray[np.intp], rows: NDArray[np.intp]
    ) -> NDArray[np.float32]:
        values = np.empty((len(rows), width), np.float32)
        for number, piece in enumerate(pieces):
            stored = np.memmap(self._path(f"{piece.file}.{ending}"), "<f4", "r", shape=(piece.rows, width))
            values[owners == number] = stored[rows[owners == number]]
        return values
