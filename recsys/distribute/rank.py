"""A worker's end of the launcher: it connects, does the work, and says how that went."""

import contextlib
import functools
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from recsys.distribute.heartbeats import FOLDER_VARIABLE, RANK_VARIABLE, Cause, LaunchSettings, WorkerHeartbeats
from recsys.errors import PeerError, RecsysError
from recsys.runtime import placement
from recsys.runtime.cores import take_cores
from recsys.runtime.gpus import choose_gpus
from recsys.runtime.machine import OPS_AT_ONCE_VARIABLE
from recsys.runtime.placement import Placement
from recsys.runtime.signals import TERMINATIONS, die_with_parent, set_handlers

if TYPE_CHECKING:
    from recsys.distribute.communicator import Communicator

Work = Callable[["Communicator"], object]


def serve(work: Work) -> NoReturn:
    """Calls `work` for each rank of this process, and exits without TensorFlow's slow and fragile shutdown."""
    heartbeats = WorkerHeartbeats(Path(os.environ[FOLDER_VARIABLE]))
    set_handlers(TERMINATIONS, lambda *_: heartbeats.ask_to_stop())  # a scheduler sends them to every process
    if heartbeats.launch.engine == "mirrored":
        _serve_threads(heartbeats, work)
    else:
        _serve_process(heartbeats, work)
    sys.stdout.flush()
    os._exit(0)


def _serve_threads(heartbeats: WorkerHeartbeats, work: Work) -> None:
    _die_with_launcher(heartbeats)
    size = heartbeats.launch.cluster.size
    with _reporting(heartbeats, 0):
        places = _start(heartbeats.launch, range(size), size)
    from recsys.distribute import mirrored

    def run(rank: int) -> None:
        with _reporting(heartbeats, rank):
            with heartbeats.waiting(rank):
                peers, place = mirrored.connect(rank, places)
            _work(heartbeats, rank, peers, place, work)
            heartbeats.slots["done"][rank] = 1

    threads = [threading.Thread(target=run, args=[rank]) for rank in range(size)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _serve_process(heartbeats: WorkerHeartbeats, work: Work) -> None:
    launch = heartbeats.launch
    rank = int(os.environ.get(RANK_VARIABLE) or os.environ["OMPI_COMM_WORLD_RANK"])
    heartbeats.slots["pid"][rank] = os.getpid()
    _die_with_launcher(heartbeats)
    with _reporting(heartbeats, rank):
        local_rank, local_size = launch.cluster.place_on_host(rank)
        (place,) = _start(launch, [local_rank], local_size)
        (_serve_horovod if launch.engine == "horovod" else _serve_multiworker)(heartbeats, rank, place, work)


def _start(launch: LaunchSettings, own: Sequence[int], ranks: int) -> list[Placement]:
    """Starts TensorFlow for this process's local ranks, `own`, among the `ranks` of its host."""
    scheduled = launch.cluster.source is not None
    choice = choose_gpus(launch.device, ranks, scheduled)
    divide = not scheduled and launch.engine != "mirrored"
    if choice.gpus and len(own) > 1:  # a rank's op may wait in NCCL until the others' have begun
        os.environ.setdefault(OPS_AT_ONCE_VARIABLE, str(max(2 * len(own), len(os.sched_getaffinity(0)))))
    return placement.start(launch.device, choice, own, lambda gpus: take_cores(launch.cores, gpus, own, ranks, divide))


def _serve_horovod(heartbeats: WorkerHeartbeats, rank: int, place: Placement, work: Work) -> None:
    from recsys.distribute.horovod import HorovodCommunicator

    with heartbeats.waiting(rank), place.on_host():
        peers = HorovodCommunicator()
    _work(heartbeats, rank, peers, place, work)
    heartbeats.slots["done"][rank] = 1
    with heartbeats.waiting(rank):
        peers.close()


def _serve_multiworker(heartbeats: WorkerHeartbeats, rank: int, place: Placement, work: Work) -> None:
    import tensorflow as tf

    from recsys.distribute.multiworker import MultiworkerCommunicator

    peers = MultiworkerCommunicator(rank, heartbeats.launch.cluster, heartbeats.launch.timeout_seconds)
    finished = threading.Event()

    def watch_peers() -> None:
        try:
            while not finished.is_set():
                peers.check_health()
        except PeerError as error:
            if not finished.is_set():
                heartbeats.report(rank, "peer", str(error))

    if heartbeats.launch.cluster.source:  # otherwise the launcher sees them all
        threading.Thread(target=watch_peers, daemon=True).start()
    _work(heartbeats, rank, peers, place, work)
    finished.set()
    heartbeats.slots["done"][rank] = 1
    # Nobody leaves until all have passed the barrier that counts. This one may break as the first ones do.
    with contextlib.suppress(tf.errors.OpError), place.on_host():
        peers.share()


def _work(heartbeats: WorkerHeartbeats, rank: int, peers: "Communicator", place: Placement, work: Work) -> None:
    from recsys.distribute.gpu_peers import connect_gpus, require_own_gpus

    peers.waiting = functools.partial(heartbeats.waiting, rank)
    peers.signalled = lambda: bool(heartbeats.slots["stop"][rank])
    with place.entered():
        with place.on_host():
            peers.check_order(rank, heartbeats.launch.cluster.size)
        require_own_gpus(place, peers)
        if place.gpu:
            connect_gpus(place, peers, heartbeats.launch.engine, heartbeats.launch.direct_nccl)
            peers.check_order(rank, heartbeats.launch.cluster.size)
        work(peers)
        peers.share()


def _die_with_launcher(heartbeats: WorkerHeartbeats) -> None:
    die_with_parent()
    if not Path(f"/proc/{heartbeats.launch.launcher_pid}").exists():
        os._exit(1)


@contextlib.contextmanager
def _reporting(heartbeats: WorkerHeartbeats, rank: int) -> Iterator[None]:
    try:
        yield
    except PeerError as error:
        _give_up(heartbeats, rank, "peer", str(error))
    except (RecsysError, OSError) as error:
        _give_up(heartbeats, rank, "own", str(error))
    except BaseException as error:
        if _is_collective_failure(error):
            _give_up(heartbeats, rank, "collective", str(getattr(error, "message", error)).strip().splitlines()[-1])
        _give_up(heartbeats, rank, "own", traceback.format_exc().rstrip())


def _is_collective_failure(error: BaseException) -> bool:
    text = str(error)
    return type(error).__module__.startswith("tensorflow") and ("Collective" in text or "Horovod" in text)


def _give_up(heartbeats: WorkerHeartbeats, rank: int, cause: Cause, message: str) -> NoReturn:
    """Stays until the launcher ends it, so that its peers fail of the first fault and not of this one."""
    sys.stdout.flush()
    heartbeats.report(rank, cause, message)
    time.sleep(60)
    os._exit(1)
