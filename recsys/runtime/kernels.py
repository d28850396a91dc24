"""Loads the compiled ops of kernels/, registers their gradients, and picks the one for a device."""

import functools
import itertools
from typing import Any

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.runtime import placement
from recsys.runtime.machine import library_folder
from recsys.runtime.tf_internals import registered_kernels


@functools.cache
def ops() -> Any:
    try:
        return tf.load_op_library(str(library_folder() / "librecsys_ops.so"))
    except tf.errors.NotFoundError as error:
        raise RecsysError(
            f"the kernels do not load with TensorFlow {tf.__version__}; install recsys again ({error.message})"
        ) from error


def instruction_set() -> str:
    """Returns the build of the inner loops that runs on this processor."""
    return str(ops().recsys_instruction_set().numpy().decode())


def parallel_seconds() -> float:
    """Returns for how long our kernels have had work for several threads, in this process."""
    return float(ops().recsys_parallel_seconds())


def has_cuda() -> bool:
    """Returns whether nvcc was found when the kernels were built."""
    ops()
    return any(one.device_type == "GPU" for one in registered_kernels("RecsysDeviceDot"))


def why_not_on_gpu() -> str | None:
    """Returns None if our kernels run on the current rank's GPU."""
    gpu = placement.current().gpu
    if gpu is None:
        return "there is no GPU"
    if not (gpu.emulated or has_cuda()):
        return "recsys was built without CUDA"
    return "our CUDA kernels need compute capability 8.0" if gpu.generation < 8 else None


def fused_op(name: str) -> Any:
    """Returns our op of this name for the current device, or None where stock ops must do its work."""
    if placement.current().gpu is None:
        return getattr(ops(), f"recsys_{name}")
    return None if why_not_on_gpu() else getattr(ops(), f"recsys_device_{name}", None)


def split_columns(matrix: tf.Tensor, widths: list[int]) -> list[tf.Tensor]:
    """Does `tf.split` for int64 too, which a GPU cannot split."""
    if placement.current().gpu is None:
        return list(tf.split(matrix, widths, axis=1))
    return [matrix[:, start:stop] for start, stop in itertools.pairwise(itertools.accumulate(widths, initial=0))]


tf.RegisterGradient("RecsysDot")(lambda op, upstream: [*ops().recsys_dot_gradient(*op.inputs, upstream)])
tf.RegisterGradient("RecsysDeviceDot")(lambda op, upstream: [*ops().recsys_device_dot_gradient(*op.inputs, upstream)])


def _project_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    *parts, kernel, _ = op.inputs
    of_parts, of_kernel, of_bias = ops().recsys_project_gradient(parts, kernel, upstream)
    return [*of_parts, of_kernel, of_bias]


def _no_second_gradient(*_: object) -> None:
    raise RecsysError("our kernels have no gradient of a gradient; set trainer.fused_ops=false")


tf.RegisterGradient("RecsysProject")(_project_gradient)
for _name in ("Dot", "DeviceDot", "Layers", "Norm", "Project"):
    tf.RegisterGradient(f"Recsys{_name}Gradient")(_no_second_gradient)
