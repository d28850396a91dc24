"""TensorFlow's collectives, which `mirrored` and `multiworker` share."""

import itertools
from collections.abc import Callable

import tensorflow as tf

from recsys import placement
from recsys.distribute.communicator import Communicator


class CollectiveCommunicator(Communicator):
    """The ops get no timeout of their own, because one that fires on an op's first use crashes TensorFlow."""

    def __init__(self, rank: int, size: int, device: str) -> None:
        super().__init__(rank, size)
        self._device = device
        self._instances = itertools.count(1)  # ranks trace the same collectives in the same order

    def _all_reduce(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._collective(tf.raw_ops.CollectiveReduceV2, tensor, merge_op="Add", final_op="Id")

    def _all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._collective(tf.raw_ops.CollectiveGatherV2, tensor)

    def _all_to_all(self, tensor: tf.Tensor) -> tf.Tensor:
        pieces = tf.reshape(tensor, [self.size, -1])
        return tf.reshape(self._collective(tf.raw_ops.CollectiveAllToAllV2, pieces), tensor.shape)

    def _collective(self, op: Callable[..., tf.Tensor], tensor: tf.Tensor, **options: str) -> tf.Tensor:
        gpu = placement.current().device
        # A group has one kind of device. Without the hint GPUs would use TensorFlow's own rings, through the host.
        keys = {"group_size": self.size, "group_key": 2 if gpu else 1, "instance_key": next(self._instances)}
        with tf.device(self._device), tf.device(gpu or self._device):
            return op(input=tensor, ordering_token=[], communication_hint="nccl" if gpu else "auto", **keys, **options)
