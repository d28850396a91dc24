"""The one place that chooses each table's device and backend, and checks that it fits there."""

import functools
import socket
from collections.abc import Callable
from typing import Any, cast

from recsys.config.embedding import EmbeddingSettings
from recsys.config.optimizer import OptimizerSettings
from recsys.config.run import Settings
from recsys.distribute.communicator import Communicator
from recsys.embedding.backend import Backend, Tables
from recsys.embedding.fused import FusedBackend
from recsys.embedding.joined import JoinedTables
from recsys.embedding.on_gpu import GpuBackend
from recsys.embedding.plan import Plan, gpu_hash_bytes
from recsys.embedding.rule import Rule
from recsys.embedding.sharded import ShardedTables
from recsys.embedding.spec import Layout, TableSpec
from recsys.embedding.stock import StockBackend
from recsys.errors import RecsysError, did_you_mean
from recsys.runtime import kernels, placement
from recsys.runtime.memory import available_memory_bytes


def _why_on_host(settings: EmbeddingSettings, layout: Layout, table: TableSpec) -> str | None:
    """Returns None if the table goes to the rank's GPU."""
    if settings.host_memory:
        return "embedding.host_memory=true"
    if settings.kind == "sok" and layout.has_jagged(table.name):
        return "our CUDA kernels read no jagged bags"
    return kernels.why_not_on_gpu() if settings.kind == "sok" else None


def all_in_gpu_kernels(settings: EmbeddingSettings, layout: Layout) -> bool:
    """Returns whether the rank's GPU holds every table, in our kernels."""
    on_host = any(_why_on_host(settings, layout, table) for table in layout.tables.values())
    return settings.kind == "sok" and not (on_host or kernels.why_not_on_gpu())


def describe_memory(settings: EmbeddingSettings, layout: Layout) -> str | None:
    """Says where the tables are, if the rank has a GPU."""
    if placement.current().gpu is None:
        return None
    reasons = [reason for table in layout.tables.values() if (reason := _why_on_host(settings, layout, table))]
    if len(reasons) == len(layout.tables):
        return f"the host's memory: {'; '.join(dict.fromkeys(reasons))}"
    return "the GPU's memory" + f", but for {len(reasons)} with jagged bags in the host's" * bool(reasons)


def place_tables(settings: Settings, plan: Plan, peers: Communicator) -> Tables:
    if (place := placement.current()).gpu is None:
        return _create_tables(settings, plan, peers)
    reasons = {name: _why_on_host(settings.embedding, plan.layout, table) for name, table in plan.layout.tables.items()}
    on_gpu, on_host = ([name for name in reasons if bool(reasons[name]) == host] for host in (False, True))
    # Hosts may differ in their builds or their GPUs, and would then wait in different collectives.
    lacks = peers.share(None if on_gpu else kernels.why_not_on_gpu() or reasons[on_host[0]])
    if None in lacks and (rank := next((i for i, own in enumerate(lacks) if own), None)) is not None:
        raise RecsysError(f"rank {rank} cannot hold tables on its GPU ({lacks[rank]}); set embedding.host_memory=true")
    if not on_host:
        return _create_tables(settings, plan, peers)
    with place.on_host():
        hosted = cast(Tables, _OnHost(_create_tables(settings, plan.only(on_host) if on_gpu else plan, peers), place))
    return JoinedTables(plan.layout, [_create_tables(settings, plan.only(on_gpu), peers), hosted]) if on_gpu else hosted


def _create_tables(settings: Settings, plan: Plan, peers: Communicator) -> Tables:
    """Creates them on the current device."""
    kind, optimizer, gpu = settings.embedding.kind, settings.embedding_optimizer, placement.current().gpu
    create = functools.partial(create_backend, kind, optimizer=optimizer, seed=settings.seed, l2=settings.embedding.l2)
    if peers.size == 1:
        return create(plan.layout)
    if gpu:
        for rank, available in enumerate(peers.share(gpu.memory_bytes)):
            _require_gpu_memory(plan.rank_bytes(rank), available, f"the GPU of rank {rank}", plan.layout)
    else:
        hosts = peers.share([socket.gethostname(), available_memory_bytes()])
        for host, available in dict(hosts).items():
            needed = sum(plan.rank_bytes(rank, static_only=True) for rank, (own, _) in enumerate(hosts) if own == host)
            _require_memory(needed, available, f" on {host}")
    # On a GPU, most ops on int32 would take the ids back to the host.
    return ShardedTables(plan, peers, create, fused=bool(gpu) and kind == "sok", wide_ids=bool(gpu))


def create_backend(name: str, layout: Layout, optimizer: OptimizerSettings, seed: int, l2: float = 0.0) -> Backend:
    """Creates one on the current device."""
    if name not in ("sok", "tf"):
        raise RecsysError(f"there is no backend {name}" + did_you_mean(name, ("sok", "tf")))
    rule, static = Rule.of(optimizer), (table for table in layout.tables.values() if table.hash is None)
    needed = sum(len(layout.parts[table.name].keys(table.rows or 0)) * rule.row_bytes(table) for table in static)
    if gpu := placement.current().gpu:
        needed += sum(gpu_hash_bytes(table, layout.parts[name], rule) for name, table in layout.tables.items())
        _require_gpu_memory(needed, gpu.memory_bytes, f"GPU {gpu.number}", layout)
    else:
        _require_memory(needed, available_memory_bytes())
    backend = StockBackend if name == "tf" else GpuBackend if gpu else FusedBackend
    return backend(layout, optimizer, seed, l2)


def _require_memory(needed: int, available: int, where: str = "") -> None:
    if needed > available:
        raise RecsysError(
            f"the tables and their optimizer state need {needed / 2**30:,.1f} GiB{where}, but {available / 2**30:,.1f} "
            "GiB are free; use more hosts with strategy.sharding=row_wise, fewer or narrower rows, "
            "embedding.dtype=bfloat16, embedding_optimizer=rowwise_adagrad or embedding.hash_tables=true"
        )


def _require_gpu_memory(needed: int, available: int, where: str, layout: Layout) -> None:
    hashed = any(table.hash and table.hash.capacity for table in layout.tables.values())
    if needed > available:
        raise RecsysError(
            f"the tables and their optimizer state need {needed / 2**30:,.1f} GiB on {where}, which has "
            f"{available / 2**30:,.1f} GiB; use embedding.host_memory=true, more workers, embedding.dtype=bfloat16 or "
            "embedding_optimizer=rowwise_adagrad"
            + ", or lower embedding.hash.capacity, all of which a GPU allocates"
            * hashed
        )


class _OnHost:
    """Tables whose methods all run as they would without a GPU, their collectives included."""

    def __init__(self, tables: Tables, place: placement.Placement) -> None:
        self._tables, self._place = tables, place

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._tables, name)
        return functools.partial(self._call, found) if callable(found) else found

    def _call(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        with self._place.on_host():
            return method(*arguments, **keywords)
