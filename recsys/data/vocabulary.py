"""The keys that have table rows of their own. A vocabulary only grows, and a key keeps its row."""

import tokenize
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recsys.checksums import Damaged
from recsys.data.cache import MANIFEST, rebuilding
from recsys.files import whole_or_absent

FOLDER = "encoding"
UNSEEN_ROW = 1  # row 0 is for missing ids
FIRST_ROW = 2
_FEW_KEYS = 4096  # among which looking for repeats costs more than it saves
_SAMPLED_KEYS = 1024


def vocabulary_path(parent: Path, number: int) -> Path:
    """Returns the file that holds a category's keys, in ascending order."""
    return parent / FOLDER / f"vocabulary-{number}.npy"


def rows_path(parent: Path, number: int) -> Path:
    """Returns the file that holds the row of each of those keys. There is none while the rows ascend with the keys."""
    return parent / FOLDER / f"vocabulary-{number}-rows.npy"


def remedy_for(parent: Path) -> str:
    """Says how to get the encoding of a prepared folder, or of a run, back."""
    return rebuilding(parent) if (parent / MANIFEST).exists() else "restore it, or resume the run to write it again"


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.load(path, "r"))  # each use of a memmap costs a microsecond
    except (ValueError, EOFError, SyntaxError, tokenize.TokenError, FileNotFoundError):
        raise Damaged(path, "it is missing, or cut off", remedy_for(path.parents[1])) from None


@dataclass(frozen=True)
class Vocabulary:
    keys: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))  # ascending
    rows: NDArray[np.int32] | None = None

    @classmethod
    def read(cls, parent: Path, number: int) -> "Vocabulary":
        rows = rows_path(parent, number)
        return cls(_mapped(vocabulary_path(parent, number)), _mapped(rows) if rows.exists() else None)

    def write(self, parent: Path, number: int) -> None:
        for path, values in ((vocabulary_path(parent, number), self.keys), (rows_path(parent, number), self.rows)):
            if values is None:
                path.unlink(missing_ok=True)
                continue
            with whole_or_absent(path) as partial, partial.open("wb") as file:
                # `np.save` would lose the cause of a failed write.
                np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(values))
                file.write(np.ascontiguousarray(values).data)

    @property
    def size(self) -> int:
        """The number of rows in its table."""
        return FIRST_ROW + len(self.keys)

    def in_row_order(self) -> NDArray[np.int64]:
        if self.rows is None:
            return self.keys
        keys = np.empty(len(self.keys), np.int64)
        keys[self.rows - FIRST_ROW] = self.keys
        return keys

    def grown(self, new: NDArray[np.int64]) -> "Vocabulary":
        """Returns it with further rows for these keys, which ascend and are not in it."""
        if not len(self.keys) or not len(new):
            return self if len(self.keys) else Vocabulary(new)
        rows = np.arange(FIRST_ROW, self.size, dtype=np.int32) if self.rows is None else self.rows
        places, added = np.searchsorted(self.keys, new), np.arange(self.size, self.size + len(new), dtype=np.int32)
        return Vocabulary(np.insert(self.keys, places, new), np.insert(rows, places, added))

    def as_it_was(self, size: int) -> "Vocabulary":
        """Returns it without the keys that came after its table had this many rows."""
        if self.rows is None:
            return Vocabulary(self.keys[: size - FIRST_ROW])
        return Vocabulary(self.keys[self.rows < size], self.rows[self.rows < size])

    def rows_of(self, keys: NDArray[np.integer]) -> NDArray[np.int32]:
        if not len(self.keys):
            return np.where(keys == 0, 0, UNSEEN_ROW).astype(np.int32)
        if len(keys) <= _FEW_KEYS:
            return self._rows_at(self.keys.searchsorted(keys), keys)
        sample = np.sort(keys[:: len(keys) // _SAMPLED_KEYS])
        if np.mean(sample[1:] == sample[:-1]) < 0.1:
            return self._rows_in_order(keys)
        import pyarrow as pa  # slow to import, and a cached run does not need it

        coded = pa.array(keys).dictionary_encode()
        return self._rows_in_order(coded.dictionary.to_numpy())[np.asarray(coded.indices, np.intp)]

    def _rows_in_order(self, keys: NDArray[np.integer]) -> NDArray[np.int32]:
        """Searches in ascending order, which walks through the vocabulary once.

        Sorting each key's leading bits together with its place is several times as fast as `np.argsort`.
        """
        keys, bits = keys.astype(np.int64, copy=False), len(keys).bit_length()
        spare = max(int(keys.max()).bit_length() + bits - 63, 0)
        order = np.sort(keys >> spare << bits | np.arange(len(keys))) & (1 << bits) - 1
        rows, ascending = np.empty(len(keys), np.int32), keys[order]
        rows[order] = self._rows_at(self.keys.searchsorted(ascending), ascending)
        return rows

    def _rows_at(self, places: NDArray[np.intp], keys: NDArray[np.integer]) -> NDArray[np.int32]:
        own = FIRST_ROW + places if self.rows is None else self.rows.take(places, mode="clip")
        rows = np.where(self.keys.take(places, mode="clip") == keys, own, np.minimum(keys, UNSEEN_ROW))
        return rows.astype(np.int32)
