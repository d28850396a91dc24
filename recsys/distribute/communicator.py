"""What a step needs from its peers. A strategy supplies the three collectives, and the rest is built on them."""

import abc
import contextlib
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from recsys.distribute.nccl import Nccl
from recsys.errors import RecsysError
from recsys.runtime import placement
from recsys.runtime.compiled import Compiled
from recsys.runtime.copying import flatten, unflatten

# Lifts small gradients out of float16's subnormal range, and leaves room for values up to 1,023.
_COMPRESSION_SCALE = 64.0
# What every engine takes on a GPU. NCCL also has int32, but TensorFlow keeps that in the host's memory.
GPU_TYPES = (tf.float16, tf.float32, tf.float64, tf.int64)
# What stands in for these types where values are only moved.
_SAME_SIZE = {tf.bfloat16: tf.float16, tf.uint32: tf.float32}


def _words(size: int) -> int:
    return size // 8 + 1  # an empty tensor would crash TensorFlow's collectives


class Communicator(abc.ABC):
    """Every rank must make the same calls, in the same order and with the same static shapes.

    Collectives run on the GPU where the current placement has one, through `nccl` once that is set. `share` always
    runs on the host.
    """

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        # Entered around whatever blocks on a peer, so that the launcher can time the wait.
        self.waiting: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
        self.signalled: Callable[[], bool] = lambda: False  # whether this rank was asked to save and stop
        self.nccl: Nccl | None = None
        self.use_engines_nccl = True  # false where the engine would fail for lack of the library
        self.gpu_transport = ""  # for the start-up lines
        self._compiled_gather = Compiled(self.all_gather)
        self._transfers: dict[tuple[int, int], Compiled] = {}  # by size, and by the peer or for a source its complement
        self._sinks: dict[str | None, tf.Variable] = {}  # by GPU, and None for the host
        with placement.current().on_host():
            self.join()

    def join(self) -> None:
        """Prepares for collectives in the current placement."""
        self._sinks[placement.current().device] = tf.Variable(0.0, trainable=False)

    @abc.abstractmethod
    def _all_reduce(self, tensor: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def _all_gather(self, tensor: tf.Tensor) -> tf.Tensor: ...

    @abc.abstractmethod
    def _all_to_all(self, tensor: tf.Tensor) -> tf.Tensor: ...

    def _send(self, tensor: tf.Tensor, to: int) -> tf.Tensor:
        raise NotImplementedError("this engine has no point-to-point transfers")

    def _receive(self, shape: Sequence[int], source: int, dtype: tf.DType) -> tf.Tensor:
        raise NotImplementedError("this engine has no point-to-point transfers")

    def all_reduce(self, tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Returns each tensor summed over the ranks, in one collective. Gradients flow through it."""
        if self.size == 1 or not tensors:
            return list(tensors)
        dtype = tf.float32 if all(tensor.dtype == tf.float32 for tensor in tensors) else tf.float64
        flat = flatten([tf.cast(tensor, dtype) for tensor in tensors], fused=False)
        sums = tf.custom_gradient(lambda x: (self._sum(x), lambda of_sum: self._sum(tf.convert_to_tensor(of_sum))))(
            flat
        )
        parts = unflatten(sums, [tensor.shape for tensor in tensors], fused=False)
        return [tf.cast(part, like.dtype) for part, like in zip(parts, tensors, strict=True)]

    def all_reduce_during(
        self, work: Callable[[], None], tensors: Sequence[tf.Tensor], compressed: bool, fused: bool
    ) -> list[tf.Tensor]:
        """Sums float32 tensors in a graph while `work` goes on, which makes updates and calls no collective."""
        if self.size == 1 or not tensors:
            work()
            return list(tensors)
        flat = flatten(tensors, fused)
        sent = tf.cast(flat * _COMPRESSION_SCALE, tf.float16) if compressed else flat
        if nccl := self._direct():
            sums = nccl.all_reduce_during(work, sent)
        else:
            sums = self._sum(sent)
            work()
        sums = tf.cast(sums, tf.float32) / _COMPRESSION_SCALE if compressed else sums
        return unflatten(sums, [tensor.shape for tensor in tensors], fused)

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Returns the ranks' tensors joined along the first axis, in the order of the ranks."""
        if nccl := self._direct():
            return nccl.all_gather(tensor)
        return tensor if self.size == 1 else self._move(self._all_gather, tensor, self.size * tensor.shape[0])

    def all_to_all(self, tensor: tf.Tensor) -> tf.Tensor:
        """Cuts the first axis into one equal piece for each rank, and joins the pieces that come back."""
        if nccl := self._direct():
            return nccl.all_to_all(tensor)
        return tensor if self.size == 1 else self._move(self._all_to_all, tensor, tensor.shape[0])

    def send(self, tensor: tf.Tensor, to: int) -> tf.Tensor:
        """Only the two ranks take part, each in the same order. The result is ready once the tensor has gone."""
        return self._run(lambda sent: self._send(sent, to), tensor, tensor.shape[0])

    def receive(self, shape: Sequence[int], source: int, dtype: tf.DType = tf.float32) -> tf.Tensor:
        return tf.ensure_shape(self._receive(shape, source, dtype), shape)

    def deliver(self, values: NDArray[Any], to: int) -> None:
        """Sends an array to the other rank's `fetch`, outside graphs and between the hosts."""
        words = np.frombuffer(values.tobytes().ljust(8 * _words(values.nbytes)), np.int64)
        send = self._transfers.setdefault((to, len(words)), Compiled(lambda sent: self.send(sent, to)[:1]))
        with self.waiting(), placement.current().on_host():
            send(words)

    def fetch(self, shape: Sequence[int], dtype: str, source: int) -> NDArray[Any]:
        count = math.prod(shape)
        words = _words(count * np.dtype(dtype).itemsize)
        get = self._transfers.setdefault((~source, words), Compiled(lambda: self.receive([words], source, tf.int64)))
        with self.waiting(), placement.current().on_host():
            return np.frombuffer(get().numpy(), dtype, count).reshape(shape)

    def share(self, value: Any = None) -> list[Any]:
        """Returns every rank's value, which must fit JSON. It runs outside graphs, and is also the barrier."""
        if self.size == 1:
            return [value]
        text, room = json.dumps(value).encode(), 1024
        while True:  # few sizes, because each one is a graph
            message = np.append(len(text), np.frombuffer(text.ljust(room)[:room], np.int64))
            with self.waiting(), placement.current().on_host():
                messages = self._compiled_gather(message[None]).numpy()
            if (longest := int(messages[:, 0].max())) <= room:
                return [json.loads(one[1:].tobytes()) for one in messages]
            room = 1 << longest.bit_length()

    def check_order(self, rank: int, size: int) -> None:
        """An engine that numbers the ranks otherwise than the launcher would give wrong values and no error."""
        if (gathered := self.share(rank)) != list(range(size)):
            raise RecsysError(f"{size} ranks were started, but the engine connected {gathered}")
        with self.waiting():
            received = Compiled(self.all_to_all)(np.arange(size) + size * rank).numpy()
        if not all(self.share(received.tolist() == [size * sender + rank for sender in range(size)])):
            raise RecsysError(f"all-to-all mixes up {size} ranks under this strategy; use fewer, or another strategy")

    def _direct(self) -> Nccl | None:
        return self.nccl if placement.current().gpu else None

    def _sum(self, flat: tf.Tensor) -> tf.Tensor:
        return nccl.all_reduce(flat) if (nccl := self._direct()) else self._run(self._all_reduce, flat, flat.shape[0])

    def _move(self, collective: Callable[[tf.Tensor], tf.Tensor], tensor: tf.Tensor, rows: int) -> tf.Tensor:
        if tensor.dtype not in _SAME_SIZE:
            return self._run(collective, tensor, rows)
        return tf.bitcast(self._run(collective, tf.bitcast(tensor, _SAME_SIZE[tensor.dtype]), rows), tensor.dtype)

    def _run(self, collective: Callable[[tf.Tensor], tf.Tensor], tensor: tf.Tensor, rows: int) -> tf.Tensor:
        device, sent = placement.current().device, tensor
        if device and tensor.dtype not in GPU_TYPES:
            sent = tf.cast(tensor, tf.int64 if tensor.dtype.is_integer else tf.float32)
        result = tf.ensure_shape(collective(sent), [rows, *tensor.shape[1:]])
        # A rank with no use for the result must still take part. Without this its graph would prune the collective.
        self._sinks[device].assign(tf.cast(tf.reshape(result, [-1])[0], tf.float32), read_value=False)
        return tf.cast(result, tensor.dtype)
