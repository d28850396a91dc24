"""Which ops of a graph TensorFlow would quietly run on the host, read from its registry of kernels. It needs no GPU."""

import functools
from typing import Any

import tensorflow as tf

from recsys.runtime.tf_internals import is_compiled_by_xla, registered_kernels


def ops_without_gpu_kernel(graph: tf.Graph, host: str) -> list[str]:
    """Lists ops with their types, also in branches, except Python and what is meant for `host` or for XLA."""
    definition, meant = graph.as_graph_def(), tf.DeviceSpec.from_string(host)
    uncompiled = (function for function in definition.library.function if not is_compiled_by_xla(function))
    nodes = [*definition.node, *(node for function in uncompiled for node in function.node_def)]
    missing = set()
    for node in nodes:
        device = tf.DeviceSpec.from_string(node.device)
        if node.op == "PyFunc" or (device.device_type, device.device_index) == (meant.device_type, meant.device_index):
            continue
        if not any(_fits(kernel, node) for kernel in _gpu_kernels(node.op)):
            types = (tf.as_dtype(value.type).name for _, value in sorted(node.attr.items()) if value.type)
            missing.add(f"{node.op}({', '.join(types)})")
    return sorted(missing)


@functools.cache
def _gpu_kernels(op: str) -> list[Any]:
    return [one for one in registered_kernels(op) if one.device_type in ("GPU", "DEFAULT") and not one.label]


def _fits(kernel: Any, node: Any) -> bool:
    def types(name: str) -> set[int]:
        value = node.attr[name]
        return {value.type} if value.type else set(value.list.type)

    return all(types(limit.name) <= set(limit.allowed_values.list.type) for limit in kernel.constraint)
