"""A model's weights on disk, named by table and key, and their digest.

A folder holds manifest.json, dense.npz, and for each table a file of int64 keys (hash tables only) and one of float32
rows, both little-endian. It appears by one rename.
"""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np

from recsys.embedding.backend import TableRows
from recsys.errors import RecsysError
from recsys.randomness import draw, mix
from recsys.training.step import Step

FORMAT = 1
_CHUNK_VALUES = 1 << 20


def save_weights(step: Step, folder: Path) -> None:
    partial = folder.with_suffix(".partial")
    try:
        partial.mkdir(parents=True)
        np.savez(partial / "dense.npz", allow_pickle=False, **{f"/{k}": v.numpy() for k, v in step.variables.items()})
        tables = [_save_table(step, name, partial / f"table-{i}") for i, name in enumerate(step.tables.layout.tables)]
        (partial / "manifest.json").write_text(json.dumps({"format": FORMAT, "tables": tables}, indent=1))
        for path in partial.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        partial.rename(folder)
    except OSError as error:
        raise RecsysError(f"cannot save the weights to {folder}: {error.strerror or error}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _save_table(step: Step, name: str, stem: Path) -> dict[str, object]:
    spec, count = step.tables.spec(name), 0
    with stem.with_suffix(".keys").open("wb") as keys, stem.with_suffix(".rows").open("wb") as weights:
        for rows in step.tables.read(name):
            if spec.hash:
                keys.write(rows.keys.data)
            weights.write(rows.weights.data)
            count += len(rows.keys)
    return {"name": name, "file": stem.name, "rows": count, "width": spec.width, "keyed": spec.hash is not None}


def load_weights(step: Step, folder: Path) -> None:
    """Into the model that saved them. The tables' optimizer state starts afresh."""
    with np.load(folder / "dense.npz") as dense:
        for name, variable in step.variables.items():
            variable.assign(dense[f"/{name}"])
    step.tables.forget_keys()
    for table in json.loads((folder / "manifest.json").read_text())["tables"]:
        stem, width = folder / table["file"], table["width"]
        chunk = max(1, _CHUNK_VALUES // width)
        for first in range(0, table["rows"], chunk):
            count = min(chunk, table["rows"] - first)
            keys = np.arange(first, first + count)
            if table["keyed"]:
                keys = np.fromfile(stem.with_suffix(".keys"), np.int64, count, offset=8 * first)
            weights = np.fromfile(stem.with_suffix(".rows"), np.float32, count * width, offset=4 * first * width)
            step.tables.write(table["name"], TableRows(keys, weights.reshape(count, width)))


def weights_digest(step: Step) -> str:
    """Of the bits of every weight. Rows are hashed with their keys and summed, so their order does not matter."""
    digest = hashlib.sha256()
    for name, variable in sorted(step.variables.items()):
        digest.update(name.encode() + variable.numpy().tobytes())
    for name in sorted(step.tables.layout.tables):
        multipliers = draw(np.uint64(0), np.arange(step.tables.spec(name).width)) | np.uint64(1)
        total = 0
        for rows in step.tables.read(name):
            total += int(mix(draw(rows.weights.view(np.uint32) @ multipliers, rows.keys)).sum())
        digest.update(f"{name}={total % 2**64}".encode())
    return digest.hexdigest()
