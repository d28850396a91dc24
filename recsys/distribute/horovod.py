"""`strategy=horovod`: a process for each rank, under MPI."""

import itertools

import horovod.tensorflow as hvd
import tensorflow as tf

from recsys.distribute.communicator import Communicator


def has_nccl() -> bool:
    return bool(hvd.nccl_built())


class HorovodCommunicator(Communicator):
    def __init__(self) -> None:
        hvd.init()
        super().__init__(hvd.rank(), hvd.size())
        self._names = (f"recsys_{number}" for number in itertools.count())  # the same order on every rank

    def _all_reduce(self, tensor: tf.Tensor) -> tf.Tensor:
        return hvd.allreduce(tensor, op=hvd.Sum, name=next(self._names))

    def _all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        return hvd.allgather(tensor, name=next(self._names))

    def _all_to_all(self, tensor: tf.Tensor) -> tf.Tensor:
        return hvd.alltoall(tensor, name=next(self._names))

    def close(self) -> None:
        hvd.shutdown()
