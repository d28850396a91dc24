"""The only use of TensorFlow's private API. tests/runtime/test_tf_internals.py has a canary for each function."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from recsys.runtime.memory import import_for_good


def import_without_keras() -> None:
    """Imports TensorFlow in half the time, which every worker and trial spends. Keras still loads where it is used."""
    if sys.modules.keys() & {"tensorflow", "keras"}:
        return
    # TensorFlow loads this if it can, and with it Keras, Matplotlib, pandas and much of SciPy.
    eager = "keras.src.optimizers"
    sys.modules[eager] = None  # type: ignore[assignment]
    try:
        import_for_good("tensorflow")
    finally:
        del sys.modules[eager]


def registered_kernels(op: str) -> Sequence[Any]:
    from tensorflow.python.framework import kernels

    return list(kernels.get_registered_kernels_for_op(op).kernel)


def is_compiled_by_xla(function: Any) -> bool:
    """Takes a function of a graph's library."""
    return bool(function.attr["_XlaMustCompile"].b)


def may_be_differentiated_twice(tensors: Sequence[Any]) -> bool:
    """Returns whether several gradient tapes watch these tensors, or a persistent one."""
    from tensorflow.python.ops import gradients_util

    kinds = gradients_util.PossibleTapeGradientTypes(tensors)
    return bool(kinds == gradients_util.POSSIBLE_GRADIENT_TYPES_HIGHER_ORDER)


def forget_custom_gradients(graph: Any) -> None:
    """TensorFlow keeps each traced `tf.custom_gradient` for good, and with it the graph and all tables that it reads.

    Afterwards the graph can be run, but not differentiated.
    """
    from tensorflow.python.framework import ops

    for op in graph.get_operations():
        if op.type == "IdentityN" and (name := op.node_def.attr["_gradient_op_type"].s.decode()):
            ops.gradient_registry._registry.pop(name, None)


def task_device(number: int) -> str:
    return f"/job:worker/replica:0/task:{number}"


def start_collective_server(addresses: Mapping[int, str], own: int) -> None:
    """Starts the gRPC server of task `own`, without waiting for the others. Task 0 leads."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    runtime, tasks = context.context(), tf.train.ClusterSpec({"worker": dict(addresses)}).as_cluster_def()
    runtime.configure_collective_ops(task_device(0), (), device_filters=(task_device(own),))
    fields = {"job_name": "worker", "task_index": own, "protocol": "grpc"}
    runtime.enable_collective_ops(tf.train.ServerDef(cluster=tasks, default_session_config=runtime.config, **fields))
    runtime.ensure_initialized()


def check_task_health(number: int, seconds: float) -> None:
    """Raises an OpError unless the task answers in time."""
    from tensorflow.python.eager import context

    context.context().check_collective_ops_peer_health(task_device(number), int(1000 * seconds) + 1)


def slurm_hosts(node_list: str, tasks_per_node: str) -> list[tuple[str, int]]:
    """Expands Slurm's short forms into each host's name and number of tasks."""
    from tensorflow.python.distribute.cluster_resolver import slurm_cluster_resolver as slurm

    return list(zip(slurm.expand_hostlist(node_list), slurm.expand_tasks_per_node(tasks_per_node), strict=True))
