"""Whole runs with tasks."""

import base64
import json
import re
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.model import MODELS
from tests.toys import command, curve, result_of, saved_weights, train_in_one_launch

TABLE = (
    "data=table data.path=t.csv data.categorical=[user,city] data.dense=price data.group=city data.valid_fraction=0.2 "
    "trainer.global_batch_size=64 trainer.max_steps=6 optimizer.lr=0.03 tracking.mlflow=false"
)
CLICK, WATCH = "+tasks.click.label=click", "+tasks.watch={label:ms,kind:regression}"
# They are not in the order of the alphabet, which no step on the way may bring in.
TASKS = (
    f"{WATCH} {CLICK} +tasks.like={{label:like,given:click}} +tasks.log={{label:ms,kind:regression,transform:log1p}}"
)
MMOE = "model=mmoe model.embedding_dim=4 model.experts=3 model.expert_hidden=[8,8] model.top_hidden=[8]"
SIZES = {"embedding_dim": 4, "top_hidden": "[8]", "bottom_hidden": "[8]", "cross_layers": 1, "cross_rank": 2}
SIZES |= {"shared_hidden": "[8]", "expert_hidden": "[8,4]", "dropout": 0.2, "second_hidden": "[4]"}


@pytest.fixture(autouse=True)
def _file(_in_a_fresh_folder):
    random, rows = np.random.default_rng(0), 900
    user, price = random.integers(12, size=rows), random.normal(size=rows)
    click = random.logistic(size=rows) < 3 * (user % 2) - 1.5
    frame = pd.DataFrame({"user": user, "city": random.integers(3, size=rows), "price": price, "click": click})
    frame["like"] = pd.Series(click & (random.logistic(size=rows) < 3 * price)).where(click)
    frame["ms"] = pd.Series(20_000 * (1 + user % 3) + random.normal(0, 3000, rows)).where(random.random(rows) < 0.8)
    frame.to_csv("t.csv", index=False)


def settings_of(*keys):
    return compose(" ".join([TABLE, *keys]).split())


def train(*keys):
    return train_run(settings_of(*keys))


def small(model):
    return " ".join(
        [f"model={model}", *(f"model.{k}={v}" for k, v in SIZES.items() if k in MODELS[model].model_fields)]
    )


@pytest.mark.parametrize(
    "model",
    [
        "dlrm",
        "deepfm",
        "shared_bottom",
        "ple",
        "mmoe data.offset=price",
        "logistic trainer=lbfgs",
        "logistic data.offset=price",
    ],
)
def test_one_binary_task_gives_the_digest_of_data_label(model):
    name, _, more = model.partition(" ")
    plain, named = (train(small(name), more, label) for label in ("data.label=click", CLICK))
    assert named["weights_digest"] == plain["weights_digest"]
    assert plain["test"].items() <= named["test"]["tasks"]["click"].items()
    assert (named["test"]["auc"], named["test"]["logloss"]) == (plain["test"]["auc"], plain["test"]["logloss"])


@pytest.mark.parametrize("model", ["dlrm", "dcnv2", "fm", "deepfm", "shared_bottom", "mmoe", "ple"])
def test_a_task_of_weight_0_leaves_all_other_weights_as_if_it_were_absent(model):
    common = small(model), "trainer.eval_every_steps=1 trainer.clip_norm=0.5"
    train(*common, CLICK, WATCH, "run_dir=without")
    train(*common, "+tasks.like={label:like,weight:0}", CLICK, WATCH, "run_dir=with")
    without, beside = saved_weights("without"), saved_weights("with")
    assert len(beside) > len(without)
    rounding = 1e-6 * (model == "deepfm")  # whose vectors sum their gradients in another order
    for name, values in without.items():
        np.testing.assert_allclose(beside[name], values, 0, rounding, err_msg=name)


def test_each_task_is_learnt_and_every_door_gives_its_score(recsys):
    keys = [*TABLE.split(), *TASKS.split(), *MMOE.split(), "trainer.max_steps=150", "trainer.monitor=tasks.watch.rmse"]
    done = recsys(*keys, "tracking.mlflow=true", "run_dir=run")
    assert done.returncode == 0, done.stderr
    result, names = result_of("run"), ["watch", "click", "like", "log"]
    test = result["test"]["tasks"]
    assert list(test) == names
    assert min(test["click"]["auc"], test["like"]["gauc"]) > 0.7
    assert max(test["watch"]["rmse"], test["log"]["rmse"]) < 4500
    assert result["valid"]["tasks"]["watch"]["rmse"] == min(curve("run", "valid/tasks/watch/rmse").values())
    assert [sum(own["gate"].values()) for own in test.values()] == pytest.approx([1] * 4)
    assert f"{test['like']['gauc']:.4f}" in next(
        line for line in done.stdout.splitlines() if "like: AUC within" in line
    )

    (frame := pd.read_csv("t.csv")[-90:]).to_csv("test.csv", index=False)
    for rows in ({"split": "test"}, {"input": "test.csv"}):
        found = command("evaluate", run_dir="run", **rows)["tasks"]
        assert [found["log"]["mae"], found["like"]["logloss"]] == pytest.approx(
            [test["log"]["mae"], test["like"]["logloss"]], 1e-4
        )
    frame[["user", "city", "price"]].to_csv("new.csv", index=False)
    command("predict", run_dir="run", input="new.csv", output="scores.csv")
    scores, known = pd.read_csv("scores.csv"), frame["ms"].notna().to_numpy()
    assert list(scores) == [f"score_{name}" for name in names]
    assert roc_auc_score(frame["click"], scores["score_click"]) == pytest.approx(test["click"]["auc"])
    assert root_mean_squared_error(frame["ms"][known], scores["score_log"][known]) == pytest.approx(
        test["log"]["rmse"], 1e-4
    )
    assert (scores["score_like"] <= scores["score_click"]).all()
    with pytest.raises(RecsysError, match="the label is missing: there is no column named ms"):
        command("evaluate", run_dir="run", input="new.csv")

    uri = recsys("export", "run_dir=run", "output=model", "mlflow=true").stdout.split("MLflow: ")[1].strip()
    outputs = tf.saved_model.load("model").signatures["serving_default"].structured_outputs
    assert set(outputs) == {f"{kind}_{name}" for kind in ("score", "logit") for name in names}
    mlflow.set_tracking_uri(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")
    served, tracked = (
        mlflow.pyfunc.load_model(uri).predict(frame),
        mlflow.get_run(Path("run/mlflow-run-id").read_text().strip()),
    )
    mlflow.set_tracking_uri(None)
    np.testing.assert_allclose(served[list(scores)], scores, rtol=1e-4, atol=1e-6)
    assert tracked.data.metrics["test/tasks/like/auc"] == test["like"]["auc"]


def test_workers_backends_and_a_resume_give_the_same_result():
    common = TASKS, small("ple"), "model.batch_norm=true"
    whole = train(*common, "run_dir=whole")
    train(*common, "run_dir=parts trainer.max_steps=3")
    assert train(*common, "run_dir=parts")["weights_digest"] == whole["weights_digest"]
    train(*common, "run_dir=stock embedding=tf")
    train_in_one_launch(settings_of(*common, "run_dir=three strategy=mirrored strategy.workers=3"))
    for run in ("stock", "three"):
        for name, own in result_of(run)["valid"]["tasks"].items():
            metric = "rmse" if "rmse" in own else "logloss"
            assert own[metric] == pytest.approx(whole["valid"]["tasks"][name][metric], 2e-3)
            assert own["gate"] == pytest.approx(whole["valid"]["tasks"][name]["gate"], abs=2e-3)
    with pytest.raises(RecsysError, match=r"tasks\.click\.weight was 1\.0 and is now 2\.0"):
        train(*common, "run_dir=parts +tasks.click.weight=2")


def test_a_warm_start_keeps_the_scale_of_a_regression():
    first = train(WATCH, MMOE, "run_dir=first")
    frozen = "init_from=first optimizer=sgd optimizer.lr=1e-30 data.train_range=[0,99] data.valid_range=[630,810]"
    rmse = train(WATCH, MMOE, frozen)["valid"]["tasks"]["watch"]["rmse"]
    assert rmse == pytest.approx(first["valid"]["tasks"]["watch"]["rmse"])
    with pytest.raises(RecsysError, match="watch/log1p"):
        train(WATCH, MMOE, frozen, "+tasks.watch.transform=log1p")
    with pytest.raises(RecsysError, match="first has the tasks watch; list them in that order"):
        train(CLICK, WATCH, MMOE, frozen)


def test_a_row_without_weight_does_not_size_a_regression():
    frame = pd.read_csv("t.csv").assign(weight=1.0)
    frame.loc[0, ["ms", "weight"]] = 1e12, 0
    frame.to_csv("t.csv", index=False)
    assert train(WATCH, MMOE, "data.weight=weight")["valid"]["tasks"]["watch"]["rmse"] < 20_000


def test_a_sweep_ranks_by_a_tasks_metric_and_the_report_shows_each_task_and_its_gate(recsys, capsys):
    keys = [*TABLE.split(), CLICK, WATCH, *MMOE.split(), "trainer.monitor=tasks.watch.mae", "trainer.max_steps=40"]
    done = recsys("-m", *keys, "optimizer.lr=1e-5,0.03", "run_dir=sweep")
    best = json.loads(Path("sweep/sweep.json").read_text())["best"]
    assert (best["choices"], "Best by validation tasks.watch.mae" in done.stdout) == ({"optimizer.lr": "0.03"}, True)
    command("report", input="sweep", metric="tasks.watch.mae")
    table = pd.read_csv("sweep/report/report.csv")
    assert table["valid_tasks.watch.mae"][0] == pytest.approx(best["valid"]["tasks.watch.mae"])
    assert "click GAUC" in capsys.readouterr().out
    images = re.findall(r'<img alt="([^"]*)" src="[^,]*,([^"]*)"', Path("sweep/report/report.html").read_text())
    plots = {name[:10]: base64.b64decode(data).decode() for name, data in images}
    gate = result_of(Path("sweep", best["folder"]))["valid"]["tasks"]["watch"]["gate"]
    assert all(f">{text}<" in plots["The weight"] for pair in gate.items() for text in (pair[0], f"{pair[1]:.2f}"))
    assert ">click rate<" in plots["Click rate"]
    with pytest.raises(RecsysError, match=r"no run has tasks\.wach\.mae; did you mean tasks\.watch\.mae"):
        command("report", input="sweep", metric="tasks.wach.mae")
    train(WATCH, "model=logistic run_dir=alone")
    command("report", input="alone")
    assert "watch RMSE" in capsys.readouterr().out
