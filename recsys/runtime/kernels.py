"""Loads the compiled ops of kernels/ and registers their gradients."""

import functools
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels as registry

from recsys.errors import RecsysError
from recsys.runtime import placement
from recsys.runtime.machine import library_folder


@functools.cache
def ops() -> Any:
    """The module of our ops."""
    try:
        return tf.load_op_library(str(library_folder() / "librecsys_ops.so"))
    except tf.errors.NotFoundError as error:
        raise RecsysError(
            f"the kernels do not load with TensorFlow {tf.__version__}; install recsys again ({error.message})"
        ) from error


def instruction_set() -> str:
    """The build of the inner loops that runs on this processor."""
    return str(ops().recsys_instruction_set().numpy().decode())


def has_cuda() -> bool:
    """Whether nvcc was found when the kernels were built."""
    ops()
    return any(one.device_type == "GPU" for one in registry.get_registered_kernels_for_op("RecsysDeviceDot").kernel)


def why_not_on_gpu() -> str | None:
    """None if our kernels run on the current rank's GPU."""
    gpu = placement.current().gpu
    if gpu is None:
        return "there is no GPU"
    if not (gpu.emulated or has_cuda()):
        return "recsys was built without CUDA"
    return "our CUDA kernels need compute capability 8.0" if gpu.generation < 8 else None


def _dot_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    return list(ops().recsys_dot_gradient(*op.inputs, upstream))


def _device_dot_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    return list(ops().recsys_device_dot_gradient(*op.inputs, upstream))


tf.RegisterGradient("RecsysDot")(_dot_gradient)
tf.RegisterGradient("RecsysDeviceDot")(_device_dot_gradient)
