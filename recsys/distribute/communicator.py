"""What a step needs from its peers. A strategy supplies it."""

from collections.abc import Sequence
from typing import Protocol

import tensorflow as tf


class Communicator(Protocol):
    rank: int
    size: int

    def all_reduce(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Each tensor summed over the ranks. Gradients flow through it."""

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """The ranks' tensors joined along the first axis, in the order of the ranks."""
