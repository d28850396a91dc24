"""From a checkpoint into a model and its tables, whichever ranks wrote it and whichever rows this one holds."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import numpy as np

from recsys.data.vocabulary import UNSEEN_ROW
from recsys.embedding.backend import TableRows, Tables
from recsys.embedding.spec import Part, TableSpec
from recsys.errors import RecsysError
from recsys.runs.checkpoint import CHUNK_VALUES, DENSE, Checkpoint

if TYPE_CHECKING:
    import tensorflow as tf


def load_variables(
    checkpoint: Checkpoint, variables: Mapping[str, "tf.Variable"], file: str = DENSE, names: Collection[str] = ()
) -> None:
    """Assigns the stored values. `names` lists the whole model's variables, some of which other ranks may hold."""
    stored, shapes = {}, {name: tuple(variable.shape) for name, variable in variables.items()}
    for name, values in checkpoint.arrays(file):
        if name in variables or name not in names:
            stored[name] = values.shape
        if values.shape == shapes.get(name):
            variables[name].assign(values)
    _check_same(checkpoint, "weight", stored, shapes)


def check_tables(checkpoint: Checkpoint, specs: Mapping[str, TableSpec], grown: Collection[str] = ()) -> None:
    stored = {one.name: ("hash" if one.keyed else one.rows, one.width) for one in checkpoint.manifest.tables}
    wanted = {name: ("hash" if spec.hash else spec.rows, spec.width) for name, spec in specs.items()}
    for one in (one for one in checkpoint.manifest.tables if one.name in grown and not one.keyed):
        stored[one.name] = max(one.rows, specs[one.name].rows or 0), one.width
    _check_same(checkpoint, "table", stored, wanted)


def load_tables(
    checkpoint: Checkpoint, tables: Tables, held: Callable[[str], Part | None], state: bool, grown: Collection[str] = ()
) -> None:
    """Loads the rows that this rank holds. Without `state`, optimizer state and hash tables' counters start afresh.

    The tables in `grown` may have more rows than were stored. Those start as the row for unseen ids, which their ids
    read until now, so that the model gives the scores that it gave.
    """
    check_tables(checkpoint, specs := tables.layout.tables, grown)
    tables.forget_keys()
    for table in checkpoint.manifest.tables:
        part = held(table.name)
        for piece in table.pieces:
            if part and (piece.parts != part.count or piece.part == part.index):
                for rows in checkpoint.read(table, piece, state and specs[table.name].trainable):
                    tables.write(table.name, TableRows(*rows))
                for history in checkpoint.read_history(piece) if state and table.keyed else ():
                    tables.write_history(table.name, history)
        if part and not table.keyed and (size := specs[table.name].rows or 0) > table.rows:
            unseen, chunk = next(checkpoint.read_ascending(table))[1][UNSEEN_ROW], max(1, CHUNK_VALUES // table.width)
            for first in range(table.rows, size, chunk):
                keys = np.arange(first, min(first + chunk, size))
                tables.write(table.name, TableRows(keys, np.tile(unseen, (len(keys), 1))))


def _check_same(checkpoint: Checkpoint, kind: str, stored: Mapping[str, object], wanted: Mapping[str, object]) -> None:
    for name in (*wanted, *stored):
        if stored.get(name) != wanted.get(name):
            there, here = (f"has the shape {x[name]}" if name in x else "does not exist" for x in (stored, wanted))
            difference = f"the {kind} {name} {there} there, and {here} here"
            raise RecsysError(f"{checkpoint.folder} is of another model: {difference}")
