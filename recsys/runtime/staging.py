"""Batches on their way to the GPU, and each step's results on their way back. kernels/cuda/staging.h explains it."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.runtime import kernels, placement

STEPS_AHEAD = 2  # that the host may have queued after the one whose results it reads


class Staging:
    def __init__(self) -> None:
        self._ops = kernels.ops()
        self._handle = self._ops.recsys_device_create_staging()
        with placement.current().on_host():
            self._ages = [tf.constant(age, tf.int64) for age in range(STEPS_AHEAD + 1)]

    def send(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns the host's tensors on the GPU. Whole numbers arrive as int64, since TensorFlow keeps int32 off it."""
        types = [tf.int64 if tensor.dtype.is_integer else tensor.dtype for tensor in tensors]
        return list(self._ops.recsys_device_send(self._handle, tensors, Tout=types))

    def post(self, results: tf.Tensor) -> None:
        self._ops.recsys_device_post(self._handle, results)

    def fetch(self, age: int) -> NDArray[np.float32]:
        """Returns the results that were posted this many steps before the last. It runs outside graphs."""
        return np.asarray(self._ops.recsys_device_fetch(self._handle, self._ages[age])).view(np.float32)
