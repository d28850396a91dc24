"""The number of workers changes the speed, not the result. Nor do GPUs, which are emulated here."""

import contextlib
import functools
from pathlib import Path

import numpy as np
import pytest

from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.runtime.gpus import EMULATE_VARIABLE
from tests.gpu import mock
from tests.toys import TOY, curve, result_of, saved_weights, train_in_one_launch, write_binary

# 100 rows do not divide by 3, and the 950 of an epoch leave a last batch in which one rank has no row.
COMMON = (
    "data.rows=950 trainer.global_batch_size=100 trainer.max_steps=20 trainer.keep_best=false model.dropout=0.2 "
    "model.batch_norm=true optimizer=adagrad optimizer.initial_accumulator=0.1 optimizer.lr=0.1"
)
MIXED = "+strategy.table_sharding={C1:replicated,C2:table_wise,C3:row_wise,C4:row_wise}"
# The settings of the mathematics, and then those that only several workers have.
CASES = {
    "bags": ("data.ids_per_row=[2,3,1,8] model.pooling=mean model.bottom_hidden=[8] trainer.clip_norm=0.3", MIXED),
    "stock ops": (
        "embedding=tf model._target_=tests.models.custom.TwoWidths data.ids_per_row=[1,3,1,8] trainer.clip_norm=0.3",
        f"{MIXED} strategy.table_sharding.C4=replicated",
    ),
    "hash tables": (
        "model=dcnv2 data.table_sizes=[300,300,300,300] embedding.hash_tables=true embedding.hash.capacity=40 "
        "embedding.hash.partitions=4 embedding.hash.admit_after=2",
        MIXED,
    ),
    "true adam": (
        "model=dcn embedding_optimizer=adam embedding_optimizer.epsilon=0.1 embedding_optimizer.lr=0.02 "
        "embedding.l2=0.05 embedding.frozen=C2 trainer.clip_norm=0.3",
        f"{MIXED} strategy.table_sharding.C2=replicated",
    ),
    "one table": ("model=dense_demo data.ids_per_row=2 trainer.clip_norm=0.3", "+strategy.table_sharding.vectors=1"),
    "best weights": (
        "model=dcn trainer.keep_best=true trainer.max_steps=90 trainer.patience_evals=1 data.rows=200",
        MIXED,
    ),
    "own tables": (
        "model._target_=tests.models.custom.Apart +model.hashed=true data.ids_per_row=[2,3,1,2] trainer.clip_norm=0.3",
        "+strategy.table_sharding={pair:replicated,rest:row_wise}",
    ),
    "sorted labels": ("", "strategy.sharding=row_wise"),
    "out of time": ("trainer.max_seconds=1e-9", ""),
    "xla, profiled": ("trainer.xla=true model.batch_norm=false", f"{MIXED} tracking.profile_steps=[3,5]"),
    "compressed": ("trainer.max_steps=2", "strategy.compress_gradients=true"),
    # Batch norm would magnify the rounding. sharded_worker.py checks that it is nothing but that.
    "16-bit vectors": ("trainer.max_steps=2 model.batch_norm=false", f"{MIXED} strategy.compress_vectors=true"),
}
ROUNDED = ("compressed", "16-bit vectors")
LAUNCHES = {
    ("multiworker", 3): list(CASES),
    ("multiworker", 2): ["bags", "sorted labels"],
    ("horovod", 2): ["stock ops", "hash tables", "one table", "compressed", "16-bit vectors", "xla, profiled"],
    ("horovod", 3): ["bags", "sorted labels"],
    ("mirrored", 3): ["stock ops", "hash tables", "one table", "xla, profiled"],
    ("mirrored", 2): ["bags", "true adam"],
    ("multiworker", 1): ["bags"],
    ("multiworker", 12): ["bags"],
    ("mirrored", 11): ["bags"],
    ("multiworker on GPUs", 2): ["bags", "hash tables", "one table", "own tables"],
    ("mirrored on GPUs", 2): ["true adam", "stock ops", "16-bit vectors"],
    ("multiworker on GPUs with NCCL", 3): [case for case in CASES if case not in ("sorted labels", "best weights")],
    ("horovod on GPUs with NCCL", 2): ["bags"],
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder of a case's run under a strategy. A launch trains all its cases when the first is asked for."""
    root = tmp_path_factory.mktemp("runs")
    random = np.random.default_rng(0)
    labels = np.int32(np.arange(10_007) >= 7000)
    ids = random.integers(0, 4, (10_007, 2), dtype=np.int32) + labels[:, None]
    write_binary(root / "sorted", labels, random.integers(0, 9, (10_007, 13), np.int32), ids, vocab_sizes=[5, 5])

    def settings(case, name, *more):
        overrides = [*TOY, *COMMON.split(), *CASES[case][0].split()]
        if case == "sorted labels":
            overrides = [item for item in overrides if not item.startswith("data.")]
            overrides += ["data=binary", "data.path=sorted", "data.valid_path=sorted", "data.test_path=sorted"]
        return compose([*overrides, *more, f"run_dir='{root / name / case}'"])

    @functools.cache
    def alone(case):
        train_run(settings(case, "single"))

    @functools.cache
    def together(kind, workers):
        launched, (engine, on_gpus, with_nccl) = [], kind.partition(" on GPUs")
        for case in LAUNCHES[kind, workers]:
            strategy = [f"strategy={engine}", f"strategy.workers={workers}", *CASES[case][1].split()]
            strategy += ["strategy.device=gpu"] * bool(on_gpus)
            launched.append(settings(case, f"{kind}{workers}", *strategy))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(EMULATE_VARIABLE, str(workers if on_gpus else 0))
            for name, value in (mock.nccl_environment(root) if with_nccl else {}).items():
                patch.setenv(name, value)
            train_in_one_launch(*launched)
        assert not with_nccl or any("all-to-all" in log.read_text() for log in root.glob("*.log"))

    def folders(kind, workers, case):
        with contextlib.chdir(root):
            alone(case)
            together(kind, workers)
        return root / f"{kind}{workers}" / case, root / "single" / case

    return folders


@pytest.mark.parametrize(
    ("kind", "workers", "case"), [(*key, case) for key, cases in LAUNCHES.items() for case in cases]
)
def test_several_workers_give_the_result_of_one(runs, kind, workers, case):
    several, one = runs(kind, workers, case)
    tolerance = 1e-3 if case in ROUNDED else 1e-4
    found, expected = saved_weights(several), saved_weights(one)
    assert found.keys() == expected.keys()
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], atol=tolerance, rtol=0, err_msg=name)
    result, reference = result_of(several), result_of(one)
    assert result["workers"] == workers
    for key in ("status", "stop_reason", "steps", "weights_step"):
        assert result[key] == reference[key]
    for split in ("valid", "test"):
        bins, _ = (own[split].pop("calibration") for own in (result, reference))
        assert sum(one["rows"] for one in bins) == reference[split]["rows"]
        assert result[split] == pytest.approx(reference[split], abs=tolerance)
    assert curve(several, "train/loss") == pytest.approx(curve(one, "train/loss"), abs=tolerance)
    assert len(Path(several, "metrics.jsonl").read_text().splitlines()) == len(
        Path(one, "metrics.jsonl").read_text().splitlines()
    )
    if case == "hash tables":
        for key in (f"tables/C{n}/{count}" for n in (1, 2, 3) for count in ("size", "admissions", "evictions")):
            assert curve(several, key) == curve(one, key)
            assert curve(one, key)[20] > 0
    if case == "sorted labels":
        assert (result["test"]["rows"], result["test"]["mean_label"]) == (10_007, 3007 / 10_007)
    if case == "best weights":
        assert result["weights_step"] < result["steps"] < 90
    if case in ROUNDED:
        assert any(np.abs(values - expected[name]).max() > 1e-6 for name, values in found.items())
