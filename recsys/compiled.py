"""A function of arrays as a TensorFlow graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


class Compiled:
    """Like `tf.function` for arrays and Nones, without its dispatch, which takes a millisecond on cold caches."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = tf.function(function, autograph=False)
        self._graphs: dict[object, Callable[..., Any]] = {}

    def __call__(self, *arrays: Any) -> Any:
        kinds = tuple(None if array is None else (array.dtype, array.shape) for array in arrays)
        tensors = [None if array is None else tf.constant(array) for array in arrays]
        if kinds not in self._graphs:
            self._graphs[kinds] = self._function.get_concrete_function(*tensors)
        return self._graphs[kinds](*tensors)
