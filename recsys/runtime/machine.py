"""How TensorFlow starts, and where our libraries for it are."""

import functools
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from recsys.errors import RecsysError
from recsys.runtime.memory import keep_freed_memory
from recsys.runtime.tf_internals import import_without_keras

THREADS_VARIABLE, OPS_AT_ONCE_VARIABLE = "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"
_ONEDNN_VARIABLE = "TF_ENABLE_ONEDNN_OPTS"


@functools.cache
def has_amx() -> bool:
    """Returns whether the processor has Intel's tiles for bfloat16 products, and RECSYS_ISA does not ask for less."""
    return not os.environ.get("RECSYS_ISA") and "amx_bf16" in Path("/proc/cpuinfo").read_text().split()


def prepare_precision(precision: str) -> None:
    """Our kernels have no path for AMX, and oneDNN has. Call this before TensorFlow starts, here or in a worker."""
    if precision == "mixed_bfloat16" and has_amx():
        os.environ.setdefault(_ONEDNN_VARIABLE, "1")


def bfloat16_by_amx() -> bool:
    """Returns whether TensorFlow's bfloat16 products run on AMX."""
    return has_amx() and os.environ.get(_ONEDNN_VARIABLE) == "1"


def start_tensorflow(threads: int | None = None, gpus: Sequence[int] = ()) -> bool:
    """Imports TensorFlow without its start-up messages. The user's own environment variables win.

    It sees only these GPUs, and takes their memory as it needs it. Returns whether it can use them.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # In float32 our kernels are faster (docs/performance.md), and oneDNN prints a notice that nothing silences.
    os.environ.setdefault(_ONEDNN_VARIABLE, "0")
    if gpus:  # `set_memory_growth` is forgotten once there are several logical CPUs, as under `mirrored`
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    keep_freed_memory()
    import_without_keras()
    import tensorflow as tf

    present = tf.config.list_physical_devices("GPU")
    visible = [present[number] for number in gpus] if max(gpus, default=0) < len(present) else []
    try:
        tf.config.set_visible_devices(visible, "GPU")
    except RuntimeError:
        raise RecsysError("TensorFlow already runs on other devices in this process; start a new one") from None
    if visible:  # until a run asks for it, since float32 products would then keep 10 bits of each factor
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if threads:
        tf.config.threading.set_intra_op_parallelism_threads(int(os.environ.get(THREADS_VARIABLE) or threads))
        tf.config.threading.set_inter_op_parallelism_threads(int(os.environ.get(OPS_AT_ONCE_VARIABLE) or threads))
    return len(visible) == len(gpus)


def start_for_scoring() -> None:
    """Scoring takes no GPU. Where TensorFlow is there already, as after a run in this process, it keeps what it has."""
    if "tensorflow" not in sys.modules:
        start_tensorflow()


def thread_count() -> int:
    """Returns how many threads TensorFlow's ops use. The last bits of its matrix products depend on it."""
    import tensorflow as tf

    chosen = tf.config.threading.get_intra_op_parallelism_threads() or os.environ.get(THREADS_VARIABLE)
    return int(chosen or 0) or len(os.sched_getaffinity(0))


def library_folder() -> Path:
    """Returns where the compiled parts of kernels/ are installed."""
    package = importlib.util.find_spec("recsys_kernels")
    if package is None or not package.submodule_search_locations:
        raise RecsysError("the kernels are not built: run scripts/setup or `pip install .`")
    return Path(next(iter(package.submodule_search_locations)))
