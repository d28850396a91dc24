"""AutoInt: features interact through self-attention."""

from collections.abc import Sequence

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.models.dropout import Dropout
from recsys.models.factorization import add_vectors
from recsys.models.layers import MLP, Concatenate, Dense
from recsys.models.model import Model
from recsys.models.self_attention import Relu, SelfAttention


class AutoInt(Model):
    """A linear layer over self-attention among the vectors (arXiv 1810.11921). An MLP beside it makes AutoInt+."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        attention_layers: int,
        attention_dim: int,
        heads: int,
        top_hidden: Sequence[int],
        attention_relu: Relu = "result",
        attention_dropout: float = 0.0,
        embedding_dropout: float = 0.0,
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        self.add("fields", Dropout(embedding_dropout), add_vectors(self, embedding_dim, pooling))
        fields = len(schema.features) + schema.dense_features
        for layer in range(1, attention_layers + 1):
            self.add(
                f"attention{layer}", SelfAttention(fields, attention_dim, heads, attention_dropout, attention_relu)
            )
        if top_hidden:
            self.add("top", MLP(top_hidden, dropout, batch_norm), "fields")
            self.add("joined", Concatenate(), f"attention{attention_layers}", "top")
        self.add("logit", Dense(1))
