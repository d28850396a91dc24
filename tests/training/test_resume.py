"""A run that was stopped, in any way, ends as one that was not."""

import contextlib
import functools
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from mlflow import MlflowClient

from recsys import RecsysError
from recsys.composition import compose
from recsys.runs.folder import RunFolder
from tests.toys import TOY, curve, result_of, saved_weights, train, wait_for

HASH = "embedding.hash_tables=true embedding.hash.capacity=24 embedding.hash.partitions=3 embedding.hash.admit_after=2"
RESTLESS = [
    "model.dropout=0.2",
    "model.batch_norm=true",
    "schedule=plateau",
    "schedule.factor=0.7",
    "optimizer.lr=0.05",
]
RESTLESS += [
    "trainer.min_delta=0.05",
    "trainer.eval_every_steps=4",
    "tracking.log_every_steps=3",
    "trainer.max_steps=30",
]
DYING = [*RESTLESS, *HASH.split(), "model=dcn", "model._target_=tests.training.dying.Model"]


def outcome(run_dir):
    result = result_of(run_dir)
    return {key: result[key] for key in ("status", "steps", "weights_digest", "weights_step", "valid", "test")}


def log_of(run_dir):
    lines = map(json.loads, Path(run_dir, "metrics.jsonl").read_text().splitlines())
    return [
        {key: value for key, value in line.items() if key not in ("time", "train/rows_per_second")} for line in lines
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Returns the outcome and the log of DYING with further keys, when nothing disturbs it."""

    @functools.cache
    def unbroken(*more):
        with contextlib.chdir(tmp_path_factory.mktemp("unbroken")):
            train(*DYING, *more, "run_dir=whole")
            return outcome("whole"), log_of("whole")

    return unbroken


@pytest.mark.parametrize(
    "extra",
    [
        HASH,
        f"{HASH} embedding.hash.eviction=lfu embedding.dtype=bfloat16 trainer.clip_norm=0.1",
        "embedding=tf embedding_optimizer=adam embedding.l2=0.01",
        "optimizer=ftrl embedding_optimizer=rowwise_adagrad embedding.frozen=C2 trainer.keep_best=false",
    ],
)
def test_a_higher_limit_continues_a_run_as_if_it_had_never_stopped(extra):
    options = [*RESTLESS, *extra.split()]
    whole = train(*options, "run_dir=whole")
    assert len(set(curve("whole", "train/lr").values())) > 1
    for steps in (7, 16, 30):
        result = train(*options, "run_dir=parts", f"trainer.max_steps={steps}")
    assert (result["steps"], result["weights_digest"]) == (30, whole["weights_digest"])
    assert curve("whole", "valid/auc").items() < curve("parts", "valid/auc").items()
    assert log_of("parts")[-3:-1] == log_of("whole")[-3:-1]


def test_a_finished_run_returns_its_result_and_only_the_limit_that_stopped_it_continues_it(capsys):
    options = ["run_dir=run", "trainer.min_delta=1", "trainer.patience_evals=1", "trainer.epochs=9"]
    first = train(*options)
    written = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert train(*options, "tracking.log_every_steps=1") == first
    assert written == {path: path.read_bytes() for path in written}
    assert "run is finished" in capsys.readouterr().out
    assert train(*options, "trainer.epochs=20")["weights_digest"] == first["weights_digest"]
    assert (first["steps"], train(*options, "trainer.patience_evals=3")["steps"]) == (16, 32)


def test_a_schedule_keeps_the_length_of_the_first_start(capsys):
    options = ["run_dir=run", "schedule=cosine", "schedule.warmup_steps=0"]
    train(*options, "trainer.epochs=1")
    train(*options, "trainer.epochs=2")
    assert curve("run", "train/lr")[16] == 0
    assert "its rate has decayed to 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lr=0.5", "optimizer.lr was 0.001 and is now 0.5"),
        ("optimizer=sgd", "optimizer.kind was adam and is now sgd"),
        ("model.top_hidden=[8]", "model.top_hidden was [16] and is now [8]"),
        ("data.rows=999", "data.rows was 1000 and is now 999"),
        ("strategy=mirrored strategy.compress_gradients=true", "strategy.compress_gradients was False and is now True"),
    ],
)
def test_other_mathematics_is_refused_by_name(override, message):
    first = train("run_dir=run", "trainer.max_steps=1")
    with pytest.raises(RecsysError, match=re.escape(message)):
        train("run_dir=run", *override.split())
    assert result_of("run") == first


@pytest.mark.usefixtures("store")
def test_after_kills_at_every_stage_the_run_its_log_and_its_mlflow_run_are_those_of_an_unbroken_one(recsys):
    train(*DYING, "run_dir=whole")
    options = [*TOY, *DYING, "run_dir=run", "tracking.mlflow=true", "tracking.timeout_seconds=200"]
    for place in ("piece:2", "step:8", "manifest:2", "pruning:1", "scoring:6"):
        assert recsys(*options, DIE=f"{place}:SIGKILL").returncode == -9
    done = recsys(*options, "trainer.keep_checkpoints=1")
    assert (done.returncode, done.stderr) == (0, "")
    assert int(re.search(r"resumes +after step (\d+)", done.stdout)[1]) >= 12
    assert (outcome("run"), log_of("run")) == (outcome("whole"), log_of("whole"))
    assert not list(Path("run").rglob("*.partial"))
    client = MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("recsys").experiment_id])
    assert (run.info.status, run.data.tags["resumed.trainer.keep_checkpoints"]) == ("FINISHED", "1")
    for key in ("train/loss", "valid/auc", "test/auc"):
        logged = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, key)]
        assert sorted(logged) == list(curve("whole", key).items())


@pytest.mark.parametrize(("die", "steps"), [("step:5:SIGINT", 6), ("step:7:SIGTERM", 8), ("scoring:3:SIGHUP", 4)])
@pytest.mark.afresh
def test_a_signal_saves_and_exits(recsys, runs, die, steps):
    options = [*DYING, "data.valid_rows=5000"]
    done = recsys(*TOY, *options, "run_dir=run", DIE=die, under=["env", "--default-signal"])
    assert (done.returncode, done.stderr) == (130, "interrupted\n")
    assert f"Saved step {steps}. To resume, run the same command with run_dir=run" in done.stdout
    assert (result_of("run")["status"], result_of("run")["steps"]) == ("interrupted", steps)
    train(*options, "run_dir=run")
    assert (outcome("run"), log_of("run")) == runs("data.valid_rows=5000")


def test_a_signal_to_one_rank_saves_all_and_a_killed_rank_loses_no_exactness(recsys):
    options = [*TOY, *DYING, "strategy=multiworker", "strategy.sharding=row_wise"]
    assert recsys(*options, "run_dir=whole").returncode == 0
    assert recsys(*options, "run_dir=run", DIE="step:5:SIGTERM:1").returncode == 130
    assert (result_of("run")["status"], result_of("run")["steps"]) in (("interrupted", 5), ("interrupted", 6))
    assert "rank 1 died" in recsys(*options, "run_dir=run", DIE="piece:7:SIGKILL:1").stderr
    assert recsys(*options, "run_dir=run").returncode == 0
    assert (outcome("run"), log_of("run")) == (outcome("whole"), log_of("whole"))


@pytest.mark.parametrize(("tables", "alone"), [("embedding.frozen=C1", "embedding=tf"), (HASH, "embedding=sok")])
def test_two_workers_save_and_one_or_three_resume(recsys, tables, alone):
    options = [*tables.split(), "optimizer=adagrad", "optimizer.initial_accumulator=0.1", "trainer.keep_best=false"]
    options += ["model.dropout=0.1", "trainer.max_steps=12"]
    train(*options, "run_dir=whole")
    two = ["strategy=horovod", "strategy.sharding=row_wise", "+strategy.table_sharding={C2:replicated,C3:1}"]
    assert recsys(*TOY, *options, *two, "run_dir=one", "trainer.max_steps=5").returncode == 0
    shutil.copytree("one", "three")
    train(*options, alone, "run_dir=one")
    three = [
        "strategy=mirrored",
        "strategy.workers=3",
        "strategy.sharding=row_wise",
        "+strategy.table_sharding.C4=replicated",
    ]
    assert "after step 5" in recsys(*TOY, *options, *three, "run_dir=three").stdout
    for run_dir in ("one", "three"):
        found = saved_weights(run_dir)
        for name, expected in saved_weights("whole").items():
            np.testing.assert_allclose(found[name], expected, atol=1e-5)


def test_a_live_run_is_not_joined_but_can_be_read_and_checkpoints_by_the_clock(start, recsys):
    options = [*TOY, "run_dir=run", "trainer.epochs=1000000", "trainer.eval_every_steps=0"]
    first = start(*options, "trainer.checkpoint_every_seconds=1")
    wait_for(lambda: list(Path("run").glob("checkpoints/*[0-9]")))
    assert recsys(*options).stderr == "error: run_dir: run is in use by a run that is still going\n"
    held = RunFolder("run").weights()
    wait_for(lambda: not held.folder.exists())
    held.verify(held.manifest.files)
    assert len(next(held.read_ascending(held.manifest.tables[0]))[1]) == 5
    assert first.poll() is None


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("table-3-0.rows", flip),
        ("table-0-0.history", Path.unlink),
        ("dense-state.npz", lambda path: path.write_bytes(path.read_bytes()[:-1])),
        ("manifest.json", flip),
        ("manifest.json", lambda path: path.write_text(path.read_text().replace('"format": 1', '"format": 3'))),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(capsys, runs, name, damage):
    train(*DYING, "run_dir=run", "trainer.max_steps=12")
    damage(path := Path("run/checkpoints/step-000000012", name))
    train(*DYING, "run_dir=run")
    assert re.search(f"warning: {path} is damaged: .*; the checkpoint of step 8 is used", capsys.readouterr().err)
    assert (outcome("run"), log_of("run")) == runs()


def test_a_damaged_best_is_named_and_costs_no_step(capsys):
    options = ["trainer.max_steps=60", "optimizer.lr=0.05", "trainer.monitor=logloss"]
    best = train(*options, "run_dir=run")["weights"]
    flip(Path("run", best, "dense.npz"))
    result = train(*options, "run_dir=run", "trainer.max_steps=64")
    assert "it had the best weights" in capsys.readouterr().err
    assert (result["weights_step"], result["weights_digest"]) == (
        60,
        train(*options, "trainer.max_steps=64")["weights_digest"],
    )


def test_without_an_intact_checkpoint_or_with_a_newer_one_nothing_is_touched():
    train("run_dir=run", "trainer.max_steps=3")
    flip(Path("run/checkpoints/step-000000003/dense.npz"))
    with pytest.raises(RecsysError, match=r"no checkpoint is intact: .*dense\.npz is damaged"):
        train("run_dir=run")
    manifest = Path("run/checkpoints/step-000000003/manifest.json")
    manifest.write_text('{"format": 2}')
    with pytest.raises(RecsysError, match="has format 2, which a newer recsys wrote"):
        train("run_dir=run")
    assert (manifest.exists(), result_of("run")["status"]) == (True, "finished")


@pytest.mark.afresh
def test_a_disk_that_takes_no_more_leaves_the_last_good_checkpoint(recsys):
    options = ["data.table_sizes=[5,50000]", "trainer.max_steps=16"]
    train(*options, "run_dir=run", "trainer.max_steps=8")
    done = recsys(*TOY, *options, "run_dir=run", under=["prlimit", "--fsize=500000"])
    assert (
        done.stderr
        == "error: cannot save run/checkpoints/step-000000016: File too large; the same command resumes from step 8\n"
    )
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["step-000000008"]
    assert train(*options, "run_dir=run")["weights_digest"] == train(*options)["weights_digest"]


def test_a_folder_of_other_files_is_not_taken_for_a_run():
    Path("run/checkpoints").mkdir(parents=True)
    Path("own").mkdir()
    Path("own/config.yaml").write_text(mine := yaml.safe_dump(compose(TOY).as_dict()))
    for name in ("run", "own"):
        with pytest.raises(RecsysError, match="holds files that a run would replace"):
            train(f"run_dir={name}")
    assert Path("own/config.yaml").read_text() == mine


def test_a_start_that_fails_removes_nothing_but_an_empty_folder_of_its_own():
    with pytest.raises(RecsysError, match="there is no table C9"):
        train("run_dir=run", "data.cache_dir=run/cache", "embedding.frozen=C9")
    assert [path.name for path in Path("run").iterdir()] == ["cache"]


def test_a_run_without_its_checkpoints_does_not_start_over():
    first = train("run_dir=run", "trainer.max_steps=1")
    shutil.rmtree("run/checkpoints")
    with pytest.raises(RecsysError, match=r"has lost its checkpoints.*or remove this one"):
        train("run_dir=run")
    assert result_of("run") == first
