"""What the ranks must agree on before their GPUs talk to each other."""

import socket

from recsys.distribute.communicator import Communicator
from recsys.errors import RecsysError
from recsys.runtime.placement import Placement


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
