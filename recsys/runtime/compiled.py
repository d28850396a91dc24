"""A function of arrays as a TensorFlow graph."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.runtime import placement
from recsys.runtime.gpu_coverage import ops_without_gpu_kernel


class Compiled:
    """Like `tf.function` for arrays and Nones, without its dispatch, which takes a millisecond on cold caches."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = tf.function(function, autograph=False)
        self._graphs: dict[object, Any] = {}

    def __call__(self, *arrays: Any) -> Any:
        kinds = tuple(None if array is None else (array.dtype, array.shape) for array in arrays)
        place = placement.current()
        with place.on_host():  # the graph copies to the GPU only what is used there
            tensors = [None if array is None else tf.constant(array) for array in arrays]
        if kinds not in self._graphs:
            self._graphs[kinds] = self._function.get_concrete_function(*tensors)
            if place.gpu and place.host and (gaps := ops_without_gpu_kernel(self._graphs[kinds].graph, place.host)):
                print(f"warning: these ops have no GPU kernel and run on the host: {', '.join(gaps)}", file=sys.stderr)
        return self._graphs[kinds](*tensors)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Gives an op's own message to the user, without the graph's traceback that TensorFlow puts around it."""
    try:
        yield
    except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError) as error:
        lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line and line[0] != " "]
        raise RecsysError((lines or [error.message])[-1].rpartition("}} ")[2].partition(" [Op:")[0]) from error
