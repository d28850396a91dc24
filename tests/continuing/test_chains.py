import hashlib
import shutil
import signal
from pathlib import Path

import pytest
from mlflow import MlflowClient

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.runs.folder import RunFolder
from tests.continuing.days import ALL_ROWS, continued, first, write_day
from tests.reports import reading
from tests.toys import ROOT, command, curve, result_of

HASH_TABLES = "data.encoding=raw embedding.hash_tables=true embedding.hash.admit_after=3 embedding.hash.capacity=16"


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "keys",
    [
        "data.encoding=hash data.hash_buckets=50 model.dropout=0.2 model.batch_norm=true",
        "data.encoding=hash data.hash_buckets=50 embedding=tf embedding_optimizer=adam embedding.l2=0.01",
        f"{HASH_TABLES} embedding.hash.partitions=2 optimizer=adagrad",
    ],
)
def test_chained_days_end_with_the_bits_of_one_run(keys):
    keys = [*keys.split(), *ALL_ROWS, "data.standardize=false", "data.shuffle=false"]
    first(*keys)
    last = [continued(2), continued(3)][-1]
    whole = first(*keys, "data.path=2024-*.csv", run_dir="whole")
    assert (last["weights_digest"], last["steps"], last["start_step"]) == (whole["weights_digest"], 12, 8)
    assert (last["valid"], last["test"], last["weights_step"]) == (None, None, 12)


@pytest.mark.parametrize("keys", ["", "embedding.hash_tables=true", "data.min_count=3 embedding=tf"])
def test_before_is_the_old_model_on_the_new_rows_and_a_bad_day_keeps_it(keys):
    first("trainer.monitor=logloss", *keys.split())
    untouched, expected = contents("day1"), command("evaluate", run_dir="day1", input=write_day(2))
    result = continued(2, "optimizer.lr=30")
    for key in ("rows", "auc", "logloss", "unseen"):
        assert result["before"][key] == pytest.approx(expected[key], abs=1e-6)
    assert (result["weights_step"], result["steps"], contents("day1")) == (4, 8, untouched)
    assert command("evaluate", run_dir="day2", split="valid")["logloss"] == pytest.approx(result["valid"]["logloss"])
    if "hash" not in keys:
        assert command("evaluate", run_dir="day2", input=write_day(2))["logloss"] == pytest.approx(expected["logloss"])
    assert continued(3, "optimizer.lr=0.01")["start_step"] == 4


def test_init_from_scores_its_starting_weights_and_may_keep_them():
    first()
    result = first("init_from=day1", "optimizer.lr=30", "trainer.monitor=logloss", run_dir="warm")
    expected = command("evaluate", run_dir="day1", input=write_day(1))["logloss"]
    served = command("evaluate", run_dir="warm", input=write_day(1))
    assert (result["weights_step"], served["step"]) == (0, 0)
    assert result["before"]["logloss"] == pytest.approx(expected) == served["logloss"]


def test_the_new_run_stands_alone_and_its_limits_count_its_own_steps():
    first("data.min_count=2", "data.unseen_rate=0.1", "data.negative_rate=0.5", "trainer.keep_best=false")
    (link := Path("latest")).symlink_to("day1")
    whole = continued(2, "trainer.max_steps=7", "run_dir=whole", "continue_from=latest")
    link.unlink()
    link.symlink_to("whole")
    command("rerun", run_dir="whole", output="again")
    assert continued(2, "trainer.max_steps=3")["steps"] == whole["start_step"] + 3
    for name in ("day1", "outputs"):
        shutil.rmtree(name)
    resumed = continued(2, "trainer.max_steps=7")
    assert (resumed["weights_digest"], resumed["before"]) == (whole["weights_digest"], whole["before"])
    assert [Path(one["run_dir"]).name for one in continued(3)["lineage"]] == ["day1", "day2", "day3"]


def test_a_schedule_keeps_its_position_and_a_finished_decay_is_refused():
    first("schedule=warmup_poly", "schedule.warmup_steps=0", "schedule.power=1", "schedule.decay_steps=8", *ALL_ROWS)
    continued(2, "tracking.log_every_steps=1")
    assert curve("day2", "train/lr") == pytest.approx({5: 0.0075, 6: 0.005, 7: 0.0025, 8: 0})
    with pytest.raises(RecsysError, match=r"decays to 0 at step 8.*Give schedule=constant"):
        continued(3)
    continued(3, "schedule=cosine", "optimizer.lr=0.1")
    rates = {9: 0.05 + 0.05 * 0.5**0.5, 10: 0.05, 11: 0.05 - 0.05 * 0.5**0.5, 12: 0}
    assert curve("day3", "train/lr") == curve("day3", "train/embedding_lr") == pytest.approx(rates)


def test_settings_are_inherited_and_those_that_cannot_change_are_refused_by_name():
    first("data.valid_range=[150,200]", "embedding.initial_scale=0.1", "name='\\${odd}'", "trainer.patience_evals=2")
    for key, override in {
        "model.embedding_dim": "model.embedding_dim=8",
        "model._target_": "model=fm",
        "optimizer.kind": "optimizer=adagrad",
        "data.encoding": "data.encoding=hash",
        "data.dense": "data.dense=[age]",
        "data.features.tags.keep_first": "+data.features.tags.keep_first=1",
        "tasks": "+tasks.click.label=click",
        "embedding.hash_tables": "embedding.hash_tables=true",
        "trainer.precision": "trainer.precision=mixed_float16",
    }.items():
        with pytest.raises(RecsysError, match=f"^continue_from: {key} cannot change"):
            continued(2, override)
    for override, message in {
        "init_from=day1": "continue_from does not work with init_from",
        "continue_from=nowhere": "nowhere is not a folder",
        "run_dir=day1": "the same folder",
        "data.valid_fraction=0": "trainer.patience_evals acts on validation rows",
    }.items():
        with pytest.raises(RecsysError, match=message):
            continued(2, override)
    assert not Path("day2").exists()
    continued(2, "data=table", "model=dlrm", "embedding=tf", "model.dropout=0.1", "embedding.frozen=[user]", "seed=3")
    now = RunFolder("day2").read_settings()
    assert (now.data.valid_range, now.model.arguments()["embedding_dim"], now.name) == (None, 4, "${odd}")
    assert (now.embedding.kind, now.embedding.initial_scale) == ("tf", 0.1)
    assert continued(3, "embedding.frozen=[]")["status"] == "finished"


def test_a_hash_table_may_get_more_room_and_another_policy():
    first(*HASH_TABLES.split(), "embedding.hash.partitions=2")
    with pytest.raises(RecsysError, match=r"embedding\.hash\.capacity cannot change"):
        continued(2, "embedding.hash.capacity=8")
    continued(2, "embedding.hash.capacity=64", "embedding.hash.admit_after=1", "embedding.hash.eviction=lfu")
    assert max(curve("day2", "tables/user/size").values()) > 16


def test_a_repeated_or_an_older_day_is_named(capsys):
    first(*ALL_ROWS)
    continued(2, f"data.path={write_day(5)}")
    assert "2024-01-05" not in capsys.readouterr().err
    continued(3)
    assert "warning: 2024-01-03.csv is older than 2024-01-05.csv" in capsys.readouterr().err
    continued(4, f"data.path={shutil.copy(write_day(1), 'copy.csv')}")
    assert f"copy.csv was given already, in whole or in part, to {Path('day1').resolve()}" in capsys.readouterr().err


def test_damage_to_what_is_carried_over_is_refused():
    first("data.min_count=3")
    path = next(Path("day1/id_counts").glob("*.parquet"))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(RecsysError, match=r"day1/id_counts/waiting-0\.parquet is damaged"):
        continued(2)


@pytest.mark.parametrize(("run", "rows"), [("run", "clicks.csv"), ("typed", "typed.parquet")])
def test_a_run_of_format_1_is_continued(run, rows):
    shutil.copytree(ROOT / "tests/runs/format-1", ".", dirs_exist_ok=True)
    keys = ["strategy=single", "schedule=constant", "embedding_schedule=constant", "trainer.max_steps=2"]
    result = train_run(compose([f"continue_from={run}", f"data.path={rows}", "run_dir=next", *keys]))
    assert result["before"]["logloss"] == pytest.approx(command("evaluate", run_dir=run, input=rows)["logloss"])
    assert (result["start_step"], result["steps"] - 2) == (result_of(run)["weights_step"],) * 2


def test_a_report_plots_the_days_of_runs_that_are_gone(capsys):
    first(*ALL_ROWS)
    before = [continued(day)["before"] for day in (2, 3)]
    shutil.copytree("day3", "runs/<b>")
    reading.write()
    days = reading.records("runs/report/days.csv")
    assert [one["day"] for one in days] == ["2024-01-02", "2024-01-03"]
    for line, own in zip(days, before, strict=True):
        figures = own["auc"], own["mean_prediction"] / own["mean_label"], own["unseen"]["user"]
        assert tuple(float(line[key]) for key in ("before_auc", "calibration", "unseen_user")) == figures
    assert {"share of ids that are new", "user", "2024-01-03"} <= {*reading.page().plots[0]}
    assert "b" not in reading.page().tags
    assert "2024-01-03  day3" in capsys.readouterr().out


def test_it_is_killed_resumed_and_tracked_and_a_sweep_goes_on_from_a_run(recsys):
    first("model=dcn", "model._target_=tests.training.dying.Model", "trainer.epochs=2")
    whole = continued(2, "run_dir=whole")
    keys = ["continue_from=day1", "data.path=2024-01-02.csv", "run_dir=day2"]
    for moment in ("scoring:2", "step:6"):
        assert recsys(*keys, DIE=f"{moment}:SIGKILL").returncode == -signal.SIGKILL
    assert recsys(*keys, "tracking.mlflow=true", "tracking.timeout_seconds=200").returncode == 0
    assert all(result_of("day2")[key] == whole[key] for key in ("weights_digest", "before", "valid", "test"))
    run = MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db").get_run(Path("day2/mlflow-run-id").read_text())
    assert run.data.tags["lineage.parent"] == str(Path("day1").resolve())
    assert run.data.metrics["before/auc"] == whole["before"]["auc"]
    assert recsys("-m", *keys[:2], "optimizer.lr=0.02,0.1", "run_dir=sweep").returncode == 0
    digests = [result_of(path)["weights_digest"] for path in sorted(Path("sweep").glob("lr-*"))]
    assert [digest == whole["weights_digest"] for digest in digests] == [True, False]
