"""Starts this command's workers, and makes sure that none outlives it. It never imports TensorFlow."""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from recsys.config.strategy import DataParallel, ParallelSettings
from recsys.distribute.cluster import Cluster
from recsys.distribute.heartbeats import FOLDER_VARIABLE, RANK_VARIABLE, LaunchSettings, WorkerHeartbeats
from recsys.distribute.supervisor import Supervisor
from recsys.errors import RecsysError
from recsys.runtime.machine import OPS_AT_ONCE_VARIABLE, library_folder
from recsys.runtime.signals import TERMINATIONS, deferred, follow_parent

_HOROVOD = {
    "HOROVOD_FUSION_THRESHOLD": "0",  # we fuse; its own fusion would let timing change the order of a sum
    "HOROVOD_CYCLE_TIME": "0.2",
}


def check_engine(strategy: ParallelSettings, cluster: Cluster) -> None:
    if strategy.engine == "horovod" and not (importlib.util.find_spec("horovod") and (cluster.source or _mpirun())):
        raise RecsysError("strategy=horovod needs Horovod and MPI: run scripts/install-horovod, or use multiworker")


def launch(
    command: Sequence[str],
    strategy: ParallelSettings,
    cluster: Cluster,
    has_started: Callable[[], bool] = lambda: False,
) -> None:
    """Runs `command`, which calls `rank.serve`, for each local rank. Raises unless all of them finish.

    `has_started` is polled. Once it is true a signal is passed on to the ranks; before, it ends them.
    """
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="recsys-", ignore_cleanup_errors=True)))
        if strategy.engine == "multiworker" and not cluster.source:
            addresses = [stack.enter_context(_reserved_address()) for _ in range(cluster.size)]
            cluster = cluster.model_copy(update={"addresses": addresses})
        order = LaunchSettings(
            engine=strategy.engine,
            cluster=cluster,
            device=strategy.device,
            cores=strategy.cores,
            timeout_seconds=strategy.timeout_seconds,
            launcher_pid=os.getpid(),
            direct_nccl=strategy.direct_nccl if isinstance(strategy, DataParallel) else None,
        )
        heartbeats = WorkerHeartbeats.create(folder, order)
        supervisor = Supervisor(heartbeats)
        stack.callback(supervisor.end_all)
        environment = _environment(heartbeats)
        if strategy.kind == "pipeline":  # with one op at a time, a send would wait behind the next micro-batches
            environment.setdefault(OPS_AT_ONCE_VARIABLE, "4")
        if strategy.engine == "horovod" and not cluster.source:
            supervisor.mpirun = _start_mpirun(command, heartbeats, environment)
        elif strategy.engine == "mirrored":
            supervisor.adopt(_start(command, environment), cluster.local_ranks)
        else:
            for rank in cluster.local_ranks:
                supervisor.adopt(_start(command, environment | {RANK_VARIABLE: str(rank)}), [rank])
        with deferred() as asked:

            def on_poll() -> None:
                if not has_started() and asked.is_set():
                    raise KeyboardInterrupt
                if asked.is_set():
                    heartbeats.ask_to_stop()

            supervisor.watch(on_poll)


def loopback_environment() -> dict[str, str]:
    """Makes a process listen on loopback wherever it asks for every interface."""
    # By name and folder, because LD_PRELOAD cannot hold a path with a space.
    values = {"LD_PRELOAD": "librecsys_loopback.so", "LD_LIBRARY_PATH": str(library_folder())}
    return {name: ":".join(filter(None, (os.environ.get(name), value))) for name, value in values.items()}


def _environment(heartbeats: WorkerHeartbeats) -> dict[str, str]:
    order = heartbeats.launch
    # gRPC would send a step's tensors through the proxy that is meant for the web.
    environment = {k: v for k, v in os.environ.items() if k not in ("http_proxy", "https_proxy", "grpc_proxy")}
    if order.engine == "horovod":
        environment = (
            _HOROVOD | {"HOROVOD_STALL_CHECK_TIME_SECONDS": f"{order.timeout_seconds // 2 + 1:.0f}"} | environment
        )
    if order.cluster.one_host and order.engine != "mirrored":
        environment |= loopback_environment()
    if order.cluster.one_host:  # NCCL names an interface, so the library above does not move it
        environment.setdefault("NCCL_SOCKET_IFNAME", "lo")
    # With one hash seed, a model that walks a set is at least the same model on every rank.
    return {"PYTHONHASHSEED": "0"} | environment | {FOLDER_VARIABLE: str(heartbeats.folder)}


@contextlib.contextmanager
def _reserved_address() -> Iterator[str]:
    """While this socket is bound but not listening, only a server that names its port can take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def _in_mpirun() -> None:
    follow_parent()
    # On a scheduler's SIGTERM it would kill the ranks within a second, before they have saved.
    signal.pthread_sigmask(signal.SIG_BLOCK, [*TERMINATIONS, signal.SIGPIPE])


def _start(command: Sequence[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, preexec_fn=follow_parent)


def _mpirun() -> str | None:
    return shutil.which("mpirun", path=Path(sys.executable).parent) or shutil.which("mpirun")


def _start_mpirun(
    command: Sequence[str], heartbeats: WorkerHeartbeats, environment: dict[str, str]
) -> subprocess.Popen[bytes]:
    size = heartbeats.launch.cluster.size
    options = ["-n", str(size), "--host", f"localhost:{size}", "--bind-to", "none", "--allow-run-as-root"]
    defaults = {
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "^tcp",  # shared memory only
        "OMPI_MCA_mpi_yield_when_idle": "1",
        "OMPI_MCA_btl_sm_backing_directory": str(heartbeats.folder),  # so that nothing stays behind after a kill
    }
    return subprocess.Popen(
        [_mpirun() or "mpirun", *options, *command],
        env=defaults | environment | {"PRTE_MCA_prte_tmpdir_base": str(heartbeats.folder)},
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # it would answer Ctrl-C with advice of its own
        preexec_fn=_in_mpirun,
    )
