"""DLRM, and MLPerf's variant with cross layers."""

from collections.abc import Sequence
from typing import Literal

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.errors import RecsysError
from recsys.models.cross import MatrixCross
from recsys.models.dot import DotInteraction
from recsys.models.layers import MLP, Concatenate, Dense
from recsys.models.model import Model


def _add_bottom(model: Model, hidden: Sequence[int], width: int) -> list[str]:
    """Makes one more vector of the numeric features, if there are any. Returns the names of all the vectors."""
    if not model.schema.dense_features:
        return ["vectors"]
    model.add("bottom", MLP([*hidden, width]), "dense")
    return ["bottom", "vectors"]


class DLRM(Model):
    """An MLP over the bottom MLP's output and the dot products of all vectors, or the vectors (arXiv 1906.00091)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        bottom_hidden: Sequence[int],
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
        interaction: Literal["dot", "concat"] = "dot",
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, pooling, project=interaction == "dot")
        if interaction == "dot" and len(schema.features) + bool(schema.dense_features) < 2:
            raise RecsysError(
                "model=dlrm multiplies features in pairs, so it needs two features, and the data has only "
                f"{schema.features[0].name}; model=mlp and model=logistic work with one"
            )
        block = DotInteraction(embedding_dim) if interaction == "dot" else Concatenate()
        self.add("interaction", block, *_add_bottom(self, bottom_hidden, embedding_dim))
        self.add("top", MLP(top_hidden, dropout, batch_norm))
        self.add("logit", Dense(1))


class DLRMDCNv2(Model):
    """DLRM with DCN-V2's cross layers over the joined vectors, in place of their dot products."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        bottom_hidden: Sequence[int],
        cross_layers: int,
        cross_rank: int | None,
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, pooling, project=False)
        self.add("x0", Concatenate(), *_add_bottom(self, bottom_hidden, embedding_dim))
        self.add("cross", MatrixCross(cross_layers, cross_rank))
        self.add("top", MLP(top_hidden, dropout, batch_norm))
        self.add("logit", Dense(1))
