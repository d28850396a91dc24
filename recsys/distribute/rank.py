"""A worker's end of the launcher: it connects, does the work, and says how that went."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from recsys.distribute.board import FOLDER_VARIABLE, RANK_VARIABLE, Board, Cause
from recsys.errors import PeerError, RecsysError
from recsys.machine import cores_in_order, die_with_parent, start_tensorflow
from recsys.signals import heed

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
    start_tensorflow()
    import tensorflow as tf

    from recsys.distribute import mirrored

    devices = mirrored.create_devices(board.order.cluster.size)

    def run(rank: int) -> None:
        with _reporting(board, rank), tf.device(devices[rank]):
            _work(board, rank, mirrored.connect(rank, devices), work)
            board.slots["done"][rank] = 1

    threads = [threading.Thread(target=run, args=[rank]) for rank in range(len(devices))]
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
        start_tensorflow(None if order.cluster.source else _take_cores(rank, order.cluster.size))
        (_serve_horovod if order.engine == "horovod" else _serve_multiworker)(board, rank, work)


def _serve_horovod(board: Board, rank: int, work: Work) -> None:
    from recsys.distribute.horovod import HorovodCommunicator

    with board.waiting(rank):
        peers = HorovodCommunicator()
    _work(board, rank, peers, work)
    board.slots["done"][rank] = 1
    with board.waiting(rank):
        peers.close()


def _serve_multiworker(board: Board, rank: int, work: Work) -> None:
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
    _work(board, rank, peers, work)
    finished.set()
    board.slots["done"][rank] = 1
    # Nobody leaves until all have passed the barrier that counts. This one may break as the first ones do.
    with contextlib.suppress(tf.errors.OpError):
        peers.share()


def _work(board: Board, rank: int, peers: "Communicator", work: Work) -> None:
    peers.waiting = functools.partial(board.waiting, rank)
    peers.signalled = lambda: bool(board.slots["stop"][rank])
    peers.check_order(rank, board.order.cluster.size)
    work(peers)
    peers.share()


def _die_with_launcher(board: Board) -> None:
    die_with_parent()
    if not Path(f"/proc/{board.order.launcher_pid}").exists():
        os._exit(1)


def _take_cores(rank: int, ranks: int) -> int:
    """Pins this rank to its share of the cores, if each gets one, and returns how many threads it should use."""
    cores = cores_in_order()
    if share := len(cores) // ranks:
        os.sched_setaffinity(0, cores[rank * share : (rank + 1) * share])
    return max(share, 1)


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
