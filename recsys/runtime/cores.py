"""Which cores a process runs on."""

import os
from collections.abc import Sequence
from pathlib import Path

from recsys.config.strategy import parse_cores
from recsys.errors import RecsysError
from recsys.runtime.gpus import Gpu


def cores_in_order() -> list[int]:
    """Returns this process's cores, with the threads of a core, and the cores of a socket, next to each other."""

    def place(core: int) -> list[int]:
        paths = [Path(f"/sys/devices/system/cpu/cpu{core}/topology", n) for n in ("physical_package_id", "core_id")]
        return [*(int(path.read_text()) for path in paths if path.exists()), core]

    return sorted(os.sched_getaffinity(0), key=place)


def take_cores(
    requested: Sequence[str], gpus: Sequence[Gpu], own: Sequence[int], ranks: int, divide: bool
) -> int | None:
    """Pins this process, which runs the local ranks `own`. Returns how many threads it should use, if not all."""
    allowed = cores_in_order()
    shares = [cores_of(rank, ranks, allowed, requested, gpus, divide) for rank in own]
    cores = set().union(*shares)
    if 0 < len(cores) < len(allowed):
        os.sched_setaffinity(0, cores)
    return max(len(cores), 1) if divide else None


def cores_of(
    rank: int, ranks: int, allowed: list[int], requested: Sequence[str], gpus: Sequence[Gpu], divide: bool
) -> list[int]:
    """Returns the cores asked for, or else those nearest to its GPU. `divide` shares them out, and may leave none."""
    if requested:
        if len(requested) != ranks:
            raise RecsysError(f"strategy.cores has {len(requested)} entries, but this host has {ranks} ranks")
        if outside := parse_cores(requested[rank]) - set(allowed):
            raise RecsysError(f"strategy.cores: this process may not use core {min(outside)}")
        return sorted(parse_cores(requested[rank]))
    nearest = [parse_cores(gpu.cores) if gpu.cores else set() for gpu in gpus] or [set()] * ranks
    pools = [[core for core in allowed if core in near] or allowed for near in nearest]
    if not divide:
        return pools[rank]
    share, place = len(pools[rank]) // pools.count(pools[rank]), pools[:rank].count(pools[rank])
    return pools[rank][place * share : (place + 1) * share]
