"""The process and the machine under it: how TensorFlow starts, and how much memory there is."""

import contextlib
import ctypes
import gc
import importlib.util
import os
import platform
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from recsys.errors import RecsysError

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_PR_SET_PDEATHSIG = 1
THREADS_VARIABLE, OPS_AT_ONCE_VARIABLE = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"


def start_tensorflow(threads: int | None = None, gpus: Sequence[int] = ()) -> bool:
    """Imports TensorFlow without its start-up messages. The user's own environment variables win.

    It sees only these GPUs, and takes their memory as it needs it. Returns whether it can use them.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    keep_freed_memory()
    _import_tensorflow()
    import tensorflow as tf

    present = tf.config.list_physical_devices("GPU")
    visible = [present[number] for number in gpus] if max(gpus, default=0) < len(present) else []
    try:
        tf.config.set_visible_devices(visible, "GPU")
        for gpu in visible:
            tf.config.experimental.set_memory_growth(gpu, True)
    except RuntimeError:
        raise RecsysError("TensorFlow already runs on other devices in this process; start a new one") from None
    if visible:  # float32 products would otherwise keep 10 bits of each factor
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if threads:
        tf.config.threading.set_intra_op_parallelism_threads(int(os.environ.get(THREADS_VARIABLE) or threads))
        tf.config.threading.set_inter_op_parallelism_threads(int(os.environ.get(OPS_AT_ONCE_VARIABLE) or threads))
    return len(visible) == len(gpus)


def _import_tensorflow() -> None:
    """In half the time, which every worker and trial spends. Keras still loads for a model that uses it."""
    if sys.modules.keys() & {"tensorflow", "keras"}:
        return
    # TensorFlow loads this if it can, and with it Keras, Matplotlib, pandas and much of SciPy.
    eager = "keras.src.optimizers"
    sys.modules[eager] = None  # type: ignore[assignment]
    try:
        with lasting_imports():
            importlib.import_module("tensorflow")
    finally:
        del sys.modules[eager]


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """Keeps the garbage collector off a large package's objects, while they are made and ever after."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def thread_count() -> int:
    """Of TensorFlow's ops. The last bits of its matrix products depend on it."""
    import tensorflow as tf

    chosen = tf.config.threading.get_intra_op_parallelism_threads() or os.environ.get(THREADS_VARIABLE)
    return int(chosen or 0) or len(os.sched_getaffinity(0))


def cores_in_order() -> list[int]:
    """That this process may use, with the threads of a core, and the cores of a socket, next to each other."""

    def place(core: int) -> list[int]:
        paths = [Path(f"/sys/devices/system/cpu/cpu{core}/topology", n) for n in ("physical_package_id", "core_id")]
        return [*(int(path.read_text()) for path in paths if path.exists()), core]

    return sorted(os.sched_getaffinity(0), key=place)


def library_folder() -> Path:
    """Where the compiled parts of kernels/ are installed."""
    package = importlib.util.find_spec("recsys_kernels")
    if package is None or not package.submodule_search_locations:
        raise RecsysError("the kernels are not built: run scripts/setup or `pip install .`")
    return Path(next(iter(package.submodule_search_locations)))


def die_with_parent() -> None:
    """Has the system kill this process when the thread that started it ends, however that happens."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def follow_parent() -> None:
    """For a new child: Ctrl-C is its parent's to answer, and it dies with that parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent()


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


def _kernel_figure(path: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s+(\d+) kB", Path(path).read_text())[0]) * 1024


def format_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 10) // 10, 3)
    return f"{size / 1024**power:,.1f} {' KMG'[power]}iB"


def available_memory_bytes() -> int:
    """What the system can still give, or the container's limit if that is less."""
    available = _kernel_figure("/proc/meminfo", "MemAvailable")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()) != "max":
        return min(available, int(text))
    return available


def reset_peak_memory() -> None:
    """So that a run does not report the peak of an earlier one in the same process."""
    with contextlib.suppress(OSError):  # some sandboxes forbid it
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory_bytes() -> int:
    """The most that this process has had resident. `getrusage` would include what its parent had at the fork."""
    return _kernel_figure("/proc/self/status", "VmHWM")
