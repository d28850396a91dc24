"""`strategy=mirrored`: one process, in which each rank is a thread with a logical CPU and perhaps a GPU of its own."""

import dataclasses

import numpy as np

from recsys.distribute.collectives import CollectiveCommunicator
from recsys.distribute.communicator import Communicator
from recsys.distribute.nccl import find_library
from recsys.runtime.compiled import Compiled
from recsys.runtime.placement import Placement


def connect(rank: int, places: list[Placement]) -> tuple[Communicator, Placement]:
    """TensorFlow orders GPUs by the links between them, so the rank asks which one stands at its position."""
    place = places[rank]
    with Placement(place.host).entered():
        peers = CollectiveCommunicator(rank, len(places), place.host or "/device:CPU:0")
    if place.gpu is None:
        return peers, place
    with place.entered():
        peers.join()
        peers.use_engines_nccl = find_library() is not None
        order = Compiled(peers.all_gather)(np.array([rank])).numpy()
    return peers, dataclasses.replace(places[order[rank]], host=place.host)
