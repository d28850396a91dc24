"""TensorFlow's collectives, which `mirrored` and `multiworker` share."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from recsys.distribute.communicator import Communicator
from recsys.runtime import placement


class CollectiveCommunicator(Communicator):
    """The ops get no timeout of their own, because one that fires on an op's first use crashes TensorFlow."""

    def __init__(self, rank: int, size: int, device: str) -> None:
        super().__init__(rank, size)
        self._device = device
        # By group, whose ranks trace the same collectives in the same order.
        self._instances: dict[int, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))

    def _all_reduce(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._collective(tf.raw_ops.CollectiveReduceV2, tensor, merge_op="Add", final_op="Id")

    def _all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._collective(tf.raw_ops.CollectiveGatherV2, tensor)

    def _all_to_all(self, tensor: tf.Tensor) -> tf.Tensor:
        pieces = tf.reshape(tensor, [self.size, -1])
        return tf.reshape(self._collective(tf.raw_ops.CollectiveAllToAllV2, pieces), tensor.shape)

    def _send(self, tensor: tf.Tensor, to: int) -> tf.Tensor:
        return self._in_group(tf.raw_ops.CollectiveBcastSendV2, to, input=tensor)

    def _receive(self, shape: Sequence[int], source: int, dtype: tf.DType) -> tf.Tensor:
        return self._in_group(tf.raw_ops.CollectiveBcastRecvV2, source, shape=tf.constant(shape, tf.int32), T=dtype)

    def _collective(self, op: Callable[..., tf.Tensor], tensor: tf.Tensor, **options: str) -> tf.Tensor:
        return self._in_group(op, None, input=tensor, ordering_token=[], **options)

    def _in_group(self, op: Callable[..., tf.Tensor], other: int | None, **arguments: object) -> tf.Tensor:
        """Runs it among all ranks, or this one and the `other`: a broadcast within a pair is a send."""
        gpu = placement.current().device
        members = 0 if other is None else 1 + min(self.rank, other) * self.size + max(self.rank, other)
        # A group has one kind of device. Without the hint GPUs would use TensorFlow's own rings, through the host.
        keys = {"group_size": 2 if members else self.size, "group_key": 2 * members + (2 if gpu else 1)}
        keys["instance_key"] = next(self._instances[members])
        # TensorFlow's all-to-all over NCCL reaches only the GPUs of one process, and orders them otherwise.
        nccl = gpu and self.use_engines_nccl and op is not tf.raw_ops.CollectiveAllToAllV2
        with tf.device(self._device), tf.device(gpu or self._device):
            return op(communication_hint="nccl" if nccl else "auto", **keys, **arguments)
