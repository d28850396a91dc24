"""Puts a rank's tables in its GPU's memory or in the host's."""

import functools
from collections.abc import Callable
from typing import Any, cast

from recsys.config.embedding import EmbeddingSettings
from recsys.config.run import Settings
from recsys.distribute.communicator import Communicator
from recsys.embedding.backend import Backend
from recsys.embedding.plan import Plan
from recsys.embedding.sharded import ShardedTables
from recsys.embedding.spec import Layout
from recsys.embedding.tables import create_backend
from recsys.errors import RecsysError
from recsys.runtime import kernels, placement


def why_on_host(settings: EmbeddingSettings, layout: Layout) -> str | None:
    """For a rank with a GPU. None if the tables go there."""
    if settings.host_memory:
        return "embedding.host_memory=true"
    if any(table.hash for table in layout.tables.values()):
        return "hash tables always are, and the model's other tables with them"
    return kernels.why_not_on_gpu() if settings.kind == "sok" else None


def place_tables(settings: Settings, plan: Plan, peers: Communicator) -> Backend | ShardedTables:
    embedding, place = settings.embedding, placement.current()
    create = functools.partial(
        create_backend, embedding.kind, optimizer=settings.embedding_optimizer, seed=settings.seed, l2=embedding.l2
    )

    def build() -> Backend | ShardedTables:
        return create(plan.layout) if peers.size == 1 else ShardedTables(plan, peers, create, embedding.kind == "sok")

    if place.gpu is None:
        return build()
    reason = why_on_host(embedding, plan.layout)
    _require_same_memory(reason, peers)
    if reason is None:
        return build()
    with place.on_host():
        return cast(Backend | ShardedTables, _OnHost(build(), place))


def _require_same_memory(reason: str | None, peers: Communicator) -> None:
    """Hosts may differ in their builds or their GPUs, and would then wait in different collectives."""
    reasons = peers.share(reason)
    if None in reasons and (rank := next((i for i, own in enumerate(reasons) if own), None)) is not None:
        raise RecsysError(
            f"rank {rank} cannot hold tables on its GPU ({reasons[rank]}); set embedding.host_memory=true"
        )


class _OnHost:
    """Tables whose methods all run as they would without a GPU, their collectives included."""

    def __init__(self, tables: Backend | ShardedTables, place: placement.Placement) -> None:
        self._tables, self._place = tables, place

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._tables, name)
        return functools.partial(self._call, found) if callable(found) else found

    def _call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with self._place.on_host():
            return method(*arguments, **keywords)
