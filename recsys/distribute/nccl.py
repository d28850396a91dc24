"""NCCL, called by our own ops on the GPU's stream. An engine's collective would make the host wait for its end."""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.runtime import kernels, placement

LIBRARY_VARIABLE = "RECSYS_NCCL"


def find_library() -> str | None:
    """Returns the NCCL that the user names, or else the `cuda` extra's, or else the system's."""
    if named := os.environ.get(LIBRARY_VARIABLE):
        try:
            ctypes.CDLL(named)
        except OSError as error:
            raise RecsysError(f"{LIBRARY_VARIABLE} names a library that does not load: {error}") from None
        return named
    if (gpu := placement.current().gpu) and gpu.emulated:
        return None
    packages = importlib.util.find_spec("nvidia")
    folders = (packages and packages.submodule_search_locations) or []
    for name in [*(str(Path(folder, "nccl/lib/libnccl.so.2")) for folder in folders), "libnccl.so.2"]:
        try:
            ctypes.CDLL(name)
        except OSError:
            continue
        return name
    return None


class Nccl:
    """All ranks create it together. `share` is the engine's, which carries the id by which they meet."""

    def __init__(self, library: str, rank: int, size: int, share: Callable[[object], list[list[int]]]) -> None:
        self._ops, self._size = kernels.ops(), size
        meeting = share(self._ops.recsys_nccl_id(library=library).numpy().tolist() if rank == 0 else None)[0]
        with placement.current().on_host():
            given = tf.constant(meeting, tf.uint8)
        self._handle = self._ops.recsys_nccl_connect(given, library=library, rank=rank, size=size)

    def all_reduce(self, tensor: tf.Tensor) -> tf.Tensor:
        return _like(tensor, self._ops.recsys_nccl_all_reduce(self._handle, tensor))

    def all_reduce_during(self, work: Callable[[], None], tensor: tf.Tensor) -> tf.Tensor:
        """Sums on a stream of its own, beside the updates that `work` adds to the graph."""
        graph = tf.compat.v1.get_default_graph()
        total = self._ops.recsys_nccl_all_reduce(self._handle, tensor, beside=True)
        first = len(graph.get_operations())
        with tf.control_dependencies([total]):
            work()
        with tf.control_dependencies([op for op in graph.get_operations()[first:] if not op.outputs]):
            return _like(tensor, self._ops.recsys_nccl_finish(self._handle, total, tensor))

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        gathered = self._ops.recsys_nccl_all_gather(self._handle, tensor)
        return tf.reshape(gathered, [self._size * tensor.shape[0], *tensor.shape[1:]])

    def all_to_all(self, tensor: tf.Tensor) -> tf.Tensor:
        return _like(tensor, self._ops.recsys_nccl_all_to_all(self._handle, tensor))


def _like(tensor: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
    result.set_shape(tensor.shape)
    return result
