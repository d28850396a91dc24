"""What TensorFlow would do with a step on a GPU, read from the traced graph and the registry of kernels."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from recsys.composition import compose
from recsys.data.batches import Batches
from recsys.distribute.collectives import CollectiveCommunicator
from recsys.distribute.communicator import GPU_TYPES
from recsys.runtime import kernels
from recsys.runtime.compiled import Compiled
from recsys.runtime.gpu_coverage import ops_without_gpu_kernel
from recsys.runtime.tf_internals import registered_kernels
from recsys.tasks import task_of
from recsys.training.minibatch import MinibatchStepper
from recsys.training.stepper import StepInputs
from tests.toys import TOY, TOY_DATA, load

SHARDED = (
    "strategy=multiworker strategy.workers=3 data.table_sizes=[5,9,30,70000] data.ids_per_row=[2,3,1,8] "
    "+strategy.table_sharding={C1:replicated,C2:table_wise,C3:row_wise,C4:replicated} trainer.clip_norm=1"
)
STEPS = [
    f"{SHARDED} model.batch_norm=true model.dropout=0.1 model.pooling=mean strategy.compress_gradients=true",
    f"{SHARDED} strategy.compress_vectors=true embedding.hash_tables=true",
    "model=dlrm_dcnv2 optimizer=adagrad embedding_optimizer=rowwise_adagrad",
    "model=dcn optimizer=sgd optimizer.momentum=0.9",
    "model=dcnv2 optimizer=ftrl embedding_optimizer=adam",
    "model=deepfm optimizer=adamax",
    "model=fm optimizer=adadelta",
    "model=dense_demo optimizer=sgd",
    "trainer.precision=mixed_bfloat16 model.batch_norm=true model.dropout=0.1",
    "model=din data.history_length=5 strategy=multiworker strategy.workers=2",
    "model=bst data.history_length=5 model.dropout=0.1",
    "model=ple +tasks.a.label=label0 +tasks.b.label=label1",
]


class Traced(CollectiveCommunicator):
    """Rank 0 of ranks that agree on everything, and whose graphs are never run."""

    def __init__(self, size):
        super().__init__(0, size, "/device:CPU:0")
        self.join()

    def share(self, value=None):
        return [value] * self.size


class Recorded(Exception):
    pass


def graphs(overrides, monkeypatch):
    """Returns the graphs of training and of scoring, with the arguments that the stepper itself passes."""
    base = [*TOY_DATA, "model.embedding_dim=4"] if overrides.startswith("model=") else TOY
    settings, data = compose([*base, *overrides.split()]), load(*base, *overrides.split())[0]
    peers = Traced(settings.strategy.workers)
    step, found = MinibatchStepper(settings, data.schema, task_of(settings.tasks), peers), []
    batch = Batches(data.datasets["train"], 16, seed=0)[0]

    def record(self, *arrays, **named):
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in (*arrays, *named.values())]
        found.append(self._trace(specs, len(arrays), list(named)).graph)
        raise Recorded

    monkeypatch.setattr(Compiled, "__call__", record)
    for call in (lambda: step.step(batch, StepInputs(1, 0.1, 0.1)), lambda: step.score(batch)):
        with pytest.raises(Recorded):
            call()
    return found


def gaps(graph, gpu):
    found = ops_without_gpu_kernel(graph, gpu.host)
    return [op for op in found if kernels.has_cuda() or not op.startswith("RecsysDevice")]


def ancestors(op):
    found, waiting = set(), [op]
    while waiting:
        child = waiting.pop()
        parents = {*child.control_inputs, *(tensor.op for tensor in child.inputs)} - found
        found |= parents
        waiting += parents
    return found


def waits(graph):
    """Inputs that an op needs in the host's memory, although they lie on the GPU.

    They do if the GPU computes them from the batch or the weights, and if they are not int32, even as constants.
    """
    computed, found = set(), []

    def is_on_gpu(tensor):
        given = "CPU" in tensor.op.device or tensor.op.type == "Placeholder"
        return tensor.op in computed or not (given or tensor.dtype in (tf.int32, tf.resource))

    for op in graph.get_operations():
        registered = registered_kernels(op.type)
        fitting = [
            kernel
            for kernel in registered
            if kernel.device_type in ("GPU", "DEFAULT")
            and all(op.node_def.attr[one.name].type in one.allowed_values.list.type for one in kernel.constraint)
        ]
        on_host = fitting[0].host_memory_arg if fitting else ()
        inputs = iter(op.inputs)
        for argument in op.op_def.input_arg:
            count = op.get_attr(argument.number_attr) if argument.number_attr else 1
            count = len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else count
            tensors = [next(inputs) for _ in range(count)]
            if "CPU" not in op.device and argument.name in on_host and any(map(is_on_gpu, tensors)):
                found.append(f"{op.name}.{argument.name}")
        if op.type in ("Unique", "UniqueV2", "Where", "DynamicPartition", "SegmentSum", "If", "StatelessIf"):
            found.append(op.name)  # these read a size or a predicate back by themselves
        from_data = any(tensor.op in computed or tensor.op.type == "Placeholder" for tensor in op.inputs)
        if from_data and "CPU" not in op.device and op.type not in ("Shape", "ShapeN", "Size", "Rank"):
            computed.add(op)
    return found


@pytest.mark.parametrize("overrides", STEPS, ids=lambda text: text.split()[0])
def test_every_op_of_a_step_has_a_gpu_kernel_and_none_waits_for_the_host(gpu, monkeypatch, overrides):
    for graph in graphs(overrides, monkeypatch):
        assert "RecsysDeviceLookup" in {op.type for op in graph.get_operations()}
        assert gaps(graph, gpu) == []
        assert waits(graph) == []


@pytest.mark.parametrize(
    "overrides",
    [
        f"{SHARDED} embedding=tf model.pooling=mean",
        "embedding=tf optimizer=adagrad",
        "embedding=tf optimizer=sgd optimizer.momentum=0.9 embedding_optimizer=adam",
        f"{SHARDED} embedding.host_memory=true",
        f"{SHARDED} trainer.precision=mixed_float16 model.batch_norm=true model.dropout=0.1",
        "trainer.xla=true",
    ],
    ids=["stock, sharded", "stock", "stock, true adam", "host memory", "float16", "xla"],
)
def test_steps_that_may_wait_also_leave_no_op_to_chance(gpu, monkeypatch, overrides):
    for graph in graphs(overrides, monkeypatch):
        assert gaps(graph, gpu) == []
        lookups = [op.device for op in graph.get_operations() if op.type == "RecsysLookup"]
        assert set(lookups) == ({gpu.host} if "host_memory" in overrides else set())


def test_collectives_ask_for_nccl_in_its_types_and_in_one_order(gpu, monkeypatch):
    train, _ = graphs(STEPS[0], monkeypatch)
    collectives = [op for op in train.get_operations() if op.type.startswith("Collective")]
    assert {op.get_attr("T") for op in collectives} == set(GPU_TYPES)
    assert {op.device for op in collectives} == {gpu.device}
    hints = {(op.type, op.get_attr("communication_hint")) for op in collectives}
    assert hints == {
        ("CollectiveReduceV2", b"nccl"),
        ("CollectiveGatherV2", b"nccl"),
        ("CollectiveAllToAllV2", b"auto"),
    }
    # NCCL deadlocks if two ranks start two collectives in different orders.
    assert all(first in ancestors(second) for first, second in itertools.pairwise(collectives))


def test_types_that_an_engine_lacks_travel_as_others(gpu):
    peers = Traced(2)
    for dtype, sent in ((tf.int32, tf.int64), (tf.uint32, tf.float32), (tf.bfloat16, tf.float16)):
        function = tf.function(peers.all_to_all, autograph=False).get_concrete_function(tf.TensorSpec([4], dtype))
        (collective,) = (op for op in function.graph.get_operations() if op.type.startswith("Collective"))
        assert (collective.get_attr("T"), function.outputs[0].dtype) == (sent, dtype)


def test_an_op_without_a_gpu_kernel_is_named_also_inside_a_branch(gpu, capsys):
    def branch(x):
        return tf.cond(x[0] > 0, lambda: tf.raw_ops.UniqueV2(x=x, axis=[0]).y, lambda: x)

    Compiled(branch)(np.float32([1, 1]))
    assert capsys.readouterr().err == (
        "warning: these ops have no GPU kernel and run on the host: UniqueV2(float32, int32, int32)\n"
    )


def test_the_search_for_waits_finds_one():
    function = tf.function(lambda x: tf.zeros([tf.cast(x, tf.int32) + 1]), autograph=False)
    assert waits(function.get_concrete_function(tf.TensorSpec([])).graph)
    function = tf.function(lambda x: tf.pad(x, [[1, 0]], constant_values=1), autograph=False)
    assert waits(function.get_concrete_function(tf.TensorSpec([2])).graph)
