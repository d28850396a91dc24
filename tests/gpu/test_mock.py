"""TensorFlow's real GPU runtime on the mock's GPUs: where a step's bytes go, who waits, and what comes out."""

import numpy as np
import pytest

from recsys.runtime import kernels
from tests.gpu import mock
from tests.toys import TOY, result_of, saved_weights, train

pytestmark = pytest.mark.skipif(not kernels.has_cuda(), reason="the ops were built without their GPU side")
STEADY, MIB = range(5, 10), 2**20
SMALL = [*TOY, "data.table_sizes=[5,9,3000,2000]", "optimizer=sgd"]


@pytest.fixture
def count(start, tmp_path):
    """Returns what the run said, and each process's steps."""

    def count(*overrides, gpus=1, **machine):
        process = start(*overrides, module="tests.gpu.mock.worker", **mock.environment(tmp_path, gpus, **machine))
        said, errors = process.communicate(timeout=900)
        assert (process.returncode, errors) == (0, "")
        return said, mock.read_steps(tmp_path)

    return count


def overlaps(step):
    """Whether the last all-reduce is on a stream of its own, which the tables' update neither follows nor precedes."""
    calls, (*_, reduce) = step.calls, step.of("collective", "all-reduce")
    updates = [at for at, call in enumerate(calls) if "UpdateRows" in call.detail]
    main, started = calls[updates[0]].stream, calls.index(reduce)
    joined = next(at for at, call in enumerate(calls) if at > started and call[:2] == ("follow", main))
    return reduce.stream != main and started < min(updates) and max(updates) < joined


def test_a_steady_step_of_dlrm_8gpu_stays_on_the_gpus(count):
    said, ranks = count("+experiment=dlrm_8gpu", "and", "strategy.compress_vectors=true", gpus=8)
    assert "dense products in TF32; a GPU for each rank, over NCCL, on the GPUs' streams" in said
    assert len(ranks) == 8
    batch = 6912 * 4 * (1 + 13 + 26 + 1)  # labels, numbers, ids and the mask
    for steps in ranks:
        for first, traffic in ((0, 95), (100, 48)):
            for step in (steps[first + number] for number in STEADY):
                (sent,), (fetched,) = step.of("to device"), step.of("to host")
                assert (sent.detail, fetched.detail, fetched.number) == ("pinned", "pinned", 16)  # loss and requests
                assert batch <= sent.number <= batch + 256
                assert sent.stream not in {call.stream for call in step.of("launch")}
                assert step.waits() == []
                assert len(step.of("launch")) + len(step.of("collective")) <= 80
                assert (traffic - 1) * MIB < step.bytes("collective", "all-to-all") <= traffic * MIB
                assert len(step.of("launch", "cuBLAS in TF32")) >= 20
                assert overlaps(step)


def test_one_gpu_waits_only_when_it_logs_and_the_count_sees_steps_that_wait(count):
    hashed = "embedding.hash_tables=true"
    cases = [["tracking.log_every_steps=4"], [hashed, "embedding.hash.capacity=64"], ["embedding.host_memory=true"]]
    _, (steps,) = count(*SMALL, *(word for case in cases for word in ("and", *case)))
    assert not any(steps[number].waits() or steps[200 + number].waits() for number in STEADY)
    assert [number for number in STEADY if steps[100 + number].waits()] == [8]
    assert steps[207].of("launch", "AdmitKeys")
    assert steps[7].of("launch", "cuBLAS")
    assert not steps[7].of("launch", "TF32")
    assert steps[307].waits()
    assert steps[307].bytes("to host") >= 128 * 16 * 4  # the vectors' gradients


def test_without_nccl_the_run_says_how_to_get_it(count):
    said, ranks = count(*SMALL, "strategy=multiworker", gpus=2, nccl=False)
    assert 'all through the host, which is SLOW: there is no NCCL; `pip install ".[cuda]"`' in said
    assert all(steps[7].bytes("to host") > 100_000 and steps[7].waits() for steps in ranks)


def test_a_driver_older_than_the_toolkit_leaves_the_tables_on_the_host_and_says_why(count):
    said, (steps,) = count(*SMALL, driver=11080)
    assert "which this driver for CUDA 11.8 cannot load; update the driver, or install a CUDA 11.8 toolkit" in said
    assert steps[7].of("launch")
    assert not steps[7].of("launch", "recsys")


@pytest.mark.parametrize("strategy", ["multiworker", "mirrored"])
def test_the_command_on_two_gpus_computes_what_the_cpu_does(recsys, tmp_path, strategy):
    """It resumes a run, because the mock does not run the stock kernels that fill fresh weights."""
    settings = [*SMALL, "optimizer.lr=0.5", "trainer.keep_best=false", "trainer.max_steps=12"]
    train(*settings, "run_dir=cpu")
    train(*settings, "trainer.max_steps=2", "run_dir=gpu")
    parallel = [f"strategy={strategy}", "strategy.device=gpu", "+strategy.table_sharding.C3=row_wise"]
    done = recsys(*settings, *parallel, "run_dir=gpu", **mock.environment(tmp_path, 2))
    assert (done.returncode, done.stderr) == (0, "")
    assert "1 row-wise, 1 table-wise, 2 replicated" in done.stdout
    assert all(mock.Step(calls).bytes("allocate") < 1024 * MIB for calls in mock.read_calls(tmp_path))
    for name, expected in saved_weights("cpu").items():
        np.testing.assert_allclose(saved_weights("gpu")[name], expected, atol=1e-5, err_msg=name)
    assert result_of("gpu")["test"]["logloss"] == pytest.approx(result_of("cpu")["test"]["logloss"], abs=1e-5)


def test_a_library_that_is_no_nccl_is_named_with_the_remedies(recsys):
    done = recsys(*SMALL, "strategy=multiworker", RECSYS_EMULATE_GPUS="2", RECSYS_NCCL="libm.so.6")
    assert done.returncode == 1
    assert "cannot connect through libm.so.6: this NCCL lacks ncclGetUniqueId" in done.stderr
    assert "strategy.direct_nccl=false" in done.stderr
    assert "Traceback" not in done.stderr
