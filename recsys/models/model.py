"""A model: the tables that it declares, and an ordered list of named blocks."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from recsys.data.schema import Schema
from recsys.embedding.spec import Lookup, Pooling, TableSpec
from recsys.errors import RecsysError, did_you_mean
from recsys.models.block import Block, Context


class Model(Block):
    """A subclass calls `embed` and `add` in its constructor. Its last block gives the logit, [rows, 1].

    Every tensor has a name that later blocks can read: `dense` for the numeric features, the name given to `embed`
    for its vectors, and a block's name for its output.
    """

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
        """Looks up `features` (all, by default) and calls their vectors, side by side, `name`.

        Each feature gets a table named after it, with `name.` in front unless that is the default. With `shared` they
        all read one table, called `name`. `options` are further fields of `TableSpec`.
        """
        known = {feature.name: feature for feature in self.schema.features}
        if unknown := [feature for feature in features or () if feature not in known]:
            raise RecsysError(f"the data has no feature {unknown[0]}" + did_you_mean(unknown[0], known))
        chosen = [known[feature] for feature in (known if features is None else features)]
        self._claim(name)
        prefix = "" if name == "vectors" else f"{name}."
        if shared:
            self.tables.append(TableSpec(name, max(feature.size or 0 for feature in chosen) or None, width, **options))
        else:
            self.tables += [TableSpec(prefix + feature.name, feature.size, width, **options) for feature in chosen]
        lookups = [Lookup(feature.name, name if shared else prefix + feature.name, pooling) for feature in chosen]
        self.lookups += lookups
        self.vector_widths[name] = width * sum(one.vectors(known[one.feature].length) for one in lookups)

    def add(self, name: str, block: Block, *inputs: str) -> None:
        """Appends a block that reads the named tensors, or by default the one named last."""
        if not isinstance(block, Block):
            raise RecsysError(f"{name} is a {type(block).__name__}, not a recsys.models.Block; call it from inside one")
        if unknown := [tensor for tensor in inputs if tensor not in self._names]:
            raise RecsysError(f"block {name} reads the unknown {unknown[0]}" + did_you_mean(unknown[0], self._names))
        self.blocks[name], self.inputs[name] = block, inputs or (self._names[-1],)
        self._claim(name)

    def call(self, dense: tf.Tensor, vectors: tf.Tensor, *, context: Context) -> tf.Tensor:
        """Logits [rows], from numeric features [rows, n] and the vectors of all lookups [rows, Σ widths]."""
        widths = list(self.vector_widths.values())
        parts = tf.split(vectors, widths, axis=1) if len(widths) > 1 else [vectors]
        tensors = {"dense": dense, **dict(zip(self.vector_widths, parts, strict=True))}
        for name, block in self.blocks.items():
            tensors[name] = block(*(tensors[source] for source in self.inputs[name]), context=context)
        logits = tensors[self._names[-1]]
        if logits.shape[1:] != [1]:
            raise RecsysError(f"the last block must give one logit a row, but {self._names[-1]} has {logits.shape[1:]}")
        return tf.reshape(logits, [-1])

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
