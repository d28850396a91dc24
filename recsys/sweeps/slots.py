"""The shares of this machine on which trials run side by side."""

import os
from dataclasses import dataclass

from recsys.config.run import Settings
from recsys.config.strategy import Horovod, OverGrpc
from recsys.distribute.cluster import find_cluster
from recsys.errors import RecsysError
from recsys.runtime.cores import cores_in_order
from recsys.runtime.gpus import find_gpus
from recsys.runtime.machine import THREADS_VARIABLE


@dataclass(frozen=True)
class Slot:
    cores: list[int]
    gpus: list[str] | None  # None: whatever the sweep sees

    def environment(self, settings: Settings | None) -> dict[str, str]:
        """Returns a trial's environment. It keeps the threads that it would have alone, since they change last bits."""
        environment = {}
        if settings and len(self.cores) < len(os.sched_getaffinity(0)):
            strategy = settings.strategy
            processes = find_cluster(strategy).size if isinstance(strategy, OverGrpc | Horovod) else 1
            environment[THREADS_VARIABLE] = str(max(len(os.sched_getaffinity(0)) // processes, 1))
        environment |= os.environ
        return environment | ({} if self.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)})


def divide(count: int, use_gpus: bool) -> list[Slot]:
    """Returns equal shares. With more slots than cores they take turns on the cores; a GPU is never shared."""
    cores, gpus = cores_in_order(), _visible_gpus() if use_gpus else []
    if count == 1:
        return [Slot(cores, None)]
    if 0 < len(gpus) < count:
        raise RecsysError(
            f"hydra.sweeper.n_jobs is {count}, but the GPUs are {len(gpus)}; lower it, or set strategy.device=cpu"
        )
    share, each = len(cores) // count, len(gpus) // count
    return [
        Slot(cores[i * share : (i + 1) * share] or [cores[i % len(cores)]], gpus[i * each : (i + 1) * each] or None)
        for i in range(count)
    ]


def _visible_gpus() -> list[str]:
    """Returns the GPUs as CUDA_VISIBLE_DEVICES names them."""
    listed, count = os.environ.get("CUDA_VISIBLE_DEVICES"), len(find_gpus())
    return [name.strip() for name in listed.split(",")[:count]] if listed else [*map(str, range(count))]
