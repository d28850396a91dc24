"""Sweeps as a user types them, with real trials and a real MLflow store."""

import json
import shlex
import signal
from pathlib import Path

import psutil
import pytest
import yaml
from mlflow import MlflowClient

from tests.forking import AFRESH
from tests.toys import TOY, TOY_DATA, TOY_MODEL, as_text, click_table, curve, result_of, wait_for


def trials(folder="sweep"):
    return json.loads(Path(folder, "sweep.json").read_text())["trials"]


def digests(folder="sweep"):
    return [result_of(Path(folder, trial["folder"]))["weights_digest"] for trial in trials(folder)]


def test_eight_at_once_on_a_new_store_give_one_experiment_and_eight_complete_runs(recsys):
    long = {"name": "x" * 7000, "published.source": "y" * 9000}
    options = [
        *TOY_DATA,
        *TOY_MODEL,
        *(f"{key}={value}" for key, value in long.items()),
        "tracking.timeout_seconds=500",
    ]
    done = recsys("-m", *options, "seed=range(8)", "hydra.sweeper.n_jobs=8", "run_dir=sweep")
    assert (done.returncode, done.stderr) == (0, "")
    client = MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")
    (experiment,) = (one for one in client.search_experiments() if one.name != "Default")
    runs = {run.info.run_name: run for run in client.search_runs([experiment.experiment_id])}
    parent = runs.pop("sweep")
    assert sorted(runs) == sorted(trial["folder"] for trial in trials())
    assert len(set(digests())) == len(runs) == 8
    for name, run in runs.items():
        assert (run.info.status, run.data.tags["mlflow.parentRunId"]) == ("FINISHED", parent.info.run_id)
        assert run.data.metrics["test/auc"] == result_of(f"sweep/{name}")["test"]["auc"]
        assert run.data.params["name"] == "x" * 6000
    best = max(run.data.metrics["valid/auc"] for run in runs.values())
    assert (parent.info.status, parent.data.metrics["best/valid/auc"]) == ("FINISHED", best)
    assert recsys(*TOY, "seed=5", "run_dir=alone").returncode == 0
    assert digests()[5] == result_of("alone")["weights_digest"]


def test_every_strategy_sweeps_side_by_side_and_a_trial_equals_its_run_alone(recsys):
    options = [*TOY, "strategy.workers=2", "model.dropout=0.1"]
    done = recsys("-m", *options, "strategy=multiworker,mirrored,horovod", "hydra.sweeper.n_jobs=2", "run_dir=sweep")
    assert (done.returncode, done.stderr) == (0, "")
    assert [result_of(f"sweep/{trial['folder']}")["workers"] for trial in trials()] == [2, 2, 2]
    assert recsys(*options, "strategy=multiworker", "run_dir=alone").returncode == 0
    assert digests()[0] == result_of("alone")["weights_digest"]


def test_faults_are_recorded_and_the_sweep_goes_on(recsys):
    Path("t.csv").write_text(as_text(click_table(200), ","))
    data = ["data=table", "data.path=t.csv", "data.label=click", "data.ignore=id", "tracking.mlflow=false"]
    command = ["-m", *data, "optimizer=sgd", "optimizer.lr=1e30,-1,0.1", "trainer.epochs=3"]
    done = recsys(*command)
    assert (done.returncode, done.stderr) == (
        1,
        "error: 1 of 3 trials did not finish; the same command tries them again\n",
    )
    (folder,) = Path("outputs/sweeps").iterdir()
    results = [result_of(folder / trial["folder"]) for trial in trials(folder)]
    assert [result["status"] for result in results] == ["diverged", "failed", "finished"]
    assert results[1]["error"] == "optimizer.lr must be greater than 0, got -1"
    reordered = [one.replace("1e30,-1,0.1", "0.1,1e30") for one in command]
    assert recsys(*reordered, "trainer.keep_checkpoints=5").stdout.count("(from before)") == 2

    Path("t.csv").write_text(as_text(click_table(200, seed=1), ","))
    assert recsys(*command).stdout.count("holds a run on other rows") == 2
    assert [result_of(folder / trial["folder"]) for trial in trials(folder)] == results


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_skips_finished_trials_and_resumes_the_partial_one(start, recsys, ending):
    options = [*TOY, "trainer.eval_every_steps=100", "tracking.log_every_steps=100"]
    command = ["-m", *options, "trainer.max_steps=3,1500,4", "run_dir=sweep"]
    process = start(*command, **AFRESH)
    wait_for(lambda: list(Path().glob("sweep/*1500*/checkpoints/step-*00")))
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(ending)
    assert process.wait(100) == (130 if ending == signal.SIGINT else -9)
    wait_for(lambda: all(not child.is_running() or child.status() == "zombie" for child in children))
    first, second = (Path("sweep", trial["folder"]) for trial in trials())
    finished_at = (first / "result.json").stat().st_mtime_ns

    done = recsys(*command)
    assert done.returncode == 0
    assert "max_steps=1500: resumes" in done.stdout
    assert (first / "result.json").stat().st_mtime_ns == finished_at
    assert list(curve(second, "train/loss")) == list(range(100, 1501, 100))
    assert [trial["status"] for trial in trials()] == ["finished"] * 3


def test_a_trial_that_lacked_its_file_finishes_once_that_is_there_and_an_edited_model_is_noticed(recsys):
    Path("own.py").write_text("from recsys.models import Logistic\n\nclass Own(Logistic):\n    pass\n")
    data = ["data=table", "data.path=t.csv", "data.label=click", "data.ignore=id", "tracking.mlflow=false"]
    command = ["-m", *data, "model=logistic", "model._target_=own.Own", "run_dir='odd (name)'"]
    assert "failed: data.path: t.csv does not exist" in recsys(*command).stdout
    Path("t.csv").write_text(as_text(click_table(200), ","))
    done = recsys(*command)
    assert (done.returncode, done.stderr) == (0, "")
    assert recsys(*shlex.split(done.stdout.partition("To compare them: recsys")[2])).returncode == 0
    Path("own.py").write_text("# edited\n")
    assert "own.py has changed since trials that are skipped" in recsys(*command).stderr


def test_a_folder_that_a_trial_named_is_never_given_to_another(recsys):
    command = ["-m", *TOY, "run_dir=runs/${seed}"]
    assert recsys(*command).returncode == 0
    result = result_of("runs/0")
    assert "runs/0 holds a trial with other settings" in recsys(*command, "embedding=tf").stderr
    assert result_of("runs/0") == result


@pytest.mark.afresh
def test_a_killed_trial_is_recorded(start):
    process = start("-m", *TOY, "trainer.epochs=1000000,1", "run_dir=sweep")
    wait_for(lambda: list(Path().glob("sweep/*/metrics.jsonl")))
    psutil.Process(process.pid).children()[0].kill()
    assert process.wait(200) == 1
    killed, other = (result_of(f"sweep/{trial['folder']}") for trial in trials())
    assert (killed["status"], other["status"]) == ("failed", "finished")
    assert "SIGKILL" in killed["error"]


def test_the_shipped_search_goes_on_where_it_stopped_and_names_the_best_by_validation(recsys):
    small = [*TOY_DATA, "tracking.mlflow=false", "hydra.sweeper.n_startup_trials=2"]
    command = ["-m", "+experiment=dlrm_search", *small, "run_dir=sweep"]
    assert recsys(*command, "hydra.sweeper.n_trials=2").returncode == 0
    done = recsys(*command, "hydra.sweeper.n_trials=3")
    assert (done.returncode, done.stderr, done.stdout.count("(from before)")) == (0, "", 2)
    best = max(trials(), key=lambda trial: result_of(f"sweep/{trial['folder']}")["valid"]["auc"])
    assert f"optimizer.lr={best['choices']['optimizer.lr']}" in done.stdout.partition("Best by validation auc")[2]
    stored = yaml.safe_load(Path("sweep", best["folder"], "config.yaml").read_text())
    assert (stored["name"], stored["optimizer"]["lr"]) == ("dlrm_search", best["choices"]["optimizer.lr"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=0,1 optimizer.lrr=1", "unknown key optimizer.lrr; did you mean optimizer.lr?"),
        ("model=dcn,dcnn", "there is no model named dcnn; did you mean dcn? (in the trial model=dcnn)"),
        ("optimizer.lr=interval(0,1)", "optimizer.lr: a grid cannot cover an interval"),
        ("seed=range(1000) data.seed=range(1000)", "the grid has 1,000,000 points"),
        ("seed=0,1 hydra.sweeper.n_jobs=0", "hydra.sweeper: n_jobs must be"),
        ("seed=0,1 hydra.sweeper.n_trials=3", "unknown key hydra.sweeper.n_trials; it comes with hydra/sweeper=optuna"),
        ("seed=0,1 trainer.epochs=1,2 run_dir=r/${seed}", "run_dir gives several trials the folder r/0"),
        ("seed=0,1 hydra.sweeper.n_jobs=2 strategy.cores=0", "hydra.sweeper.n_jobs divides the cores"),
        ("hydra/sweeper=optuna seed=0,1", "a search over seeds"),
        ("hydra/sweeper=optuna optimizer.lr=tag(log,interval(0,1))", "optimizer.lr: an interval must"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(recsys, arguments, message):
    done = recsys("-m", *arguments.split())
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {message}")
    assert done.stderr.count("\n") == 1
    assert not list(Path().iterdir())


def test_other_commands_run_each_point_in_turn_with_the_keys_of_swept_options(recsys):
    done = recsys("plan", "-m", "model=dcn,dcnv2", "model.cross_layers=1")
    assert [line.split()[1] for line in done.stdout.splitlines() if line.startswith("model")] == ["DCN:", "DCNv2:"]
