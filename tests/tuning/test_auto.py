"""`recsys auto`, on tables small enough that a candidate takes a fraction of a second."""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recsys
from recsys import RecsysError
from recsys.commands.train import train
from recsys.composition import compose
from recsys.reports.finding import find_runs
from recsys.runs.folder import RunFolder
from recsys.tuning import race, search
from recsys.tuning.candidates import DEEP, FM, GIVEN, Candidate, Candidates
from recsys.tuning.command import auto
from recsys.tuning.experiment import experiment_of
from recsys.tuning.shape import look
from tests.events import logs
from tests.toys import command, result_of, wait_for

DATA = ["data.path=train.csv", "data.valid_path=valid.csv", "data.test_path=test.csv", "data.label=click"]
QUIET = "tracking.mlflow=false"


def table(rows, seed):
    """No sum of one effect for each column predicts its label."""
    random = np.random.default_rng(seed)
    user, item, price = random.integers(10, size=rows), random.integers(8, size=rows), random.normal(size=rows)
    click = random.logistic(size=rows) < 3 * ((user + item) % 2) - 2 + price / 2
    return pd.DataFrame({"user": user, "item": item, "price": price, "click": click * 1})


def write_tables():
    for seed, (split, rows) in enumerate({"train": 1200, "valid": 400, "test": 400}.items()):
        table(rows, seed).to_csv(f"{split}.csv", index=False)


def settings_of(*keys):
    return compose(["data=table", *DATA, QUIET, *keys])


def record_of(run_dir):
    return json.loads(Path(run_dir, "race/auto.json").read_text())


def figures(run_dir):
    return [(one["candidate"], one["l2"], one["valid"], one["won"]) for one in record_of(run_dir)["leaderboard"]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with contextlib.chdir(root := tmp_path_factory.mktemp("auto")):
        write_tables()
        recsys.auto("train.csv", "click", [QUIET], "run", valid="valid.csv", test="test.csv")
    return root


@pytest.fixture
def raced(runs):
    shutil.copytree(runs, ".", dirs_exist_ok=True)


def test_the_winner_beats_both_baselines_and_is_an_ordinary_run(runs, raced, capsys):
    result = auto(settings_of("run_dir=run"))
    shown, aucs = capsys.readouterr().out, {name: valid["auc"] for name, _, valid, _ in reversed(figures("run"))}
    assert all(word in shown for word in ("constant", "logistic", "* ", "is finished"))
    assert ("Racing" in shown, "`recsys auto`" in shown) == (False, False)
    assert pytest.approx(0.5) == aucs["constant"] < aucs["logistic"] < result["valid"]["auc"] - 0.1
    assert [valid["auc"] for *_, valid, won in figures("run") if won] == [result["valid"]["auc"]]
    assert command("evaluate", run_dir="run", input="test.csv")["auc"] == pytest.approx(result["test"]["auc"])
    command("export", run_dir="run", output="model")
    assert [path.name for path in find_runs(["."])[0]] == ["run"]
    assert len(find_runs(["run/race"])[0]) == len(figures("run")) - 1
    command("report", input="run/race", output="report")
    assert not list(Path("run/race").glob("*/checkpoints"))


def test_its_experiment_trains_the_same_weights_without_it(runs, raced):
    Path("mine/experiment").mkdir(parents=True)
    shutil.copy("run/experiment.yaml", "mine/experiment/won.yaml")
    by_file = train(compose(["+experiment=run/experiment.yaml", "run_dir=again"]))
    by_name = recsys.train(overrides=["+experiment=won"], config_dir="mine").result
    for result in (by_file, by_name):
        assert (result["weights_digest"], result["test"]) == (
            result_of("run")["weights_digest"],
            result_of("run")["test"],
        )


def test_the_next_day_continues_the_winner(runs, raced):
    table(500, 9).to_csv("next.csv", index=False)
    result = train(compose(["continue_from=run", "data.path=next.csv", "run_dir=next"]))
    assert result["before"]["auc"] > 0.7
    assert result["steps"] - result["start_step"] == -(-400 // 64)  # one epoch
    settings = RunFolder("next").read_settings()
    assert (settings.schedule.kind, settings.optimizer.lr, settings.trainer.keep_best) == ("constant", 0.0005, True)
    auto(settings_of("run_dir=run", "next_day=[optimizer.lr=0.002]"))
    settings = compose(["continue_from=run", "data.path=next.csv"])
    assert (settings.schedule.kind, settings.optimizer.lr, settings.trainer.epochs) == ("constant", 0.002, 1)


def test_it_resumes_when_killed_and_the_test_labels_change_nothing(runs, start):
    write_tables()
    table(400, 2).assign(click=lambda rows: 1 - rows.click).to_csv("test.csv", index=False)
    for count, number in ((3, signal.SIGKILL), (7, signal.SIGINT)):
        process = start("auto", *DATA, QUIET, "run_dir=run")
        wait_for(lambda count=count: len(list(Path("run/race").glob("*/result.json"))) >= count)
        os.kill(process.pid, number)
        stdout, _ = process.communicate()
    assert (process.returncode, "To resume the race" in stdout) == (130, True)
    first = min(Path("run/race").glob("*/result.json"), key=os.path.getmtime)
    written = first.stat().st_mtime_ns
    Path("train.csv").rename("moved.csv")
    result = auto(settings_of("run_dir=run", "data.path=moved.csv"))
    assert len(list(Path("run/race").glob("*/result.json"))) == len(figures("run")) - 1
    assert first.stat().st_mtime_ns == written
    assert (result["weights_digest"], figures("run")) == (
        result_of(runs / "run")["weights_digest"],
        figures(runs / "run"),
    )
    assert result["test"]["auc"] == pytest.approx(1 - result_of(runs / "run")["test"]["auc"])
    assert {result_of(path.parent)["test"] for path in Path("run/race").glob("*/result.json")} == {None}


def test_other_settings_and_other_files_in_the_folder_are_refused(runs, raced):
    with pytest.raises(RecsysError, match="run holds a race with other settings: seed was 0 and is now 1"):
        auto(settings_of("run_dir=run", "seed=1"))
    Path("mine").mkdir()
    Path("mine/experiment.yaml").write_text("mine")
    with pytest.raises(RecsysError, match="holds files that auto would replace"):
        auto(settings_of("run_dir=mine"))
    shutil.rmtree("run/race")
    with pytest.raises(RecsysError, match="holds a run that auto did not start"):
        auto(settings_of("run_dir=run"))
    assert [(path.name, path.read_text()) for path in Path("mine").iterdir()] == [("experiment.yaml", "mine")]


def test_a_failed_start_may_be_corrected_and_the_test_put_off_and_noise_is_called_noise(capsys):
    write_tables()
    table(400, 1).assign(click=0).to_csv("valid.csv", index=False)
    keys = "run_dir=run", "trainer.max_seconds=0.001"
    with pytest.raises(RecsysError, match=r"use trainer\.monitor=logloss"):
        auto(settings_of(*keys))
    assert auto(settings_of(*keys, "trainer.monitor=logloss", "trainer.test=false"))["test"] is None
    assert auto(settings_of(*keys, "trainer.monitor=logloss"))["test"]["rows"] == 400
    shown = capsys.readouterr().out
    assert ("no better than a constant" in shown, "`recsys auto`" in shown) == (True, False)


def test_on_a_large_file_it_races_on_a_sample_and_a_budget_cuts_the_race_short(monkeypatch):
    write_tables()
    monkeypatch.setattr(race, "_FEWEST_ROWS", 300)
    keys = "trainer.max_seconds=0.001", "model=fm", "strategy=multiworker", "strategy.workers=2", "run_dir=run"
    result = auto(settings_of(*keys))
    assert sorted(name for name, *_ in figures("run")) == [GIVEN, "constant", "logistic", DEEP]
    assert {result_of(path.parent)["valid"]["rows"] for path in Path("run/race").glob("*/result.json")} == {300}
    assert (result["valid"]["rows"], result["test"]["rows"], result["workers"]) == (400, 400, 2)
    assert RunFolder("run").read_settings().data.sample_rows is None
    assert "left no time for" in record_of("run")["notes"][0]


def test_it_takes_an_event_log_with_several_tasks_and_hash_tables(monkeypatch):
    monkeypatch.setattr(search, "_MOST_MOVES", 1)
    logs.write(*logs.made_up(rows=600))
    keys = "data=table data.path=log data.time=time data.split=time data.categorical=[user,item] "
    keys += "+data.histories.seen={of:item,by:user,keep_last:3} +tasks.click.label=click "
    keys += "+tasks.when={label:time,kind:regression} data.encoding=raw embedding.hash_tables=true run_dir=run"
    result = auto(compose([*keys.split(), QUIET]))
    assert {"din", "mmoe"} <= {name for name, *_ in figures("run")}
    assert result["test"]["tasks"].keys() == {"click", "when"}


def test_the_encodings_follow_the_data_and_keep_what_is_given():
    rare = np.random.default_rng(0).random(20_000) * (np.arange(20_000) % 20 == 0)
    table(20_000, 0).assign(rare=rare, own=rare).to_csv("train.csv", index=False)
    keys = ["data=table", "data.path=train.csv", "data.label=click", "+data.features.own.pieces=4"]
    encodings = look(compose(keys), print).encodings
    assert [*encodings] == ["buckets", "pieces", "standardized"]
    own = {name: one.get("buckets") for name, one in encodings["buckets"]["features"].items()}
    assert (encodings["buckets"]["buckets"], own) == (32, {"own": None, "rare": 256})
    assert look(compose([*keys, "data.buckets=5", "data.min_count=3"]), print).encodings == {"": {}}


@pytest.mark.parametrize(
    "keys",
    [
        ["+data.features.${1e5} é.missing_values=['1e5','\\${x}','2022-05-05']", "embedding=tf", "seed=3"],
        ["+tasks.b={label:click,weight:2}", "+tasks.a={label:click,at_least:1}", "data.features={}"],
        ["model=dcnv2", "optimizer=adagrad", "schedule=plateau", "embedding_schedule=cosine", "strategy=mirrored"],
        ["~model", "+model={_target_:tests.models.custom.Mine,width:3}"],
    ],
)
def test_an_experiment_holds_exactly_the_settings(keys):
    write_tables()
    given = settings_of(*keys, "name=auto")
    candidates = Candidates(given, compose(), look(settings_of(), print))
    ensemble = Candidate(DEEP, "buckets", 100, others=((Candidate(FM, "buckets", 3), 0.5),))
    for settings in (given, candidates.settings(ensemble, 300)):
        Path("won.yaml").write_text(experiment_of(settings))
        again = compose(["+experiment=won.yaml"])
        assert (again, list(again.tasks)) == (settings, list(settings.tasks))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([], "data.path is not set"),
        (["data.path=none.csv", "data.label=click"], "none.csv"),
        (["data.path=train.csv"], "data.label is not set"),
        (["data.path=train.csv", "data.label=click", "data.valid_fraction=0"], "ranks its candidates on validation"),
        ([*DATA, "-m", "seed=0,1"], "auto is a search itself"),
        ([*DATA, "next_day=[model.dropout=0.1]"], "auto chooses the model, so next_day cannot"),
        ([*DATA, "strategy=pipeline"], "auto does not work with strategy=pipeline"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(recsys, keys, message):
    write_tables()
    done = recsys("auto", *keys, "run_dir=run")
    assert (done.returncode, message in done.stderr, done.stderr.count("\n")) == (1, True, 1), done.stderr
    assert not Path("run").exists()
