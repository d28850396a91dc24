"""The GPU's path through the ops, the backend and a run, with the kernels in their emulator."""

import dataclasses
import re

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError, config
from recsys.composition import compose
from recsys.distribute.single import SingleCommunicator
from recsys.embedding import HashPolicy, fused, on_gpu
from recsys.embedding.backend import TableRows
from recsys.embedding.placing import create_backend
from recsys.embedding.spec import Layout, Lookup, TableSpec
from recsys.runtime import kernels
from recsys.runtime.gpus import EMULATE_VARIABLE
from recsys.tasks import BINARY
from recsys.tracking.profiler import Profiler
from recsys.tracking.terminal import Terminal
from recsys.training import gpu_check, overview
from recsys.training.minibatch import MinibatchStepper
from recsys.training.stepper import StepInputs, StopRequests
from tests.reference import contents
from tests.toys import TOY, load, result_of, saved_weights, train
from tests.training.test_step import ADAGRAD, create, weights

ONE = tf.constant(1, tf.int64)


def table(rows=5, width=4):
    layout = Layout([TableSpec("t", rows, width, "constant", 1.0)], [Lookup("f", "t")], {"f": 1})
    return create_backend("sok", layout, config.Sgd(lr=1.0), 0)


def test_a_bad_id_in_training_fails_the_next_lookup_and_any_read(gpu):
    tables = table()
    for later in (lambda: tables.lookup(tf.constant([[0]]), ONE, True), lambda: next(tables.read("t"))):
        assert tables.lookup(tf.constant([[5], [4]]), ONE, True)[0].numpy()[:, 0].tolist() == [0, 1]
        with pytest.raises(tf.errors.InvalidArgumentError, match="feature f: id 5 is outside table t"):
            later()


def test_an_update_can_be_skipped_by_a_condition_on_its_norm(gpu):
    tables = table()

    @tf.function(autograph=False)
    def step(gradients):
        reduced = tables.reduce(tables.lookup(tf.constant([[2], [2]]), ONE, True)[1], gradients)
        finite = tf.math.is_finite(tables.squared_norm(reduced))
        tf.cond(finite, lambda: tables.apply(reduced, ONE, tf.constant(1.0)), lambda: None)

    step(tf.fill([2, 4], np.float32("inf")))
    step(tf.fill([2, 4], 0.25))
    assert contents(tables, "t")[1][:, 0].tolist() == [1, 1, 0.5, 1, 1]


def test_of_a_key_written_twice_the_last_row_stays(gpu):
    tables = table(width=1)
    tables.write("t", TableRows(np.array([3, 0, 3]), np.float32([[7], [8], [9]])))
    assert contents(tables, "t")[1].ravel().tolist() == [8, 1, 1, 9, 1]


def test_gradients_of_another_batch_are_refused(gpu):
    tables = table()
    with pytest.raises(tf.errors.InvalidArgumentError, match="the route of these gradients must have shape"):
        tables.reduce(tables.lookup(tf.constant([[2], [2]]), ONE, True)[1], tf.ones([3, 4]))


def test_tables_larger_than_the_card_are_refused_with_the_remedy(gpu):
    with pytest.raises(RecsysError, match=r"2\.0 GiB on GPU 0, which has 1\.0 GiB; use embedding\.host_memory=true"):
        table(rows=2**27)


@pytest.mark.parametrize(
    ("overrides", "card", "built", "said"),
    [
        ("", {}, True, "the GPU's memory"),
        ("embedding.host_memory=true", {}, True, "the host's memory: embedding.host_memory=true"),
        ("embedding.hash_tables=true", {}, True, "the GPU's memory"),
        ("", {"emulated": False}, False, "the host's memory: recsys was built without CUDA"),
        ("", {"generation": 7}, True, "the host's memory: our CUDA kernels need compute capability 8.0"),
    ],
)
def test_start_up_says_where_the_tables_are(gpu, monkeypatch, overrides, card, built, said):
    monkeypatch.setattr(kernels, "has_cuda", lambda: built)
    settings = compose([*TOY, *overrides.split()])
    with dataclasses.replace(gpu, gpu=gpu.gpu._replace(**card)).entered():
        step = MinibatchStepper(settings, load(*TOY)[0].schema, BINARY, SingleCommunicator())
        assert overview.describe_run(settings, step.state.model, step.state.plan, 1000)["tables in"].startswith(said)
        assert ("our CUDA kernels, which passed" in overview.describe_machine(settings)) == (not card)
    assert isinstance(step.state.tables, on_gpu.GpuBackend) == (said == "the GPU's memory")


@pytest.mark.parametrize(
    ("built", "driver", "generation", "loads"),
    [(13000, 12080, 9, False), (12080, 12020, 9, True), (12080, 12020, 10, False), (12080, 13000, 10, True)],
)
def test_a_toolkit_that_is_too_new_for_the_driver_is_named(gpu, monkeypatch, built, driver, generation, loads):
    monkeypatch.setattr(kernels, "toolkit_version", lambda: built)
    card = gpu.gpu._replace(emulated=False, driver_version=driver, generation=generation)
    with dataclasses.replace(gpu, gpu=card).entered():
        assert bool(kernels.gpu_op("dot")) == loads
        assert loads or re.match(
            r"recsys was built with CUDA 1.\.., which this driver for CUDA 12", kernels.why_not_on_gpu()
        )


def test_a_hash_table_that_passes_the_card_is_refused_with_the_remedy(gpu):
    layout = Layout([TableSpec("t", None, 4, hash=HashPolicy(capacity=2**24))], [Lookup("f", "t")], {"f": 1})
    with pytest.raises(RecsysError, match=r"2\.7 GiB on GPU 0.* lower embedding\.hash\.capacity"):
        create_backend("sok", layout, config.Sgd(lr=1.0), 0)


def test_a_request_ends_the_steps_that_were_queued_behind_it(gpu):
    (queued, batches), (waiting, _) = create("optimizer=sgd"), create("optimizer=sgd")

    def inputs(step):
        return StepInputs(step, 0.1, 0.1, requests=StopRequests(save=step == 3))

    results = list(queued.train(batches, range(1, 9), inputs, Profiler(compose().tracking, None, Terminal())))
    assert [result.requests.save for result in results] == [False, False, True, True, True]
    assert [result.loss for result in results] == [waiting.step(batches[i], inputs(i + 1)).loss for i in range(5)]
    np.testing.assert_equal(weights(queued), weights(waiting))


def test_static_and_hash_tables_share_the_gpu_and_the_step_is_that_of_the_host(gpu):
    overrides = "model._target_=tests.models.custom.Apart +model.hashed=true data.ids_per_row=[2,3,1,2]"
    overrides += f" {ADAGRAD} trainer.clip_norm=0.1"
    split, batches = create(overrides)
    assert isinstance(split.state.tables, on_gpu.GpuBackend)
    first = contents(split.state.tables, "pair")[1]
    losses = [split.step(batches[i], StepInputs(i + 1, 0.1, 0.5)).loss for i in range(5)]
    with gpu.on_host():
        whole, _ = create(overrides)
        assert [whole.step(batches[i], StepInputs(i + 1, 0.1, 0.5)).loss for i in range(5)] == pytest.approx(losses)
        expected, counts = weights(whole), whole.state.tables.hash_counts()
    for name, values in weights(split).items():  # the processors number a hash table's rows differently
        np.testing.assert_allclose(np.sort(values, axis=0), np.sort(expected[name], axis=0), atol=1e-6, err_msg=name)
    assert split.state.tables.hash_counts() == counts
    assert not np.allclose(first, expected["table pair"])


def test_a_kernel_that_disagrees_with_stock_ops_stops_the_run(gpu, monkeypatch):
    describe = fused.describe_tables
    monkeypatch.setattr(fused, "describe_tables", lambda *given: describe(*given) | {"initial_accumulator": 0.11})
    monkeypatch.setattr(tf.config.experimental, "enable_op_determinism", lambda: None)  # it would outlast the test
    with pytest.raises(RecsysError, match=r"on GPU 0 .* under sgd differs from stock ops by .*embedding=tf"):
        gpu_check.prepare_gpu("sok", fused_ops=True)


def test_a_run_moves_from_a_cpu_to_a_gpu_and_ends_as_it_would_have(recsys):
    settings = ["optimizer=adagrad", "optimizer.initial_accumulator=0.1", "optimizer.lr=0.1", "trainer.keep_best=false"]
    train(*settings, "trainer.max_steps=12", "run_dir=cpu")
    train(*settings, "trainer.max_steps=4", "run_dir=moved")
    done = recsys(*TOY, *settings, "trainer.max_steps=12", "run_dir=moved", **{EMULATE_VARIABLE: "1"})
    assert done.returncode == 0, done.stderr
    assert "GPU 0 (emulated on the CPU)" in done.stdout
    assert "after step 4" in done.stdout
    assert (done.stderr == "") == kernels.has_cuda()  # without, the registry lacks our ops, and the run says so
    for name, expected in saved_weights("cpu").items():
        np.testing.assert_allclose(saved_weights("moved")[name], expected, atol=1e-5, err_msg=name)
    assert result_of("moved")["test"]["auc"] == pytest.approx(result_of("cpu")["test"]["auc"], abs=1e-3)
