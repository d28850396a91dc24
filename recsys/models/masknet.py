"""MaskNet: each row masks its own features."""

from collections.abc import Sequence
from typing import Literal

import tensorflow as tf

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.models.block import Block, Context
from recsys.models.dropout import Dropout
from recsys.models.layers import MLP, Concatenate, Dense, in_a_row
from recsys.models.model import Model
from recsys.models.norm import LayerNorm


class MaskBlock(Block):
    """dropout(relu(layer norm((mask ⊙ x)·W))), where the mask is two layers of x₀, the first `ratio` times as wide.

    It reads x₀ and the tensor x that it masks.
    """

    def __init__(self, width: int, ratio: float = 2.0, dropout: float = 0.0) -> None:
        self._ratio = ratio
        self.hidden, self.norm, self.dropout = Dense(width, bias=False), LayerNorm(), Dropout(dropout)

    def build(self, *widths: int) -> None:
        self.mask = [Dense(max(2, round(widths[1] * self._ratio)), relu=True), Dense(widths[1])]

    def call(self, x0: tf.Tensor, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        x = in_a_row(in_a_row(x0, self.mask, context) * x, [self.hidden], context)
        return self.dropout(tf.nn.relu(self.norm(x, context=context)), context=context)


class MaskNet(Model):
    """An MLP over mask blocks, which read x₀ side by side or each other in turn (arXiv 2102.07619).

    x₀, the embeddings and numeric features side by side, is not normalised.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        mask_blocks: int,
        block_dim: int,
        mask_ratio: float,
        structure: Literal["stacked", "parallel"],
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, pooling, project=False)
        self.add("x0", Concatenate(), "vectors", "dense")
        names = [f"mask{number}" for number in range(1, mask_blocks + 1)]
        for name, before in zip(names, ["x0", *names], strict=False):
            self.add(name, MaskBlock(block_dim, mask_ratio, dropout), "x0", before if structure == "stacked" else "x0")
        if structure == "parallel":
            self.add("joined", Concatenate(), *names)
        self.add("top", MLP(top_hidden, dropout, batch_norm))
        self.add("logit", Dense(1))
