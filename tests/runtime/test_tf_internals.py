"""A canary for each use of TensorFlow's private API: after an upgrade, these say which one has moved."""

import gc
import subprocess
import sys
import weakref
from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from recsys.runtime import tf_internals


def test_tensorflow_imports_without_keras_which_still_loads_afterwards():
    program = (
        "import sys; from recsys.runtime.tf_internals import import_without_keras; import_without_keras();"
        "print('tensorflow' in sys.modules, 'keras' in sys.modules); import keras; print(keras.optimizers.SGD.__name__)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["True", "False", "SGD"]


def test_nested_tapes_are_told_from_one():
    x = tf.ones([1])
    with tf.GradientTape() as outer:
        outer.watch(x)
        assert not tf_internals.may_be_differentiated_twice([x])
        with tf.GradientTape() as inner:
            inner.watch(x)
            assert tf_internals.may_be_differentiated_twice([x])


def test_the_registry_tells_devices_and_types():
    kernels = tf_internals.registered_kernels("AddV2")
    assert {"CPU", "GPU"} <= {kernel.device_type for kernel in kernels}
    assert any(tf.float32.as_datatype_enum in one.allowed_values.list.type for k in kernels for one in k.constraint)


@pytest.mark.parametrize("xla", [False, True])
def test_a_function_tells_whether_xla_compiles_it(xla):
    inner = tf.function(tf.negative, jit_compile=xla, autograph=False)
    graph = tf.function(lambda: inner(1.0), autograph=False).get_concrete_function().graph
    assert [tf_internals.is_compiled_by_xla(one) for one in graph.as_graph_def().library.function] == [xla]


def test_the_context_takes_the_calls_that_start_a_server_and_probe_a_task(monkeypatch):
    """This process's runtime has begun, so a copy of the signatures stands in. tests/distribute starts real servers."""
    runtime = mock.create_autospec(context.Context, instance=True, config=context.context().config)
    with monkeypatch.context() as patch:
        patch.setattr(context, "context", lambda: runtime)
        tf_internals.start_collective_server({0: "localhost:1", 1: "localhost:2"}, 1)
        tf_internals.check_task_health(0, 1.0)
    (server,) = runtime.enable_collective_ops.call_args.args
    assert (server.task_index, dict(server.cluster.job[0].tasks)) == (1, {0: "localhost:1", 1: "localhost:2"})
    runtime.check_collective_ops_peer_health.assert_called_once_with("/job:worker/replica:0/task:0", 1001)


def test_slurms_short_forms_expand():
    assert tf_internals.slurm_hosts("n[08-09],m", "2(x2),1") == [("n08", 2), ("n09", 2), ("m", 1)]


def test_a_graph_with_a_custom_gradient_is_freed_once_that_is_forgotten():
    def traced(forgets):
        twice = tf.custom_gradient(lambda x: (2 * x, lambda upstream: upstream + 0 * x))
        graph = tf.function(twice, autograph=False).get_concrete_function(tf.TensorSpec([])).graph
        if forgets:
            tf_internals.forget_custom_gradients(graph)
        return weakref.ref(graph)

    kept, forgotten = traced(False), traced(True)
    gc.collect()
    assert (kept() is None, forgotten() is None) == (False, True)
