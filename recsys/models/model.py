"""A model: the tables that it declares, and an ordered list of named blocks."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from recsys.data.schema import Feature, Schema
from recsys.embedding.spec import Lookup, Pooling, TableSpec
from recsys.errors import RecsysError, counted, did_you_mean
from recsys.models.aligning import Align, LookedUp
from recsys.models.block import Block, Context
from recsys.models.layers import Concatenate, project, projects
from recsys.models.outputs import TaskOutputs

MAX_SEQUENCE_LENGTH = 1024


class Model(Block):
    """A subclass declares tables, lookups and blocks in its constructor. The last block gives the logit, [rows, 1].

    With several tasks it gives [rows, tasks], or is a `Dense(1)`, of which each task then gets its own.

    Every tensor has a name that later blocks can read: `dense` for the numeric features, a lookup's name for its
    vectors, and a block's name for its output.
    """

    task_outputs: TaskOutputs | None = None  # with `tasks`

    def __init__(self, schema: Schema) -> None:
        self.schema, self._features = schema, {feature.name: feature for feature in schema.features}
        self.tables: list[TableSpec] = []
        self.lookups: list[Lookup] = []
        self.blocks: dict[str, Block] = {}
        self.inputs: dict[str, tuple[str, ...]] = {}  # of each block
        self.vector_widths: dict[str, int] = {}
        self.sequences: dict[str, tuple[int, list[int]]] = {}  # the length, and each feature's width
        self.masks: dict[str, str] = {}  # the feature that each is of
        self._names = ["dense"]

    def embed(
        self,
        width: int,
        pooling: Pooling = "sum",
        *,
        name: str = "vectors",
        features: Sequence[str] | None = None,
        shared: bool = False,
        project: bool = True,
        **options: Any,
    ) -> None:
        """Gives each of `features` (all, by default) a table, and calls their embeddings, side by side, `name`. With
        `shared` they read one table.

        This is the short form of `add_table` and `add_lookup`. Each table is named after its feature, or after the one
        that it shares, with `name.` in front unless that is the default. The one table of `shared` is called `name`. A
        feature with its own `embedding_dim` has a table of that width, and unless `project` is false a linear layer to
        `width`. `options` are further fields of `TableSpec`.
        """
        chosen = self.schema.features if features is None else [self._feature(one) for one in features]
        prefix = "" if name == "vectors" else f"{name}."
        lookups = [Lookup(one.name, name if shared else prefix + (one.shares or one.name), pooling) for one in chosen]
        if name in self._names:  # its tables' names are then taken too, which would say less
            self._claim(name)
        pairs = list(zip(lookups, chosen, strict=True))
        owned = [(lookup.table, one.width or width) for lookup, one in pairs if not one.shares]
        borrowed = {lookup.table: one.width or width for lookup, one in pairs if lookup.table not in dict(owned)}
        for table, own in [(name, width)] if shared else [*owned, *borrowed.items()]:
            self.add_table(table, own, **options)
        self._add_lookups(name, lookups, width if project else None)

    def add_table(self, name: str, width: int, **options: Any) -> None:
        """Declares a table, sized for the features that read it. `options` are further fields of `TableSpec`.

        An id has the same row in all features that read one table. Their vocabularies are joined, so an id is kept if
        it reaches `min_count` in any of them. Features with different encodings or numbers of hash buckets are refused,
        and so are bucketed numbers. A run or warm start whose weights were trained on separate vocabularies keeps
        those.
        """
        if any(table.name == name for table in self.tables):
            raise RecsysError(f"the model already has a table named {name}")
        self.tables.append(TableSpec(name, None, width, **options))

    def add_lookup(self, name: str, tables: Mapping[str, str], pooling: Pooling = "sum") -> None:
        """Looks up each feature of `tables`, {feature: table}, and calls their embeddings, side by side, `name`."""
        self._add_lookups(name, [Lookup(feature, table, pooling) for feature, table in tables.items()])

    def add_sequence(self, name: str, tables: Mapping[str, str]) -> None:
        """Looks up features of one length as the sequence `name`, [rows, length, Σ widths], with `name.mask`.

        The mask, [rows, length], is 1 where the first of the features has an id. A history ends in the last place.
        """
        lengths = {self._feature(feature).length for feature in tables}
        if len(lengths) != 1:
            raise RecsysError(f"the sequence {name} needs features of one length, got {sorted(lengths)}")
        if (length := lengths.pop()) > MAX_SEQUENCE_LENGTH:
            raise RecsysError(
                f"{next(iter(tables))} has {length:,} places, past the limit of {MAX_SEQUENCE_LENGTH:,} in a sequence; "
                "set or lower its keep_last"
            )
        self._add_mask(f"{name}.mask", next(iter(tables)))
        parts = self._look_up(name, [Lookup(feature, table, "none") for feature, table in tables.items()])
        self.sequences[name] = length, [part.width for part in parts]

    def _add_lookups(self, name: str, lookups: list[Lookup], width: int | None = None) -> None:
        widths = {table.name: table.width for table in self.tables}
        has_events = any(self._feature(one.feature).of_bags and one.pooling != "none" for one in lookups)
        if not has_events and not any(width and widths.get(one.table) != width for one in lookups):
            self._look_up(name, lookups)
            return
        if self.has_own_call:
            raise RecsysError(
                f"{type(self).__name__} has a `call` of its own, so it cannot take a history of bags, or project a "
                "feature's own embedding_dim"
            )
        parts = self._look_up(f"{name} as looked up", lookups)
        masks = [self._add_mask(f"{name}.{one.feature}.mask", one.feature) for one in parts if one.pooling == "mean"]
        self.add(name, Align(parts, width), f"{name} as looked up", *masks)

    def _add_mask(self, name: str, feature: str) -> str:
        self._claim(name)
        self.masks[name] = feature
        return name

    def _feature(self, name: str) -> Feature:
        if name not in self._features:
            raise RecsysError(f"the data has no feature {name}" + did_you_mean(name, self._features))
        return self._features[name]

    def _look_up(self, name: str, lookups: list[Lookup]) -> list[LookedUp]:
        """The tables give a history of bags as the mean of each event."""
        places, parts = {table.name: place for place, table in enumerate(self.tables)}, []
        for lookup in lookups:
            feature = self._feature(lookup.feature)
            if (place := places.get(lookup.table)) is None:
                raise RecsysError(f"{name} reads the unknown table {lookup.table}" + did_you_mean(lookup.table, places))
            table = self.tables[place]
            self.tables[place] = dataclasses.replace(table, rows=max(table.rows or 0, feature.size or 0) or None)
            pooling = lookup.pooling if feature.of_bags and lookup.pooling != "none" else None
            vectors = feature.length if feature.of_bags else lookup.vectors(feature.length)
            parts.append(LookedUp(feature.name, vectors, table.width, pooling))
            self.lookups.append(dataclasses.replace(lookup, pooling="mean") if feature.of_bags else lookup)
        self._claim(name)
        self.vector_widths[name] = sum(part.vectors * part.width for part in parts)
        return parts

    def take_lookups(self, other: "Model", prefix: str) -> dict[str, str]:
        """Adds the tables, lookups and masks of a model without sequences. Returns the new names of its tensors."""
        self.tables += [dataclasses.replace(one, name=prefix + one.name) for one in other.tables]
        self.lookups += [dataclasses.replace(one, table=prefix + one.table) for one in other.lookups]
        for name, width in other.vector_widths.items():
            self._claim(prefix + name)
            self.vector_widths[prefix + name] = width
        for name, feature in other.masks.items():
            self._add_mask(prefix + name, feature)
        return {name: prefix + name for name in (*other.vector_widths, *other.masks)}

    @property
    def has_own_call(self) -> bool:
        """Whether a subclass replaces `call`, so that `inputs` does not tell what is computed."""
        return type(self).call is not Model.call

    @property
    def last_name(self) -> str:
        """The tensor that a block reads unless it names others."""
        return self._names[-1]

    def add(self, name: str, block: Block, *inputs: str) -> None:
        """Appends a block that reads the named tensors: `dense`, a lookup or an earlier block; by default the last."""
        if not isinstance(block, Block):
            raise RecsysError(f"{name} is a {type(block).__name__}, not a recsys.models.Block; call it from inside one")
        if unknown := [tensor for tensor in inputs if tensor not in self._names]:
            raise RecsysError(f"block {name} reads the unknown {unknown[0]}" + did_you_mean(unknown[0], self._names))
        self.blocks[name], self.inputs[name] = block, inputs or (self.last_name,)
        self._claim(name)

    def call(self, dense: tf.Tensor, vectors: tf.Tensor, *, context: Context) -> tf.Tensor:
        """Logits [rows] or [rows, tasks], from numeric features [rows, n] and all lookups' vectors [rows, Σ widths].

        The masks of any sequences follow the numeric features in `dense`.
        """
        widths = list(self.vector_widths.values())
        parts = tf.split(vectors, widths, axis=1) if len(widths) > 1 else [vectors]
        tensors = self.split_dense(dense) | dict(zip(self.vector_widths, parts, strict=True))
        tensors |= {name: self.shaped(name, tensors[name]) for name in self.sequences}
        for name, block in self.blocks.items():
            tensors[name] = self._output(block, self.inputs[name], tensors, context)
        logits = tensors[self.last_name]
        if len(self.schema.tasks) > 1:
            return logits
        if logits.shape[1:] != [1]:
            raise RecsysError(f"the last block must give one logit a row, but {self.last_name} has {logits.shape[1:]}")
        return tf.reshape(logits, [-1])

    def _output(
        self, block: Block, sources: Sequence[str], tensors: Mapping[str, tf.Tensor], context: Context
    ) -> tf.Tensor:
        """A logit reads the parts of a concatenation where they are, and the graph drops the copy if it is unused."""
        if len(sources) == 1 and type(self.blocks.get(sources[0])) is Concatenate:
            parts = [tensors[source] for source in self.inputs[sources[0]]]
            if projects(block, parts, context):
                return project(block, parts)
        return block(*(tensors[source] for source in sources), context=context)

    @property
    def dense_widths(self) -> dict[str, int]:
        """The tensors that `call` gets side by side in `dense`."""
        masks = {name: self._features[feature].length for name, feature in self.masks.items()}
        return {"dense": self.schema.dense_features} | masks

    def split_dense(self, dense: tf.Tensor) -> dict[str, tf.Tensor]:
        parts = tf.split(dense, list(self.dense_widths.values()), axis=1) if self.masks else [dense]
        return dict(zip(self.dense_widths, parts, strict=True))

    def shaped(self, name: str, flat: tf.Tensor) -> tf.Tensor:
        """Returns a tensor as blocks read it, which changes only a sequence."""
        if name not in self.sequences:
            return flat
        length, widths = self.sequences[name]
        parts = tf.split(flat, [length * width for width in widths], axis=1) if widths[1:] else [flat]
        return tf.concat([tf.reshape(part, [-1, length, part.shape[1] // length]) for part in parts], axis=2)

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
        read = {*self.dense_widths, self.last_name}.union(*self.inputs.values())
        return [name for name in self._names if name not in read and not self.has_own_call]

    def _claim(self, name: str) -> None:
        if name in self._names:
            raise RecsysError(f"the model already has a tensor named {name}")
        self._names.append(name)

    def _parts(self) -> Iterator[tuple[str, Any]]:
        return ((path.removeprefix("blocks/"), part) for path, part in super()._parts())
