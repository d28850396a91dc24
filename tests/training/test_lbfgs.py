"""L-BFGS against scikit-learn, and against Newton's method in NumPy."""

import json
import signal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from recsys import RecsysError
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.data.sources import open_data
from tests.toys import all_rows, command, curve, result_of, saved_weights, wait_for, write_binary

LBFGS = ["model=logistic", "trainer=lbfgs", "tracking.mlflow=false"]
TABLE = ["data=table", "data.path=t.csv", "data.label=y", "data.categorical=[a,tags]", "data.dense=[x,z]"]
OPTIONS = [
    *LBFGS,
    *TABLE,
    "+data.features.tags.separator='|'",
    "data.standardize=false",
    "trainer.global_batch_size=250",
]
ROWS = 880  # that train


@pytest.fixture(autouse=True)
def _table(_in_a_fresh_folder):
    random = np.random.default_rng(0)
    a, x, z, offsets = random.zipf(1.5, 1100) % 40, random.normal(3, 20, 1100), *random.normal(size=(2, 1100))
    tags = ["|".join(random.choice(list("pqrs"), random.integers(4))) for _ in a]
    y = random.logistic(size=1100) < a % 3 - x / 20 + offsets
    columns = {"y": y * 1, "a": a, "tags": tags, "x": x, "z": z, "w": random.uniform(0, 3, 1100), "o": offsets}
    pl.DataFrame(columns).write_csv("t.csv")


def design(settings):
    data = open_data(settings.data, print)
    rows, blocks, at = all_rows(data.datasets["train"]), [], 0
    for feature in data.schema.features:
        ids = rows.ids[:, at : (at := at + feature.length)]
        counts = (ids[:, :, None] == np.arange(feature.size)).sum(axis=1)
        blocks.append(counts / (np.maximum(counts.sum(1, keepdims=True), 1) if settings.model.pooling == "mean" else 1))
    return np.hstack([*blocks, rows.dense]), rows


def coefficients(run_dir):
    saved = saved_weights(run_dir)
    names = "rows of weights.a", "rows of weights.tags", "/linear/kernel", "/linear/bias"
    return np.concatenate([saved[name].ravel() for name in names])


@pytest.mark.parametrize(("more", "c"), [("", 1), ("data.weight=w trainer.l2=0.01 model.pooling=mean", 100 / ROWS)])
def test_the_coefficients_are_those_of_scikit_learn(more, c):
    result = train_run(settings := compose([*OPTIONS, *more.split(), "run_dir=run"]))
    matrix, rows = design(settings)
    peer = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-12).fit(matrix, rows.labels, rows.weights)
    np.testing.assert_allclose(coefficients("run"), [*peer.coef_[0], *peer.intercept_], atol=1e-4, rtol=0)
    objectives = curve("run", "train/objective")
    assert list(objectives) == list(range(1, result["steps"] + 1))
    assert list(objectives.values()) == sorted(objectives.values(), reverse=True)
    assert result["stop_reason"] in ("converged", "no_progress")


@pytest.mark.parametrize("penalize_bias", [False, True])
def test_offsets_and_the_penalty_on_the_bias_give_newtons_solution(penalize_bias):
    more = ["data.offset=o", "data.weight=w", "trainer.l2=0.05", f"trainer.penalize_bias={penalize_bias}"]
    train_run(settings := compose([*OPTIONS, *more, "run_dir=run"]))
    matrix, rows = design(settings)
    matrix = np.hstack([matrix, np.ones((ROWS, 1))])
    penalty, w = np.diag([0.05] * (matrix.shape[1] - 1) + [0.05 * penalize_bias]), np.zeros(matrix.shape[1])
    for _ in range(20):
        p = expit(matrix @ w + rows.offsets)
        hessian = matrix.T * (rows.weights * p * (1 - p)) @ matrix / ROWS + penalty
        w -= np.linalg.solve(hessian, matrix.T @ (rows.weights * (p - rows.labels)) / ROWS + penalty @ w)
    np.testing.assert_allclose(coefficients("run"), w, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "strategy", ["strategy=mirrored strategy.workers=3 strategy.sharding=row_wise", "strategy=horovod"]
)
def test_several_workers_go_on_from_one_and_agree_with_it(recsys, strategy):
    options = [*OPTIONS, "data.weight=w"]
    train_run(compose([*options, "run_dir=one"]))
    train_run(compose([*options, "run_dir=several", "trainer.max_steps=8"]))
    done = recsys(*options, *strategy.split(), "run_dir=several")
    assert (done.returncode, done.stderr) == (0, "")
    np.testing.assert_allclose(coefficients("several"), coefficients("one"), atol=1e-4, rtol=0)
    objectives = curve("several", "train/objective")
    assert objectives[9] < objectives[8] < objectives[1]


def test_an_interrupted_run_restarts_from_its_last_coefficients(start):
    options = [*LBFGS, "data.rows=60000", "data.valid_rows=500", "data.test_rows=0", "run_dir=run"]
    process = start(*options, "trainer.l2=1e-9", "trainer.tolerance=0")
    wait_for(Path("run/metrics.jsonl").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait(100) == 130
    steps = result_of("run")["steps"]
    train_run(compose([*options, "trainer.l2=1e-9", f"trainer.max_steps={steps + 1}"]))
    objectives = curve("run", "train/objective")
    assert objectives[steps + 1] < objectives[steps]


def test_the_result_is_evaluated_predicted_and_exported(capsys):
    train_run(compose([*OPTIONS, "run_dir=run"]))
    pl.read_csv("t.csv")[-110:].write_csv("test.csv")
    capsys.readouterr()
    command("evaluate", run_dir="run", input="test.csv")
    assert json.loads(capsys.readouterr().out)["auc"] == pytest.approx(result_of("run")["test"]["auc"], abs=1e-6)
    command("predict", run_dir="run", input="t.csv", output="scores.csv")
    matrix, w = design(compose(OPTIONS))[0], coefficients("run")
    np.testing.assert_allclose(pl.read_csv("scores.csv")["score"][:ROWS], expit(matrix @ w[:-1] + w[-1]), atol=1e-5)
    command("export", run_dir="run", output="model")
    assert Path("model/saved_model.pb").exists()


def test_an_id_outside_its_table_is_named():
    write_binary(
        "set", np.int32([0, 1] * 50), np.zeros((100, 13), np.int32), np.full(100, 7, np.int32), vocab_sizes=[5]
    )
    with pytest.raises(RecsysError, match=r"feature C1.* 7 "):
        train_run(compose([*LBFGS, "data=binary", "data.path=set"]))


@pytest.mark.parametrize(
    "other", ["model=fm", "embedding.hash_tables=true", "embedding.dtype=bfloat16", "trainer.xla=true"]
)
def test_what_it_cannot_do_is_refused_by_name(other):
    with pytest.raises(RecsysError, match=other.partition("=")[0]):
        compose([*LBFGS, other])
