"""The process and the machine under it: how TensorFlow starts, and how much memory there is."""

import ctypes
import os
import platform
import re
from pathlib import Path

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def start_tensorflow() -> None:
    """Imports TensorFlow without its start-up messages, on the CPU. The user's own environment variables win."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    _keep_freed_memory()
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")


def _keep_freed_memory() -> None:
    """By default glibc returns a step's activations to the system, and the next step faults every page in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_TOP_PAD, 64 << 20)


def _kernel_figure(path: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s+(\d+) kB", Path(path).read_text())[0]) * 1024


def available_memory_bytes() -> int:
    """What the system can still give, or the container's limit if that is less."""
    available = _kernel_figure("/proc/meminfo", "MemAvailable")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()) != "max":
        return min(available, int(text))
    return available


def peak_memory_bytes() -> int:
    """The most that this process has had resident. `getrusage` would include what its parent had at the fork."""
    return _kernel_figure("/proc/self/status", "VmHWM")
