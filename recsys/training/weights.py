"""A model's weights on disk, named by table and key, and their digest. Every rank calls each function.

docs/training.md describes the folder. Each rank writes the rows that it holds, and the folder appears by one rename.
"""

import contextlib
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from recsys.embedding.backend import TableRows
from recsys.errors import RecsysError
from recsys.randomness import draw, mix
from recsys.training.step import Step

FORMAT = 1
_CHUNK_VALUES = 1 << 20


def save_weights(step: Step, folder: Path) -> None:
    partial, peers, specs = folder.with_suffix(".partial"), step.peers, step.plan.layout.tables
    try:
        partial.mkdir(parents=True, exist_ok=True)
        spoken_for = set(_spoken_for(step))
        own = {name: _save_piece(step, name, partial, i) for i, name in enumerate(specs) if name in spoken_for}
        pieces = peers.share(own)
        if peers.rank == 0:
            tables = [
                {"name": name, "width": spec.width, "pieces": [held[name] for held in pieces if name in held]}
                for name, spec in specs.items()
            ]
            dense = {f"/{name}": variable.numpy() for name, variable in step.variables.items()}
            np.savez(partial / "dense.npz", allow_pickle=False, **dense)
            (partial / "manifest.json").write_text(json.dumps({"format": FORMAT, "tables": tables}, indent=1))
            _sync(partial / "dense.npz", partial / "manifest.json")
            partial.rename(folder)
        peers.share()
    except OSError as error:
        raise RecsysError(f"cannot save the weights to {folder}: {error.strerror or error}") from error
    finally:
        if peers.size == 1:  # otherwise a peer may be writing there, and the launcher tidies up
            shutil.rmtree(partial, ignore_errors=True)


def _spoken_for(step: Step) -> list[str]:
    return [name for name in step.plan.layout.tables if step.plan.speaks_for(name, step.peers.rank)]


def _save_piece(step: Step, name: str, folder: Path, number: int) -> dict[str, Any]:
    part, keyed, count = step.plan.part(name, step.peers.rank), step.plan.layout.tables[name].hash is not None, 0
    assert part is not None
    stem = folder / f"table-{number}-{part.index}"
    paths = [stem.with_suffix(".rows"), stem.with_suffix(".keys")][: 1 + keyed]
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for rows in step.tables.read(name):
            for file, values in zip(files, (rows.weights.data, rows.keys.data), strict=False):
                file.write(values)
            count += len(rows.keys)
    _sync(*paths)
    return {"file": stem.name, "rows": count, "keyed": keyed, "part": part.index, "parts": part.count}


def _sync(*paths: Path) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())


def load_weights(step: Step, folder: Path) -> None:
    """Into the model that saved them, on any number of ranks. The tables' optimizer state starts afresh."""
    with np.load(folder / "dense.npz") as dense:
        for name, variable in step.variables.items():
            variable.assign(dense[f"/{name}"])
    step.tables.forget_keys()
    for table in json.loads((folder / "manifest.json").read_text())["tables"]:
        if held := step.plan.part(table["name"], step.peers.rank):
            for piece in table["pieces"]:
                if piece["parts"] != held.count or piece["part"] == held.index:
                    _load_piece(step, table["name"], table["width"], piece, folder)


def _load_piece(step: Step, name: str, width: int, piece: dict[str, Any], folder: Path) -> None:
    stem, chunk = folder / piece["file"], max(1, _CHUNK_VALUES // width)
    for first in range(0, piece["rows"], chunk):
        count = min(chunk, piece["rows"] - first)
        keys = piece["part"] + piece["parts"] * np.arange(first, first + count)
        if piece["keyed"]:
            keys = np.fromfile(stem.with_suffix(".keys"), np.int64, count, offset=8 * first)
        weights = np.fromfile(stem.with_suffix(".rows"), np.float32, count * width, offset=4 * first * width)
        step.tables.write(name, TableRows(keys, weights.reshape(count, width)))


def weights_digest(step: Step) -> str:
    """Of the bits of every weight. Rows are hashed with their keys and summed, so order and rank do not matter."""
    own = {}
    for name in _spoken_for(step):
        multipliers = draw(np.uint64(0), np.arange(step.plan.layout.tables[name].width)) | np.uint64(1)
        hashes = (mix(draw(rows.weights.view(np.uint32) @ multipliers, rows.keys)) for rows in step.tables.read(name))
        own[name] = sum(int(chunk.sum()) for chunk in hashes)
    totals, digest = step.peers.share(own), hashlib.sha256()
    for name, variable in sorted(step.variables.items()):
        digest.update(name.encode() + variable.numpy().tobytes())
    for name in sorted(step.plan.layout.tables):
        digest.update(f"{name}={sum(held.get(name, 0) for held in totals) % 2**64}".encode())
    return digest.hexdigest()
