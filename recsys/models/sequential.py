"""Models that read each history against the candidate: the feature whose table it shares."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.errors import RecsysError
from recsys.models.attention import Sigmoid, TargetAttention
from recsys.models.block import Block, Context
from recsys.models.dice import Dice
from recsys.models.dropout import Dropout
from recsys.models.layers import Concatenate, Dense
from recsys.models.model import Model
from recsys.models.norm import BatchNorm
from recsys.models.transformer import LeakyRelu, SequenceTransformer

_ACTIVATIONS: dict[str, type[Block]] = {"dice": Dice, "sigmoid": Sigmoid}


class _Layer(Block):
    """One layer of an `MLP`, with another activation than the ReLU."""

    def __init__(self, width: int, activation: Block, dropout: float, batch_norm: bool) -> None:
        norm = [BatchNorm()] if batch_norm else []
        self.steps: list[Block] = [Dense(width, bias=not batch_norm), *norm, activation, Dropout(dropout)]

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        for step in self.steps:
            x = step(x, context=context)
        return x


def _add_inputs(model: Model, width: int, pooling: Pooling, reader: Callable[[], Block]) -> None:
    """Adds x₀: the other features' vectors, what a `reader` makes of each set of aligned histories, and the numbers."""
    aligned: dict[str, dict[str, str]] = {}
    for feature in model.schema.features:
        if feature.history:
            aligned.setdefault(feature.history, {})[feature.name] = feature.shares or ""
    if not aligned:
        raise RecsysError(
            f"model={type(model).__name__.lower()} reads histories, and the data has none; with data=table, add one "
            "under data.histories, or name the table that a bag shares in data.features.NAME.shares; with "
            "data=synthetic, set data.history_length"
        )
    model.embed(width, pooling, features=[one.name for one in model.schema.features if not one.history], project=False)
    for name, tables in aligned.items():
        for history, table in tables.items():
            model.add_lookup(f"{history}.candidate", {table: table}, "mean")
        model.add(f"{name}.query", Concatenate(), *(f"{history}.candidate" for history in tables))
        model.add_sequence(f"{name}.events", tables)
        model.add(f"{name}.read", reader(), f"{name}.events", f"{name}.events.mask", f"{name}.query")
    model.add("x0", Concatenate(), "vectors", *(f"{name}.read" for name in aligned), "dense")


def _add_top(model: Model, widths: Sequence[int], activation: type[Block], dropout: float, batch_norm: bool) -> None:
    for number, width in enumerate(widths, 1):
        model.add(f"top{number}", _Layer(width, activation(), dropout, batch_norm))
    model.add("logit", Dense(1))


class DIN(Model):
    """Deep Interest Network: an MLP with Dice over x₀, with each history weighed by attention (arXiv 1706.06978)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        attention_hidden: Sequence[int],
        top_hidden: Sequence[int],
        attention_activation: str = "dice",
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        if not attention_hidden:
            raise RecsysError("model.attention_hidden needs at least one layer")
        reader = functools.partial(TargetAttention, attention_hidden, _ACTIVATIONS[attention_activation])
        _add_inputs(self, embedding_dim, pooling, reader)
        _add_top(self, top_hidden, Dice, dropout, batch_norm)


class BST(Model):
    """Behavior Sequence Transformer: an MLP with leaky ReLUs over x₀ and transformed histories (arXiv 1905.06874)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        transformer_layers: int,
        heads: int,
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        reader = functools.partial(SequenceTransformer, transformer_layers, heads, dropout)
        _add_inputs(self, embedding_dim, pooling, reader)
        _add_top(self, top_hidden, LeakyRelu, dropout, batch_norm)
