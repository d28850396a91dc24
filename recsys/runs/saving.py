"""Writing a checkpoint. Each row is written by one rank, and the folder appears by one rename."""

import collections
import contextlib
import zipfile
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from recsys.checksums import Stamp
from recsys.files import sync
from recsys.runs.checkpoint import DENSE, DENSE_STATE, Manifest, Piece, StoredTable
from recsys.runs.state import ModelState


def save(state: ModelState, folder: Path, progress: dict[str, Any]) -> None:
    """Every rank calls it. `progress` has the chief's other fields of the manifest."""
    partial, peers, specs = folder.with_suffix(".partial"), state.peers, state.plan.layout.tables
    partial.mkdir(parents=True, exist_ok=True)
    pieces: dict[str, Piece] = {}
    stamps: dict[str, Stamp] = {}
    with ThreadPoolExecutor(1, "save") as writer:
        for number, name in enumerate(specs):
            if state.plan.is_primary(name, peers.rank):
                pieces[name], own = _save_piece(state, name, partial, number, writer)
                stamps |= own
    for file in (DENSE, DENSE_STATE):
        arrays = state.dense_arrays(optimizer=file == DENSE_STATE)
        if peers.rank == 0:
            _write_arrays(partial / file, arrays)
            stamps[file] = Stamp.of(partial / file)
        collections.deque(arrays, maxlen=0)  # the other ranks' part in it
    for name in stamps:
        sync(partial / name)
    shared = peers.share([{name: one.model_dump() for name, one in own.items()} for own in (pieces, stamps)])
    if peers.rank == 0:
        tables = [
            StoredTable(
                name=name,
                width=spec.width,
                state_width=state.plan.rule.state_width(spec),
                keyed=spec.hash is not None,
                pieces=[held[name] for held, _ in shared if name in held],
            )
            for name, spec in specs.items()
        ]
        files = {name: stamp for _, own in shared for name, stamp in own.items()}
        Manifest(tables=tables, files=files, **progress).write(partial)
        sync(partial)
        partial.rename(folder)
        sync(folder.parent)


def _write_arrays(path: Path, arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
    """Writes what `np.savez` would, but holds one array at a time."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays:
            with archive.open(f"/{name}.npy", "w", force_zip64=True) as file:
                np.save(file, values, allow_pickle=False)


def _save_piece(
    state: ModelState, name: str, folder: Path, number: int, writer: ThreadPoolExecutor
) -> tuple[Piece, dict[str, Stamp]]:
    spec, part = state.plan.layout.tables[name], state.plan.part(name, state.peers.rank)
    assert part is not None
    stem, has_state = f"table-{number}-{part.index}", state.plan.rule.state_width(spec) > 0
    endings = {"keys": spec.hash is not None, "rows": True, "state": has_state}  # in the order of TableRows
    names = [f"{stem}.{ending}" for ending, wanted in endings.items() if wanted]
    chunks = (
        [values for values, wanted in zip(rows, endings.values(), strict=True) if wanted]
        for rows in state.tables.read(name, has_state)
    )
    stamps = _write(folder, names, chunks, writer)
    if spec.hash:
        stamps |= _write(folder, [f"{stem}.history"], ([chunk] for chunk in state.tables.read_history(name)), writer)
    rows = stamps[f"{stem}.rows"].size // (4 * spec.width)
    return Piece(file=stem, rows=rows, part=part.index, parts=part.count), stamps


def _write(folder: Path, names: list[str], chunks: Iterable[list[Any]], writer: ThreadPoolExecutor) -> dict[str, Stamp]:
    """One chunk is written while the next is read."""
    with contextlib.ExitStack() as stack:
        files = [(stack.enter_context((folder / name).open("wb")), xxhash.xxh3_64()) for name in names]

        def append(chunk: list[NDArray[Any]]) -> None:
            for (file, checksum), values in zip(files, chunk, strict=True):
                checksum.update(values.ravel().data)
                file.write(values.ravel().data)

        pending: Future[None] = writer.submit(lambda: None)
        for chunk in chunks:
            pending.result()
            pending = writer.submit(append, chunk)
        pending.result()
        return {n: Stamp(size=f.tell(), xxh3=c.hexdigest()) for n, (f, c) in zip(names, files, strict=True)}
