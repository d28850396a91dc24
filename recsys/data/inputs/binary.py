"""Binary files as new rows for a trained model, once they are known to fit its encoding."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from recsys.config.sources import Binary
from recsys.data.cache import MANIFEST, read_manifest
from recsys.data.dataset import Dataset
from recsys.data.encoding import FOLDER, Encoding, encoding_digest
from recsys.data.layouts.finding import find_shards
from recsys.data.schema import Schema
from recsys.errors import RecsysError


def is_binary(path: Path) -> bool:
    return (path / "label.bin").exists() or (path / "train/label.bin").exists()


def open_binary_input(
    paths: list[Path],
    run: Path,
    encoding: Encoding,
    layout: str | None,
    fingerprint: str | None,
    tasks: Sequence[str] | None,
) -> Dataset:
    """`tasks` are those whose labels the files must have, or None if no label is read."""
    if (
        encoding.columns is None
        and layout is None
        and paths[0].is_file()
        and paths[0].suffix not in (".npy", ".npz", ".yaml")
    ):
        raise RecsysError(
            f"input: the run was trained on {encoding.source} rows, so it cannot encode text; "
            "for a file of binary records, set data.layout"
        )
    layout, found = find_shards(Binary(path=tuple(map(str, paths)), layout=layout))  # type: ignore[arg-type]
    if len(found) > 1 and layout != "feature_spec":
        raise RecsysError(f"input: {paths[0]} holds {' and '.join(found)}; name one of them")
    shards, own = found.get("test", found["train"]), encoding.schema
    given = shards[0].schema
    if tasks is not None and shards[0].tasks != tuple(tasks):
        theirs, own_tasks = (", ".join(names) or "one label" for names in (shards[0].tasks, tasks))
        raise RecsysError(f"input: {paths[0]} has {theirs}, and the run predicts {own_tasks}")
    shapes = [(schema.dense_features, len(schema.features)) for schema in (given, own)]
    if shapes[0] != shapes[1]:
        raise RecsysError(f"input: {paths[0]} has {shapes[0]} dense and categorical features, and the run {shapes[1]}")
    prepared = paths[0].resolve().parent
    if encoding.columns and (prepared / FOLDER).exists() and not _is_encoded_alike(prepared, run, fingerprint):
        raise RecsysError(
            f"input: {paths[0]} was prepared with another encoding than the run's; use the raw files or split=test"
        )
    features = (
        dataclasses.replace(mine, length=theirs.length, jagged=theirs.jagged)
        for mine, theirs in zip(own.features, given.features, strict=True)
    )
    schema = Schema(own.dense_features, tuple(features))
    if encoding.columns and encoding.columns.offset and "offsets" not in shards[0].extras:
        raise RecsysError(f"input: the run adds an offset to each logit, and {paths[0]} has none")
    return Dataset.of([dataclasses.replace(shard, schema=schema) for shard in shards])


def _is_encoded_alike(prepared: Path, run: Path, fingerprint: str | None) -> bool:
    """The rows of a run of format 1, prepared again, have a newer encoding and may still be the very same."""
    if encoding_digest(prepared) == encoding_digest(run):
        return True
    is_same = (prepared / MANIFEST).exists() and read_manifest(prepared).digest == fingerprint
    return is_same and Encoding.read(run).format == 1
