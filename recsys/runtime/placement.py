"""Where the calling thread's rank computes. Like `tf.device`, it is a scope: outside any, all is on the CPU."""

import contextlib
import contextvars
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from recsys.errors import RecsysError
from recsys.runtime.gpus import Gpu, GpuChoice, choose_gpus
from recsys.runtime.machine import start_tensorflow


@dataclass(frozen=True)
class Placement:
    """The devices are TensorFlow's names. With neither, TensorFlow has only one."""

    host: str | None = None
    device: str | None = None  # the GPU's
    gpu: Gpu | None = None
    why_no_gpu: str = ""

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        import tensorflow as tf

        token, name = _CURRENT.set(self), self.device or self.host
        try:
            with tf.device(name) if name else contextlib.nullcontext():
                yield
        finally:
            _CURRENT.reset(token)

    def on_host(self) -> contextlib.AbstractContextManager[None]:
        """Returns a scope in which this rank has no GPU."""
        return Placement(self.host).entered() if self.gpu else contextlib.nullcontext()


ON_HOST = Placement("/device:CPU:0")  # whatever other devices TensorFlow has
_CURRENT = contextvars.ContextVar("placement", default=Placement())  # noqa: B039 (it is frozen)


def current() -> Placement:
    return _CURRENT.get()


def start_as_a_run_would() -> None:
    """Starts TensorFlow with the GPU that a run would take, which a later one in this process could not add."""
    if "tensorflow" not in sys.modules:
        start_tensorflow(gpus=[gpu.number for gpu in choose_gpus("auto", 1).gpus if not gpu.emulated])


def start(
    device: str, choice: GpuChoice, ranks: Sequence[int], pin: Callable[[list[Gpu]], int | None] = lambda _: None
) -> list[Placement]:
    """Starts TensorFlow for these local ranks, which are this process's, with their GPUs alone.

    `pin` takes cores to suit the host's GPUs, and returns the number of threads.
    """
    cores = os.sched_getaffinity(0)
    gpus, why_none = [choice.gpus[rank] for rank in ranks if choice.gpus], choice.why_none
    emulated = any(gpu.emulated for gpu in gpus)
    if not start_tensorflow(pin(choice.gpus), [gpu.number for gpu in gpus if not emulated]):
        gpus, why_none = [], 'TensorFlow cannot use the GPUs; `pip install ".[cuda]"` brings its CUDA libraries'
        if device == "gpu":
            raise RecsysError(f"strategy.device=gpu, but {why_none}")
        os.sched_setaffinity(0, cores)
        start_tensorflow(pin([]))
    import tensorflow as tf

    if (count := len(ranks) * (1 + emulated)) > 1:
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    hosts = [f"/device:CPU:{i}" for i in range(len(ranks))]
    if not gpus:
        return [Placement(host if count > 1 else None, why_no_gpu=why_none) for host in hosts]
    names = [f"/device:CPU:{len(ranks) + i}" if emulated else f"/device:GPU:{i}" for i in range(len(ranks))]
    return [Placement(*own) for own in zip(hosts, names, gpus, strict=True)]
