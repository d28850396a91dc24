"""Loads the compiled ops of kernels/ and registers their gradients."""

import functools
from typing import Any

import tensorflow as tf

from recsys.errors import RecsysError
from recsys.machine import library_folder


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


def _dot_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    return list(ops().recsys_dot_gradient(*op.inputs, upstream))


tf.RegisterGradient("RecsysDot")(_dot_gradient)
