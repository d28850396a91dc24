"""Logistic regression and factorization machines. Each adds a term to the logit of the one before."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.models.block import Block, Context
from recsys.models.layers import MLP, Add, Concatenate, Dense
from recsys.models.model import Model


class FirstOrder(Block):
    """b + Σ weights + dense·w, given the ids' weights [rows, n] and the numeric features. b and w start at zero."""

    def build(self, *widths: int) -> None:
        self.bias = tf.Variable(tf.zeros([1]))
        self.kernel = tf.Variable(tf.zeros([widths[1], 1])) if widths[1] else None

    def call(self, weights: tf.Tensor, dense: tf.Tensor, *, context: Context) -> tf.Tensor:
        total = tf.nn.bias_add(tf.reduce_sum(weights, axis=1, keepdims=True), self.bias)
        return total if self.kernel is None else total + tf.matmul(dense, self.kernel)


class ScaledVectors(Block):
    """Makes the vector xⱼ·vⱼ of each numeric feature xⱼ: [rows, n] to [rows, n·width]."""

    def __init__(self, width: int) -> None:
        self.width = width

    def build(self, *widths: int) -> None:
        self.vectors = self.random_weight("vectors", [widths[0], self.width], std=0.01)

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        return tf.reshape(x[:, :, None] * self.vectors, [-1, x.shape[1] * self.width])


class PairwiseSum(Block):
    """The sum of the dot products of all pairs of vectors, as (‖Σv‖² − Σ‖v‖²) / 2: [rows, n·width] to [rows, 1]."""

    def __init__(self, width: int) -> None:
        self.width = width

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        total = tf.reduce_sum(tf.reshape(x, [-1, x.shape[1] // self.width, self.width]), axis=1)
        return (tf.reduce_sum(tf.square(total), 1, keepdims=True) - tf.reduce_sum(tf.square(x), 1, keepdims=True)) / 2


def _add_linear(model: Model, pooling: Pooling) -> None:
    model.embed(1, pooling, name="weights")
    model.add("linear", FirstOrder(), "weights", "dense")


def _add_pairs(model: Model, width: int, pooling: Pooling) -> str:
    """Returns the name of all the vectors, those of the numeric features included."""
    model.embed(width, pooling)
    if model.schema.dense_features:
        model.add("scaled", ScaledVectors(width), "dense")
        model.add("x0", Concatenate(), "vectors", "scaled")
    model.add("pairs", PairwiseSum(width))
    return model.inputs["pairs"][0]


class Logistic(Model):
    """A bias, a weight for each id and a weight for each numeric feature."""

    def __init__(self, schema: Schema, *, pooling: Pooling = "sum") -> None:
        super().__init__(schema)
        _add_linear(self, pooling)


class FM(Model):
    """Logistic regression, plus the dot product of each pair of features' vectors (Rendle, ICDM 2010)."""

    def __init__(self, schema: Schema, *, embedding_dim: int, pooling: Pooling = "sum") -> None:
        super().__init__(schema)
        _add_linear(self, pooling)
        _add_pairs(self, embedding_dim, pooling)
        self.add("logit", Add(), "linear", "pairs")


class DeepFM(Model):
    """A factorization machine, plus a linear layer over an MLP of the same vectors (arXiv 1703.04247)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        _add_linear(self, pooling)
        self.add("top", MLP(top_hidden, dropout, batch_norm), _add_pairs(self, embedding_dim, pooling))
        self.add("deep", Dense(1, bias=False))
        self.add("logit", Add(), "linear", "pairs", "deep")
