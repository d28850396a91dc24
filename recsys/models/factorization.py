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


class _WeightedPairs(Block):
    """`PairwiseSum` with a weight for each component of the vectors. They start at 1."""

    def __init__(self, width: int) -> None:
        self.width = width

    def build(self, *widths: int) -> None:
        self.weights = tf.Variable(tf.ones([self.width, 1]))

    def call(self, x: tf.Tensor, *, context: Context) -> tf.Tensor:
        vectors = tf.reshape(x, [-1, x.shape[1] // self.width, self.width])
        return tf.matmul(tf.square(tf.reduce_sum(vectors, 1)) - tf.reduce_sum(tf.square(vectors), 1), self.weights) / 2


# `task` is what the names of one task's tables and blocks end in.
def add_linear(model: Model, pooling: Pooling, task: str) -> None:
    """Each feature has its own weights: an item says one thing as the candidate, and another in a history."""
    tables = {feature.name: f"weights{task}.{feature.name}" for feature in model.schema.features}
    for table in tables.values():
        model.add_table(table, 1)
    model.add_lookup(f"weights{task}", tables, pooling)
    model.add(f"linear{task}", FirstOrder(), f"weights{task}", "dense")


def add_vectors(model: Model, width: int, pooling: Pooling, task: str = "") -> str:
    """Returns the name of all the vectors, those of the numeric features included."""
    model.embed(width, pooling, name=f"vectors{task}")
    if not model.schema.dense_features:
        return f"vectors{task}"
    model.add(f"scaled{task}", ScaledVectors(width), "dense")
    model.add(f"x0{task}", Concatenate(), f"vectors{task}", f"scaled{task}")
    return f"x0{task}"


def join_tasks(model: Model, last: str) -> None:
    if len(suffixes := model.schema.task_suffixes) > 1:
        model.add("logits", Concatenate(), *(last + task for task in suffixes))


class Logistic(Model):
    """A bias, a weight for each id and a weight for each numeric feature."""

    def __init__(self, schema: Schema, *, pooling: Pooling = "sum") -> None:
        super().__init__(schema)
        for task in schema.task_suffixes:
            add_linear(self, pooling, task)
        join_tasks(self, "linear")


class FM(Model):
    """Logistic regression, plus the dot product of each pair of features' vectors (Rendle, ICDM 2010).

    A numeric feature xⱼ has the vector xⱼ·vⱼ. The ids' own weights are tables of width 1, named `weights.FEATURE`. Each
    task has all its own terms and tables, named like `weights.like.FEATURE` for all but the first trained one.
    """

    def __init__(self, schema: Schema, *, embedding_dim: int, pooling: Pooling = "sum") -> None:
        super().__init__(schema)
        for task in schema.task_suffixes:
            add_linear(self, pooling, task)
            self.add(f"pairs{task}", PairwiseSum(embedding_dim), add_vectors(self, embedding_dim, pooling, task))
            self.add(f"logit{task}", Add(), f"linear{task}", f"pairs{task}")
        join_tasks(self, "logit")


class DeepFM(Model):
    """A factorization machine, plus a linear layer over an MLP of the same vectors (arXiv 1703.04247).

    Each task has its own linear term, weights for the components of the shared vectors' pairs, and last layer.
    """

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
        for task in schema.task_suffixes:
            add_linear(self, pooling, task)
        vectors = add_vectors(self, embedding_dim, pooling)
        for task in schema.task_suffixes:  # the vectors are shared, so a later task weighs their components its own way
            self.add(f"pairs{task}", (_WeightedPairs if task else PairwiseSum)(embedding_dim), vectors)
        self.add("top", MLP(top_hidden, dropout, batch_norm), vectors)
        for task in schema.task_suffixes:
            self.add(f"deep{task}", Dense(1, bias=False), "top")
            self.add(f"logit{task}", Add(), f"linear{task}", f"pairs{task}", f"deep{task}")
        join_tasks(self, "logit")
