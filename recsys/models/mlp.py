"""The plain neural baseline."""

from collections.abc import Sequence

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.models.layers import MLP, Concatenate, Dense
from recsys.models.model import Model


class MLPModel(Model):
    """A linear layer over an MLP of the vectors and the numeric features."""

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
        self.embed(embedding_dim, pooling, project=False)
        self.add("x0", Concatenate(), "vectors", "dense")
        self.add("top", MLP(top_hidden, dropout, batch_norm))
        self.add("logit", Dense(1))
