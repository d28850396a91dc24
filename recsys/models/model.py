"""A model: the tables that it declares, and an ordered list of named blocks."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from recsys.config.embedding import EmbeddingSettings
from recsys.data.schema import Schema
from recsys.embedding.spec import Layout, Lookup, Pooling, TableSpec, configure
from recsys.errors import RecsysError, counted, did_you_mean
from recsys.models.block import Block, Context
from recsys.models.outputs import TaskOutputs


class Model(Block):
    """A subclass declares tables, lookups and blocks in its constructor. Its last block gives the logit, [rows, 1].

    With several tasks it gives [rows, tasks], or is a `Dense(1)`, of which each task then gets its own.

    Every tensor has a name that later blocks can read: `dense` for the numeric features, a lookup's name
    for its vectors, and a block's name for its output.
    """

    task_outputs: TaskOutputs | None = None  # with `tasks`

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.tables: list[TableSpec] = []
        self.lookups: list[Lookup] = []
        self.blocks: dict[str, Block] = {}
        self.inputs: dict[str, tuple[str, ...]] = {}  # of each block
        self.vector_widths: dict[str, int] = {}
        self._names = ["dense"]

    def embed(
        self,
        width: int,
        pooling: Pooling = "sum",
        *,
        name: str = "vectors",
        features: Sequence[str] | None = None,
        shared: bool = False,
        **options: Any,
    ) -> None:
        """Does `add_table` and `add_lookup` for `features` (all, by default), whose vectors it calls `name`.

        Each feature gets a table named after it, with `name.` in front unless that is the default. With `shared` they
        all read one table, called `name`. `options` are further fields of `TableSpec`.
        """
        features = list(self.schema.bag_lengths if features is None else features)
        prefix = "" if name == "vectors" else f"{name}."
        lookups = [Lookup(feature, name if shared else prefix + feature, pooling) for feature in features]
        if name in self._names:  # its tables' names are then taken too, which would say less
            self._claim(name)
        for table in [name] if shared else [lookup.table for lookup in lookups]:
            self.add_table(table, width, **options)
        self._add_lookups(name, lookups)

    def add_table(self, name: str, width: int, **options: Any) -> None:
        """Declares a table, which gets as many rows as the largest feature that reads it has ids.

        `options` are further fields of `TableSpec`.
        """
        if any(table.name == name for table in self.tables):
            raise RecsysError(f"the model already has a table named {name}")
        self.tables.append(TableSpec(name, None, width, **options))

    def add_lookup(self, name: str, tables: Mapping[str, str], pooling: Pooling = "sum") -> None:
        """Looks up each feature in the table that it maps to, and calls their vectors, side by side, `name`."""
        self._add_lookups(name, [Lookup(feature, table, pooling) for feature, table in tables.items()])

    def _add_lookups(self, name: str, lookups: list[Lookup]) -> None:
        features = {feature.name: feature for feature in self.schema.features}
        places, width = {table.name: place for place, table in enumerate(self.tables)}, 0
        for lookup in lookups:
            if (feature := features.get(lookup.feature)) is None:
                raise RecsysError(f"the data has no feature {lookup.feature}" + did_you_mean(lookup.feature, features))
            if (place := places.get(lookup.table)) is None:
                raise RecsysError(f"{name} reads the unknown table {lookup.table}" + did_you_mean(lookup.table, places))
            table = self.tables[place]
            self.tables[place] = dataclasses.replace(table, rows=max(table.rows or 0, feature.size or 0) or None)
            width += table.width * lookup.vectors(feature.length)
        self._claim(name)
        self.lookups += lookups
        self.vector_widths[name] = width

    def add(self, name: str, block: Block, *inputs: str) -> None:
        """Appends a block that reads the named tensors, or by default the one named last."""
        if not isinstance(block, Block):
            raise RecsysError(f"{name} is a {type(block).__name__}, not a recsys.models.Block; call it from inside one")
        if unknown := [tensor for tensor in inputs if tensor not in self._names]:
            raise RecsysError(f"block {name} reads the unknown {unknown[0]}" + did_you_mean(unknown[0], self._names))
        self.blocks[name], self.inputs[name] = block, inputs or (self._names[-1],)
        self._claim(name)

    def call(self, dense: tf.Tensor, vectors: tf.Tensor, *, context: Context) -> tf.Tensor:
        """Logits [rows] or [rows, tasks], from numeric features [rows, n] and all lookups' vectors [rows, Σ widths]."""
        widths = list(self.vector_widths.values())
        parts = tf.split(vectors, widths, axis=1) if len(widths) > 1 else [vectors]
        tensors = {"dense": dense, **dict(zip(self.vector_widths, parts, strict=True))}
        for name, block in self.blocks.items():
            tensors[name] = block(*(tensors[source] for source in self.inputs[name]), context=context)
        logits = tensors[self._names[-1]]
        if len(self.schema.tasks) > 1:
            return logits
        if logits.shape[1:] != [1]:
            raise RecsysError(f"the last block must give one logit a row, but {self._names[-1]} has {logits.shape[1:]}")
        return tf.reshape(logits, [-1])

    def __call__(self, *inputs: tf.Tensor, context: Context) -> tf.Tensor:
        logits = super().__call__(*inputs, context=context)
        if self.task_outputs is None:
            return logits
        count = len(self.schema.tasks)
        if (logits := logits[:, None] if logits.shape.rank == 1 else logits).shape[1:] != [count]:
            raise RecsysError(
                f"{type(self).__name__} cannot predict {counted(count, 'task')}: it gives {logits.shape[1:]} a row. "
                "End it in Dense(1), which each task then gets its own of, or give [rows, len(schema.tasks)]"
            )
        return self.task_outputs(logits, context=context)

    def unread(self) -> list[str]:
        """The vectors and blocks that never reach the logit. A `call` of the subclass's own may read any."""
        read = {"dense", self._names[-1]}.union(*self.inputs.values())
        return [name for name in self._names if name not in read and type(self).call is Model.call]

    def _claim(self, name: str) -> None:
        if name in self._names:
            raise RecsysError(f"the model already has a tensor named {name}")
        self._names.append(name)

    def _parts(self) -> Iterator[tuple[str, Any]]:
        return ((path.removeprefix("blocks/"), part) for path, part in super()._parts())


def layout_of(model: Model, settings: EmbeddingSettings) -> Layout:
    """Returns the model's tables under the `embedding` settings, and what reads them."""
    return Layout(configure(model.tables, settings), model.lookups, model.schema.bag_lengths)
