"""The phases of a compiled step. A range opened while tracing would last microseconds, once, so marks are ops."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.tracking.profiler import Profiler


class Phases:
    """Marks one graph. Without a profiler it adds nothing. With one, each phase waits for the one before."""

    def __init__(self, profiler: Profiler | None, token: tf.Tensor) -> None:
        """`token` is any float32 scalar that the graph computes on its device."""
        self._profiler, self._token = profiler, token
        self.marks = profiler is not None
        self._before: list[tf.Operation] = []

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        if self._profiler is None:
            yield
            return
        graph, profiler = tf.compat.v1.get_default_graph(), self._profiler
        began = self._mark(self._before, lambda: profiler.begin(name))
        first = len(graph.get_operations())
        with tf.control_dependencies([began]):
            yield
        # Only the ops that nothing reads yet: waiting for the others would keep TensorFlow from fusing them.
        last = [op for op in graph.get_operations()[first:] if not any(out.consumers() for out in op.outputs)]
        self._before = [self._mark([began, *last], lambda: profiler.end(name))]

    def _mark(self, after: list[tf.Operation], action: Callable[[], None]) -> tf.Operation:
        def call(token: NDArray[np.float32]) -> NDArray[np.float32]:
            action()
            return token

        with tf.control_dependencies(after):
            # On a GPU this value is copied to the host behind the kernels before it, so the mark waits for them.
            token = tf.negative(self._token)
            return tf.numpy_function(call, [token], tf.float32).op
