"""`strategy=single`: one rank, with nobody to talk to."""

from collections.abc import Sequence

import tensorflow as tf


class SingleCommunicator:
    rank = 0
    size = 1

    def all_reduce(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return list(tensors)

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        return tensor
