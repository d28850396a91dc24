"""Deep & Cross Networks. In both, x₀ is the vectors followed by the numeric features."""

from collections.abc import Sequence
from typing import Literal

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.errors import RecsysError
from recsys.models.block import Block
from recsys.models.cross import MatrixCross, MixedCross, VectorCross
from recsys.models.layers import MLP, Concatenate, Dense
from recsys.models.model import Model


def _add_deep_and_cross(model: Model, cross: Block, deep: Block, parallel: bool) -> None:
    model.add("x0", Concatenate(), "vectors", "dense")
    model.add("cross", cross)
    model.add("top", deep, "x0" if parallel else "cross")
    if parallel:
        model.add("joined", Concatenate(), "cross", "top")
    model.add("logit", Dense(1))


class DCN(Model):
    """A linear layer over vector cross layers and an MLP, side by side (arXiv 1708.05123)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        cross_layers: int,
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, pooling, project=False)
        _add_deep_and_cross(self, VectorCross(cross_layers), MLP(top_hidden, dropout, batch_norm), parallel=True)


class DCNv2(Model):
    """Matrix cross layers, with an MLP after them or beside them (arXiv 2008.13535)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        cross_layers: int,
        cross_rank: int | None,
        structure: Literal["stacked", "parallel"],
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
        cross_experts: int | None = None,
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, pooling, project=False)
        cross: Block = MatrixCross(cross_layers, cross_rank)
        if cross_experts:
            if not cross_rank:
                raise RecsysError("cross_experts needs cross_rank, the rank of each expert")
            cross = MixedCross(cross_layers, cross_rank, cross_experts)
        _add_deep_and_cross(self, cross, MLP(top_hidden, dropout, batch_norm), parallel=structure == "parallel")
