"""What the ranks must agree on before their GPUs talk to each other."""

import socket

from recsys.distribute import nccl
from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.runtime import kernels
from recsys.runtime.failures import plain_errors
from recsys.runtime.placement import Placement

_NO_NCCL = 'there is no NCCL; `pip install ".[cuda]"` brings it'


def require_own_gpus(place: Placement, peers: Communicator) -> None:
    """Every rank has a GPU to itself, or none has any. Each chose alone, among the GPUs that it could see."""
    seats = peers.share(place.gpu and f"{socket.gethostname()} {place.gpu.identity}")
    if any(seats) and None in seats:
        raise RecsysError(
            f"rank {seats.index(None)} has no GPU, but others do; strategy.device=gpu would say why, and "
            "strategy.device=cpu uses none"
        )
    for rank, seat in enumerate(seats):
        if seat and (first := seats.index(seat)) < rank:
            raise RecsysError(
                f"ranks {first} and {rank} have the same GPU; see CUDA_VISIBLE_DEVICES, or use strategy.device=cpu"
            )


def connect_gpus(place: Placement, peers: Communicator, engine: str, direct_nccl: bool | None) -> None:
    """Takes the fastest transport that all ranks have, and notes in `peers` which that is."""
    peers.join()
    library = nccl.find_library()
    peers.use_engines_nccl = all(peers.share(library is not None))
    lack = "strategy.direct_nccl=false" if direct_nccl is False else kernels.why_not_on_gpu()
    lack = next(filter(None, peers.share(lack if library else _NO_NCCL)), None)
    if peers.size == 1:
        return
    if library and direct_nccl and not lack:
        try:
            with peers.waiting(), plain_errors():
                peers.nccl = nccl.Nccl(library, peers.rank, peers.size, peers.share)
        except RecsysError as error:
            raise RecsysError(
                f"the GPUs cannot connect through {library}: {error}. {nccl.LIBRARY_VARIABLE} names another NCCL, and "
                "strategy.direct_nccl=false leaves the transport to the strategy"
            ) from error
        peers.gpu_transport = "NCCL, on the GPUs' streams"
    elif engine == "horovod":
        from recsys.distribute.horovod import has_nccl

        peers.gpu_transport = f"Horovod's NCCL, for which the host waits ({lack})" if has_nccl() else _slow("MPI", lack)
    elif place.gpu and place.gpu.emulated:
        peers.gpu_transport = "the CPU's collectives"
    elif not peers.use_engines_nccl:
        peers.gpu_transport = _slow("TensorFlow's collectives, all", lack)
    else:
        tables = "" if direct_nccl is None else _slow(", but with the tables' traffic", lack)
        peers.gpu_transport = f"TensorFlow's NCCL{tables}"


def _slow(what: str, cause: str | None) -> str:
    return f"{what} through the host, which is SLOW: {cause}"
