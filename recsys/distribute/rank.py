"""A worker's end of the launcher: it connects, does the work, and says how that went."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from recsys.distribute.board import FOLDER_VARIABLE, RANK_VARIABLE, Board, Cause, Order
from recsys.errors import PeerError, RecsysError
from recsys.runtime import placement
from recsys.runtime.cores import take_cores
from recsys.runtime.gpus import choose_gpus
from recsys.runtime.placement import Placement
from recsys.runtime.signals import die_with_parent, heed

if TYPE_CHECKING:
    from recsys.distribute.communicator import Communicator

Work = Callable[["Communicator"], object]


def serve(work: Work) -> NoReturn:
    """Calls `work` for each rank of this process, and exits without TensorFlow's slow and fragile shutdown."""
    board = Board(Path(os.environ[FOLDER_VARIABLE]))
    heed((signal.SIGTERM, signal.SIGHUP), lambda *_: board.ask_to_stop())  # a scheduler sends them to every process
    if board.order.engine == "mirrored":
        _serve_threads(board, work)
    else:
        _serve_process(board, work)
    sys.stdout.flush()
    os._exit(0)


def _serve_threads(board: Board, work: Work) -> None:
    _die_with_launcher(board)
    size = board.order.cluster.size
    with _reporting(board, 0):
        places = _start(board.order, range(size), size)
    from recsys.distribute import mirrored

    def run(rank: int) -> None:
        with _reporting(board, rank):
            with board.waiting(rank):
                peers, place = mirrored.connect(rank, places)
            _work(board, rank, peers, place, work)
            board.slots["done"][rank] = 1

    threads = [threading.Thread(target=run, args=[rank]) for rank in range(size)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _serve_process(board: Board, work: Work) -> None:
    order = board.order
    rank = int(os.environ.get(RANK_VARIABLE) or os.environ["OMPI_COMM_WORLD_RANK"])
    board.slots["pid"][rank] = os.getpid()
    _die_with_launcher(board)
    with _reporting(board, rank):
        local_rank, local_size = order.cluster.place_on_host(rank)
        (place,) = _start(order, [local_rank], local_size)
        (_serve_horovod if order.engine == "horovod" else _serve_multiworker)(board, rank, place, work)


def _start(order: Order, own: Sequence[int], ranks: int) -> list[Placement]:
    """For the local ranks of this process, among the `ranks` of its host."""
    scheduled = order.cluster.source is not None
    choice = choose_gpus(order.device, ranks, scheduled)
    divide = not scheduled and order.engine != "mirrored"
    return placement.start(order.device, choice, own, lambda gpus: take_cores(order.cores, gpus, own, ranks, divide))


def _serve_horovod(board: Board, rank: int, place: Placement, work: Work) -> None:
    from recsys.distribute.horovod import HorovodCommunicator

    with board.waiting(rank), place.on_host():
        peers = HorovodCommunicator()
    _work(board, rank, peers, place, work)
    board.slots["done"][rank] = 1
    with board.waiting(rank):
        peers.close()


def _serve_multiworker(board: Board, rank: int, place: Placement, work: Work) -> None:
    import tensorflow as tf

    from recsys.distribute.multiworker import MultiworkerCommunicator

    peers = MultiworkerCommunicator(rank, board.order.cluster, board.order.timeout_seconds)
    finished = threading.Event()

    def watch_peers() -> None:
        try:
            while not finished.is_set():
                peers.check_health()
        except PeerError as error:
            if not finished.is_set():
                board.report(rank, "peer", str(error))

    if board.order.cluster.source:  # otherwise the launcher sees them all
        threading.Thread(target=watch_peers, daemon=True).start()
    _work(board, rank, peers, place, work)
    finished.set()
    board.slots["done"][rank] = 1
    # Nobody leaves until all have passed the barrier that counts. This one may break as the first ones do.
    with contextlib.suppress(tf.errors.OpError), place.on_host():
        peers.share()


def _work(board: Board, rank: int, peers: "Communicator", place: Placement, work: Work) -> None:
    from recsys.distribute.gpu_peers import require_own_gpus

    peers.waiting = functools.partial(board.waiting, rank)
    peers.signalled = lambda: bool(board.slots["stop"][rank])
    with place.entered():
        with place.on_host():
            peers.check_order(rank, board.order.cluster.size)
        require_own_gpus(place, peers)
        if place.gpu:
            peers.join()
            peers.check_order(rank, board.order.cluster.size)
        work(peers)
        peers.share()


def _die_with_launcher(board: Board) -> None:
    die_with_parent()
    if not Path(f"/proc/{board.order.launcher_pid}").exists():
        os._exit(1)


@contextlib.contextmanager
def _reporting(board: Board, rank: int) -> Iterator[None]:
    try:
        yield
    except PeerError as error:
        _give_up(board, rank, "peer", str(error))
    except (RecsysError, OSError) as error:
        _give_up(board, rank, "own", str(error))
    except BaseException as error:
        if _is_collective_failure(error):
            _give_up(board, rank, "collective", str(getattr(error, "message", error)).strip().splitlines()[-1])
        _give_up(board, rank, "own", traceback.format_exc().rstrip())


def _is_collective_failure(error: BaseException) -> bool:
    text = str(error)
    return type(error).__module__.startswith("tensorflow") and ("Collective" in text or "Horovod" in text)


def _give_up(board: Board, rank: int, cause: Cause, message: str) -> NoReturn:
    """Stays until the launcher ends it, so that its peers fail of the first fault and not of this one."""
    sys.stdout.flush()
    board.report(rank, cause, message)
    time.sleep(60)
    os._exit(1)
