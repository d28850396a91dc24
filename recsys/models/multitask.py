"""Models for several tasks. In each, x₀ is the vectors followed by the numeric features, and each task has a tower."""

from collections.abc import Sequence

from recsys.data.schema import Schema
from recsys.embedding.spec import Pooling
from recsys.errors import RecsysError
from recsys.models.experts import GatedExperts, Towers
from recsys.models.layers import MLP, Concatenate
from recsys.models.model import Model


class SharedBottom(Model):
    """The towers read one MLP of x₀ (Caruana, Multitask Learning, 1997)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        shared_hidden: Sequence[int],
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        self.embed(embedding_dim, pooling, project=False)
        self.add("x0", Concatenate(), "vectors", "dense")
        self.add("bottom", MLP(shared_hidden, dropout, batch_norm))
        self.add("towers", Towers(schema, top_hidden, True, dropout, batch_norm))


class PLE(Model):
    """Progressive layered extraction: levels of shared experts and each task's own (Tang et al., RecSys 2020).

    With one level it is that paper's CGC.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        levels: int,
        shared_experts: int,
        task_experts: int,
        expert_hidden: Sequence[int],
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(schema)
        if not expert_hidden:
            raise RecsysError("model.expert_hidden needs at least one layer")
        self.embed(embedding_dim, pooling, project=False)
        self.add("x0", Concatenate(), "vectors", "dense")
        for level in range(1, levels + 1):
            options = {"first": level == 1, "last": level == levels, "batch_norm": batch_norm}
            block = GatedExperts(schema, expert_hidden, shared_experts, task_experts, dropout=dropout, **options)
            self.add(f"level{level}", block)
        self.add("towers", Towers(schema, top_hidden, False, dropout, batch_norm))


class MMoE(PLE):
    """Multi-gate mixture of experts: each task's gate mixes the same experts of x₀ (Ma et al., KDD 2018)."""

    def __init__(
        self,
        schema: Schema,
        *,
        embedding_dim: int,
        experts: int,
        expert_hidden: Sequence[int],
        top_hidden: Sequence[int],
        dropout: float = 0.0,
        batch_norm: bool = False,
        pooling: Pooling = "sum",
    ) -> None:
        super().__init__(
            schema,
            embedding_dim=embedding_dim,
            levels=1,
            shared_experts=experts,
            task_experts=0,
            expert_hidden=expert_hidden,
            top_hidden=top_hidden,
            dropout=dropout,
            batch_norm=batch_norm,
            pooling=pooling,
        )
