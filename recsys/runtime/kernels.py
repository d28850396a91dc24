"""Loads the compiled ops of kernels/, registers their gradients, and picks the one for a device."""

import functools
import itertools
from typing import Any

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.runtime import placement
from recsys.runtime.machine import library_folder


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


@functools.cache
def toolkit_version() -> int:
    """Returns that of the nvcc that built the kernels, as in 12050 for CUDA 12.5, or 0 if there was none."""
    with tf.init_scope(), placement.current().on_host():
        return int(ops().recsys_toolkit_version())


def has_cuda() -> bool:
    return toolkit_version() > 0


def why_not_on_gpu() -> str | None:
    """Returns None if our kernels run on the current rank's GPU."""
    gpu = placement.current().gpu
    if gpu is None:
        return "there is no GPU"
    if gpu.generation < 8:
        return "our CUDA kernels need compute capability 8.0"
    if gpu.emulated:
        return None
    if not has_cuda():
        return "recsys was built without CUDA; install the CUDA toolkit, and then recsys again"
    # Machine code runs on any driver of its major version. GPUs after Hopper have none, and their driver compiles.
    unit = 1000 if gpu.generation <= 9 else 1
    if toolkit_version() // unit > gpu.driver_version // unit:
        built, driver = (
            f"CUDA {number // 1000}.{number % 1000 // 10}" for number in (toolkit_version(), gpu.driver_version)
        )
        return (
            f"recsys was built with {built}, which this driver for {driver} cannot load; update the driver, or install "
            f"a {driver} toolkit, and then recsys again"
        )
    return None


def gpu_op(name: str) -> Any:
    """Returns our op of this name for the current rank's GPU, or None if it cannot run there."""
    return None if why_not_on_gpu() else getattr(ops(), f"recsys_device_{name}", None)


def fused_op(name: str) -> Any:
    """Returns our op of this name for the current device, or None where stock ops must do its work."""
    return getattr(ops(), f"recsys_{name}") if placement.current().gpu is None else gpu_op(name)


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


def _bias_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    return list(ops().recsys_device_bias_gradient(upstream, op.outputs if op.get_attr("relu") else []))


def _self_attention_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    attributes = {name: op.get_attr(name) for name in ("fields", "heads", "key", "first_row", "rate", "gain", "relu")}
    *of_inputs, of_norm = ops().recsys_self_attention_gradient(*op.inputs, upstream, **attributes)
    return [*of_inputs, *tf.unstack(of_norm), None]


def _no_second_gradient(*_: object) -> None:
    raise RecsysError("our kernels have no gradient of a gradient; set trainer.fused_ops=false")


tf.RegisterGradient("RecsysProject")(_project_gradient)
tf.RegisterGradient("RecsysSelfAttention")(_self_attention_gradient)
tf.RegisterGradient("RecsysDeviceBias")(_bias_gradient)
tf.RegisterGradient("RecsysDeviceLogLoss")(lambda op, upstream, _: [upstream * op.outputs[1], None, None, None])
for _name in ("Dot", "DeviceBias", "DeviceDot", "Layers", "Norm", "Project", "SelfAttention"):
    tf.RegisterGradient(f"Recsys{_name}Gradient")(_no_second_gradient)
