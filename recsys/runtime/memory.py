"""How much memory there is, how much this process uses, and how it allocates."""

import contextlib
import ctypes
import gc
import importlib
import os
import platform
import re
from pathlib import Path
from types import ModuleType

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """By default glibc returns large buffers to the system, and the next step or chunk faults every page in again."""
    # Polars has an allocator of its own, and reads these when it is imported.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000")
    os.environ.setdefault("POLARS_THP", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_TOP_PAD, 64 << 20)


def import_for_good(name: str) -> ModuleType:
    """A large package's objects last as long as the process, so the garbage collector need never visit them."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _kernel_figure(path: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s+(\d+) kB", Path(path).read_text())[0]) * 1024


def format_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 10) // 10, 3)
    return f"{size / 1024**power:,.1f} {' KMG'[power]}iB"


def available_memory_bytes() -> int:
    """Returns what the system can still give, or the container's limit if that is less."""
    available = _kernel_figure("/proc/meminfo", "MemAvailable")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()) != "max":
        return min(available, int(text))
    return available


def reset_peak_memory() -> None:
    """Keeps a run from reporting the peak of an earlier one in the same process."""
    with contextlib.suppress(OSError):  # some sandboxes forbid it
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory_bytes() -> int:
    """Returns this process's peak resident memory. `getrusage` would include what its parent had at the fork."""
    return _kernel_figure("/proc/self/status", "VmHWM")
