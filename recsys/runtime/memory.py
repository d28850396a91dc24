"""How much memory there is, how much this process uses, and how it allocates."""

import contextlib
import ctypes
import gc
import importlib
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
# Of control groups v2 and v1: where they are, the limit, the use, and the part of that which is a cache of files.
_GROUP_FILES = (
    ("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file")),
    (
        "sys/fs/cgroup/memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def keep_freed_memory() -> None:
    """Makes the allocators keep large freed buffers, whose pages the next step or chunk would fault in again."""
    # Polars has an allocator of its own, and reads these when it is imported.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:10000")
    os.environ.setdefault("POLARS_THP", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_TOP_PAD, 64 << 20)


def import_for_good(name: str) -> ModuleType:
    """Imports a large package, and hides its objects from the garbage collector, since they are never freed."""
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


def available_memory_bytes(root: Path = Path("/")) -> int:
    """Returns what the system can still give, or a control group above this process if that is less."""
    return min([_kernel_figure(f"{root}/proc/meminfo", "MemAvailable"), *_room_in_groups(root)])


def _room_in_groups(root: Path) -> Iterator[int]:
    """Yields what each limit leaves. Slurm sets its --mem on the job's group, several levels above the task's own."""
    listed = root / "proc/self/cgroup"
    for line in listed.read_text().splitlines() if listed.exists() else ["0::/"]:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, used, cached = _GROUP_FILES[bool(controllers)]
        own = Path(path.lstrip("/"))
        for group in (root / mount / one for one in (own, *own.parents)):  # a container sees only some of them
            with contextlib.suppress(OSError, ValueError):  # there is no such group, or its limit is `max`
                room = int((group / limit).read_text())
                with contextlib.suppress(OSError):
                    figures = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                    room -= int((group / used).read_text()) - sum(int(figures.get(name, 0)) for name in cached)
                yield max(room, 0)


def out_of_memory(error: MemoryError) -> str:
    """Returns a message for a lack of memory outside a model, where reading data is the likely cause."""
    cause = f" ({error})" if str(error) else ""
    return f"the host has run out of memory{cause}; lower data.threads, data.max_vocabulary_size or the batch size"


def reset_peak_memory() -> None:
    """Keeps a run from reporting the peak of an earlier one in the same process."""
    with contextlib.suppress(OSError):  # some sandboxes forbid it
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory_bytes() -> int:
    """Returns this process's peak resident memory. `getrusage` would include what its parent had at the fork."""
    return _kernel_figure("/proc/self/status", "VmHWM")
