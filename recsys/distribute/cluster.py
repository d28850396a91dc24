"""Which ranks there are, and which of them this command is to start."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeInt, ValidationError

from recsys.config.strategy import DEFAULT_WORKERS, OverGrpc, ParallelSettings
from recsys.errors import RecsysError

_SLURM_TASKS = "SLURM_STEP_NUM_TASKS"
_LOOPBACK = ("127.0.0.1", "localhost")


class Cluster(BaseModel, frozen=True):
    size: int
    source: str | None = None  # what started one command for each rank; None where this one starts them all
    rank: int = 0  # this command's, if there is a source
    one_host: bool = True
    addresses: list[str] = []  # by rank, for `multiworker`; on several Slurm hosts the worker expands them itself
    port: int = 0

    @property
    def local_ranks(self) -> list[int]:
        return [self.rank] if self.source else list(range(self.size))

    def place_on_host(self, rank: int) -> tuple[int, int]:
        """Returns the rank's number among those of its host, and how many they are."""
        if self.source == "Open MPI":
            return int(os.environ["OMPI_COMM_WORLD_LOCAL_RANK"]), int(os.environ["OMPI_COMM_WORLD_LOCAL_SIZE"])
        if self.one_host:
            return rank, self.size
        if self.source == "Slurm":  # which gives the tasks of each node as in 4(x2),3
            runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
            counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
            hosts = [str(node) for node, count in enumerate(counts) for _ in range(count)]
        else:
            hosts = [address.rpartition(":")[0] for address in self.addresses]
        return hosts[:rank].count(hosts[rank]), hosts.count(hosts[rank])


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"


def find_cluster(strategy: ParallelSettings) -> Cluster:
    """Returns the cluster that the environment describes, or else one of local workers."""
    tf_config = _from_tf_config() if strategy.engine == "multiworker" else None
    joined = tf_config or _from_open_mpi(strategy) or _from_slurm(strategy)
    if joined is None:
        if isinstance(strategy, OverGrpc) and strategy.hosts:
            raise RecsysError("strategy.hosts needs mpirun, which starts the command on each of them")
        return Cluster(size=strategy.workers or DEFAULT_WORKERS)
    if strategy.engine == "mirrored":
        raise RecsysError(f"{joined.source} started {joined.size} processes, but mirrored is one; use multiworker")
    if strategy.workers not in (None, joined.size):
        raise RecsysError(f"strategy.workers is {strategy.workers}, but {joined.source} has {joined.size} ranks")
    return joined


def ignored_cluster() -> str | None:
    """Returns the environment variable, if any, that suggests that a run outside a cluster was meant to join one."""
    counts = {"OMPI_COMM_WORLD_SIZE": int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1)), _SLURM_TASKS: _slurm_tasks()}
    sizes = (name for name, count in counts.items() if count != 1)
    return next(sizes, "TF_CONFIG" if '"cluster"' in os.environ.get("TF_CONFIG", "") else None)


class _Jobs(BaseModel, extra="forbid"):
    chief: list[str] = []
    worker: list[str] = []


class _Task(BaseModel):
    type: Literal["chief", "worker"]
    index: NonNegativeInt


class _TfConfig(BaseModel):
    cluster: _Jobs
    task: _Task


def _from_tf_config() -> Cluster | None:
    if (text := os.environ.get("TF_CONFIG", "").strip()) in ("", "{}"):
        return None
    try:
        config = _TfConfig.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise RecsysError(f"{'.'.join(['TF_CONFIG', *map(str, first['loc'])])}: {first['msg']}") from None
    jobs, task = config.cluster, config.task
    addresses = jobs.chief + jobs.worker
    if task.index >= len(getattr(jobs, task.type)):
        raise RecsysError(f"TF_CONFIG: the cluster has no {task.type} {task.index}")
    for address in addresses:
        if not address.rpartition(":")[2].isdigit() or addresses.count(address) > 1:
            raise RecsysError(f"TF_CONFIG: each task needs a HOST:PORT of its own, got {address!r}")
    rank = task.index + len(jobs.chief) * (task.type == "worker")
    one_host = all(address.rpartition(":")[0] in _LOOPBACK for address in addresses)
    return Cluster(size=len(addresses), source="TF_CONFIG", rank=rank, one_host=one_host, addresses=addresses)


def _from_open_mpi(strategy: ParallelSettings) -> Cluster | None:
    size = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 0))
    if size == 0 or (size == 1 and strategy.engine == "mirrored"):
        return None
    rank, local_size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "LOCAL_SIZE"))
    addresses = []
    if isinstance(strategy, OverGrpc):
        hosts = [_LOOPBACK[0]] if local_size == size else strategy.hosts
        if len(hosts) * local_size != size:
            raise RecsysError(
                f"Open MPI has {size} ranks, {local_size} on this host, and does not tell where the others are; "
                "start as many on each host, and list the hosts in the order of their ranks in strategy.hosts"
            )
        addresses = _addresses(hosts, local_size, strategy.port)
    return Cluster(size=size, source="Open MPI", rank=rank, one_host=local_size == size, addresses=addresses)


def _slurm_tasks() -> int:
    """Returns how many tasks run this command.

    Under `srun --pty` one task has a terminal, and what is typed there runs in that task alone. An `srun` from that
    shell passes SLURM_PTY_PORT on to its own tasks, but they have no terminal.
    """
    is_task_itself = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    is_typed = "SLURM_PTY_PORT" in os.environ and not is_task_itself and not _is_below_another_srun()
    return 1 if is_typed else int(os.environ.get(_SLURM_TASKS, 1))


def _is_below_another_srun() -> bool:
    try:
        status = Path(f"/proc/{int(os.environ['SLURM_TASK_PID'])}/stat").read_text()
    except (KeyError, ValueError, OSError):
        return False
    return status.rpartition(")")[2].split()[4] == "0"  # the task's terminal


def _from_slurm(strategy: ParallelSettings) -> Cluster | None:
    """Finds a cluster only inside an `srun` of several tasks. A batch script or a shell starts its own workers."""
    if (size := _slurm_tasks()) == 1:
        return None
    rank, one_host = int(os.environ["SLURM_PROCID"]), os.environ["SLURM_STEP_NUM_NODES"] == "1"
    port = strategy.port if isinstance(strategy, OverGrpc) else 0
    addresses = _addresses(_LOOPBACK[:1], size, port) if port and one_host else []
    return Cluster(size=size, source="Slurm", rank=rank, one_host=one_host, addresses=addresses, port=port)


def _addresses(hosts: Sequence[str], ranks_per_host: int, port: int) -> list[str]:
    return [f"{host}:{port + i}" for host in hosts for i in range(ranks_per_host)]
