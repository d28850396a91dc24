"""xDeepFM, and its compressed interaction network."""

from collections.abc import Sequence

import tensorflow as tf

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.errors import RecsysError
from recsys.models.block import Block, Context
from recsys.models.factorization import add_linear, add_vectors, join_tasks
from recsys.models.layers import MLP, Add, Concatenate, Dense
from recsys.models.model import Model


class CompressedInteraction(Block):
    """Each layer's map h is Σᵢⱼ Wₕᵢⱼ · x₀ᵢ ⊙ xⱼ + bₕ, over the vectors x₀ and the maps x of the layer before.

    It gives the sum of each map's components: [rows, fields·width] to [rows, Σ maps].
    """

    def __init__(self, width: int, maps: Sequence[int]) -> None:
        self._width = width
        self.layers = [Dense(count) for count in maps]

    def call(self, x0: tf.Tensor, *, context: Context) -> tf.Tensor:
        fields, sums = x0.shape[1] // self._width, []
        x = x0 = tf.transpose(tf.reshape(x0, [-1, fields, self._width]), [0, 2, 1])
        for layer in self.layers[:-1]:
            pairs = tf.reshape(x0[..., None] * x[:, :, None], [-1, fields * x.shape[2]])
            x = tf.reshape(layer(pairs, context=context), [-1, self._width, layer.width])
            sums.append(tf.reduce_sum(x, axis=1))
        # Only the sums of the last maps are read, and they are linear in the pairs' dot products.
        means = tf.reshape(tf.matmul(x0, x, transpose_a=True), [-1, fields * x.shape[2]]) / self._width
        return tf.concat([*sums, self.layers[-1](means, context=context) * self._width], axis=1)


class XDeepFM(Model):
    """Logistic regression, plus a linear layer over compressed interactions and an MLP (arXiv 1803.05170).

    Each task has its own linear term and last layer.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        cin_maps: Sequence[int],
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        if not cin_maps:
            raise RecsysError("model.cin_maps needs at least one layer")
        for task in schema.task_suffixes:
            add_linear(self, pooling, task)
        vectors = add_vectors(self, embedding_dim, pooling)
        self.add("cin", CompressedInteraction(embedding_dim, cin_maps), vectors)
        self.add("top", MLP(top_hidden, dropout, batch_norm), vectors)
        self.add("joined", Concatenate(), "cin", "top")
        for task in schema.task_suffixes:
            self.add(f"deep{task}", Dense(1, bias=False), "joined")
            self.add(f"logit{task}", Add(), f"linear{task}", f"deep{task}")
        join_tasks(self, "logit")
