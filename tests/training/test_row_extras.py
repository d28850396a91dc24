"""Weights, offsets and groups, from a table's columns to the loss and the metrics."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from recsys.commands.train import train as train_run
from recsys.composition import compose
from tests.toys import TOY_MODEL, as_text, curve, result_of, saved_weights

TABLE = ["data=table", "data.label=y", "data.categorical=[a,tags]", "+data.features.tags.separator='|'"]
REST = [*TOY_MODEL, "model=dcnv2", "optimizer=sgd", "trainer.max_steps=4", "tracking.mlflow=false"]
RANDOM = np.random.default_rng(0)
OFFSETS = RANDOM.normal(0, 30, 60).round(2)
LABELS = RANDOM.logistic(size=60) * 30 < OFFSETS
ROWS = [[str(int(LABELS[i])), "pqr"[i % 3], "x|y"[: 1 + i % 4], str(i % 3 + 1), str(OFFSETS[i])] for i in range(60)]


def arguments(name, rows):
    Path(name).write_text(as_text([["y", "a", "tags", "w", "o"], *rows]))
    return [*TABLE, *REST, f"data.path={name}", f"data.valid_path={name}", f"run_dir=run-{name}"]


def test_a_weight_counts_as_that_many_copies_of_the_row_on_any_number_of_workers(recsys):
    copies = [row for row in ROWS for _ in range(int(row[3]))]
    # The loss is divided by the number of rows, which the copies double.
    copied = train_run(compose([*arguments("copies", copies), "optimizer.lr=0.2"]))
    done = recsys(
        *arguments("weighted", ROWS), "optimizer.lr=0.1", "data.weight=w", "strategy=mirrored", "strategy.workers=2"
    )
    assert (done.returncode, done.stderr) == (0, "")
    for key in ("auc", "pr_auc", "logloss", "accuracy", "mean_label"):
        assert result_of("run-weighted")["valid"][key] == pytest.approx(copied["valid"][key], abs=1e-5)
    expected = saved_weights("run-copies")
    for name, values in saved_weights("run-weighted").items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5)


def test_an_offset_joins_the_logit_in_training_and_scoring_and_groups_give_gauc():
    result = train_run(compose([*arguments("t", ROWS), "optimizer.lr=1e-9", "data.offset=o", "data.group=a"]))
    within = np.mean([roc_auc_score(LABELS[i::3], OFFSETS[i::3]) for i in range(3)])
    assert (result["valid"]["auc"], result["valid"]["gauc"]) == pytest.approx(
        (roc_auc_score(LABELS, OFFSETS), within), abs=0.02
    )
    loss = np.logaddexp(0, np.where(LABELS, -OFFSETS, OFFSETS)).mean()
    assert result["valid"]["logloss"] == pytest.approx(loss, rel=0.1)
    assert curve("run-t", "train/loss")[4] == pytest.approx(result["valid"]["logloss"], rel=1e-4)
