"""The benchmark model of NVIDIA's Sparse Operation Kit."""

from collections.abc import Sequence

from recsys.data.schema import Schema
from recsys.models.layers import MLP, Concatenate, Dense
from recsys.models.model import Model


class DenseDemo(Model):
    """Every id of every feature reads one shared table, and the unpooled vectors, flattened, feed an MLP.

    Numeric features, which the original has none of, follow the vectors.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, "none", shared=True)
        if schema.dense_features:
            self.add("x0", Concatenate(), "vectors", "dense")
        self.add("top", MLP(top_hidden, dropout, batch_norm))
        self.add("logit", Dense(1))
