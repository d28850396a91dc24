"""FinalMLP: two MLPs, each behind a gate of its own, joined by a bilinear form."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.errors import RecsysError
from recsys.models.block import Block, Context
from recsys.models.factorization import join_tasks
from recsys.models.layers import MLP, Concatenate, Dense, in_a_row
from recsys.models.model import Model


class FeatureGate(Block):
    """x ⊙ 2·sigmoid(MLP(c)), given x and the vectors c. Without any, c is one learned vector of `width`."""

    def __init__(self, hidden: Sequence[int], width: int) -> None:
        self._hidden, self._width = hidden, width

    def build(self, *widths: int) -> None:
        self.layers = [*(Dense(width, relu=True) for width in self._hidden), Dense(widths[0])]
        # Not zeros, from which no ReLU would pass a gradient.
        self.constant = None if widths[1:] else self.random_weight("constant", [1, self._width], std=0.01)

    def call(self, x: tf.Tensor, *given: tf.Tensor, context: Context) -> tf.Tensor:
        vectors = given[0] if self.constant is None else self.constant.read_value()
        return x * (2 * tf.sigmoid(in_a_row(vectors, self.layers, context)))


class BilinearFusion(Block):
    """b + x·v + y·w + Σₕ xₕᵀWₕyₕ, where x and y are each cut into `heads` parts: two tensors to [rows, 1]."""

    def __init__(self, heads: int) -> None:
        self._heads = heads
        self.linear = [Dense(1), Dense(1, bias=False)]

    def build(self, *widths: int) -> None:
        heads = min(self._heads, *widths)
        self._cuts = [[len(part) for part in np.array_split(range(width), heads)] for width in widths]
        std = math.sqrt(2 * heads / math.prod(widths))
        shapes = enumerate(zip(*self._cuts, strict=True))
        self.forms = [self.random_weight(f"forms/{head}", shape, std) for head, shape in shapes]

    def call(self, x: tf.Tensor, y: tf.Tensor, *, context: Context) -> tf.Tensor:
        parts = zip(tf.split(x, self._cuts[0], axis=1), self.forms, strict=True)
        products = tf.concat([part @ form for part, form in parts], axis=1) * y
        linear = self.linear[0](x, context=context) + self.linear[1](y, context=context)
        return linear + tf.reduce_sum(products, axis=1, keepdims=True)


class FinalMLP(Model):
    """Two streams of x₀, each a gate and an MLP, and their bilinear fusion (arXiv 2304.00902).

    A gate is 2·sigmoid(MLP). It reads the features in `first_gate` or `second_gate` from tables of its own, or else is
    learnt as a constant. The fusion is linear terms and a bilinear form in `heads` parts, and each task has its own.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        top_hidden: Sequence[int],
        second_hidden: Sequence[int],
        gate_hidden: Sequence[int],
        heads: int,
        first_gate: Sequence[str] = (),
        second_gate: Sequence[str] = (),
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, pooling, project=False)
        self.add("x0", Concatenate(), "vectors", "dense")
        for name, features, hidden in (("first", first_gate, top_hidden), ("second", second_gate, second_hidden)):
            if len(set(features)) < len(features):
                raise RecsysError(f"model.{name}_gate names a feature twice")
            given = [f"{name}_gate"] * bool(features)
            if features:
                self.embed(embedding_dim, pooling, name=given[0], features=features, project=False)
            self.add(f"{name} gated", FeatureGate(gate_hidden, embedding_dim), "x0", *given)
            self.add(name, MLP(hidden, dropout, batch_norm))
        for task in schema.task_suffixes:
            self.add(f"logit{task}", BilinearFusion(heads), "first", "second")
        join_tasks(self, "logit")
