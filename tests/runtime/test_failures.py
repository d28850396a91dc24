from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.commands.train import train
from recsys.composition import compose
from recsys.runtime.compiled import Compiled
from recsys.runtime.failures import plain_errors
from recsys.runtime.memory import available_memory_bytes
from tests.toys import TOY_DATA


def test_of_a_fault_that_stops_two_devices_the_cause_is_told():
    cause = "INVALID_ARGUMENT:  id 7 is outside its table\n\t [[{{node RecsysLookup}}]]"
    message = f"2 root error(s) found.\n  (0) {cause}\n  (1) {cause}\n0 derived errors ignored."
    with pytest.raises(RecsysError, match=r"^id 7 is outside its table$"), plain_errors():
        raise tf.errors.InvalidArgumentError(None, None, message)


SIZES = {"trainer.global_batch_size": [4096], "model.embedding_dim": [16], "model.top_hidden": [50_000, 64]}


def test_a_step_that_finds_no_memory_names_the_shape_and_the_keys():
    sizes = {"trainer.global_batch_size": [2**26], "model.embedding_dim": [16], "model.top_hidden": [2**27]}
    step = Compiled(lambda shape: tf.reduce_sum(tf.random.uniform(shape)))
    with pytest.raises(RecsysError) as error, plain_errors(sizes):
        step(np.array([2**26, 2**27]))
    assert str(error.value) == (
        "the host has run out of memory: OOM when allocating tensor with shape[67108864,134217728] and type float; "
        "lower model.top_hidden or trainer.global_batch_size"
    )


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (
            tf.errors.ResourceExhaustedError,
            "Graph execution error:\n\nDetected at node MatMul defined at (most recent call last):\n  File a.py\n\n"
            "OOM when allocating tensor with shape[4096,50000] and type float on /job:localhost/replica:0/task:0/"
            "device:GPU:0 by allocator GPU_0_bfc\n\t [[{{node MatMul}}]]\nHint: If you want to see a list of tensors",
        ),
        (
            tf.errors.InternalError,
            "Failed copying input tensor from /job:a/device:CPU:0: Dst tensor is not initialized.",
        ),
        (tf.errors.ResourceExhaustedError, "Out of memory while trying to allocate 819200000 bytes on GPU 0."),
    ],
)
def test_each_way_in_which_a_gpu_says_that_it_is_full(kind, message):
    with pytest.raises(RecsysError) as error, plain_errors(SIZES):
        raise kind(None, None, message)
    assert str(error.value).startswith("the GPU has run out of memory: ")
    assert all(key in str(error.value) for key in ("global_batch_size", "top_hidden", "embedding.host_memory"))
    assert "Hint" not in str(error.value)


@pytest.mark.parametrize(
    "keys", ["model.top_hidden=[1000000,1000000]", "model=mmoe +tasks.a.label=a model.expert_hidden=[1000000,1000000]"]
)
def test_layers_that_cannot_fit_are_refused_by_their_key(keys):
    key = keys.split()[-1].partition("=")[0]
    with pytest.raises(RecsysError, match=rf"^the host has run out of memory: weights of shape .*; lower {key}"):
        train(compose([*TOY_DATA, "model.embedding_dim=2", *keys.split(), "tracking.mlflow=false"]))


V2 = "0::/slurm/job_7/step_0/task_0", "slurm/job_7", "memory.max", "memory.current", ""
V1 = "5:cpu:/\n4:memory:/slurm/job_7/step_0", "memory/slurm/job_7", "memory.limit_in_bytes", "memory.usage_in_bytes"


@pytest.mark.parametrize(
    "layout", [V2, (*V1, "total_"), ("0::/docker/abc", "", *V2[2:])], ids=["v2", "v1", "container"]
)
def test_the_limit_of_any_control_group_above_the_process_counts(layout):
    listed, limited, limit, used, prefix = layout
    texts = {"proc/meminfo": "MemAvailable: 1000 kB", "proc/self/cgroup": listed}
    own = {limit: "9000", used: "5000", "memory.stat": f"{prefix}active_file 300\n{prefix}inactive_file 700"}
    own |= {f"step_0/{limit}": str(2**63 - 4096) if prefix else "max"}
    for name, text in (texts | {f"sys/fs/cgroup/{limited}/{name}": text for name, text in own.items()}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")
    assert available_memory_bytes(Path()) == 5000
    Path(f"sys/fs/cgroup/{limited}/{limit}").write_text(str(2**40))
    assert available_memory_bytes(Path()) == 1000 * 1024
