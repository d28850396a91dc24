import math

import keras
import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from recsys.evaluation import ranking
from recsys.tasks import BINARY


@pytest.mark.parametrize("seed", range(20))
def test_metrics_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    rows = 2_500_000 if seed == 0 else int(random.integers(2, 3000))
    logits = random.normal(size=rows).round(seed % 4).astype(np.float32)  # rounding makes ties
    clicked = random.random(rows) < expit(logits)
    clicked[:2] = True, False
    found, p = BINARY.measure(clicked, logits), expit(logits.astype(np.float64))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(clicked, logits), abs=1e-9)
    assert found["logloss"] == pytest.approx(metrics.log_loss(clicked, p), abs=1e-9)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(clicked, p > 0.5), abs=1e-9)
    baseline = metrics.log_loss(clicked, np.full(rows, clicked.mean()))
    assert found["normalized_entropy"] == pytest.approx(found["logloss"] / baseline, abs=1e-9)
    assert (found["rows"], found["mean_prediction"], found["mean_label"]) == pytest.approx(
        (rows, p.mean(), clicked.mean())
    )


def test_logits_too_large_for_a_probability_keep_their_order_and_their_loss():
    found = BINARY.measure(np.array([False, True, True]), np.array([900, 1000, 900], np.float32))
    assert (found["auc"], found["logloss"]) == (0.75, 300)


def test_one_class_has_no_auc():
    found = BINARY.measure(np.zeros(4, bool), np.zeros(4, np.float32))
    assert (found["auc"], found["normalized_entropy"], found["logloss"]) == (None, None, pytest.approx(math.log(2)))


@pytest.mark.parametrize("seed", range(10))
def test_weights_and_groups_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    logits = random.normal(size=400).round(seed % 3).astype(np.float32)
    clicked, groups = random.random(400) < expit(logits), random.integers(60, size=400)
    weights = random.choice(np.float32([0, 0.25, 1, 7.5]), 400)
    found, p = BINARY.measure(clicked, logits, weights, groups), expit(logits.astype(np.float64))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(clicked, logits, sample_weight=weights))
    assert found["logloss"] == pytest.approx(metrics.log_loss(clicked, p, sample_weight=weights))
    mixed = [own for own in ((groups == group) & (weights > 0) for group in range(60)) if len(set(clicked[own])) == 2]
    aucs = [metrics.roc_auc_score(clicked[own], logits[own], sample_weight=weights[own]) for own in mixed]
    assert found["gauc"] == pytest.approx(np.average(aucs, weights=[weights[own].sum() for own in mixed]))


@pytest.mark.parametrize("seed", range(6))
def test_the_other_measures_agree_with_their_references(seed, monkeypatch):
    monkeypatch.setattr(ranking, "_CHUNK_ROWS", 50)
    random = np.random.default_rng(seed)
    logits = random.normal(-3, 3, 600).round(1 + seed % 3).astype(np.float32)
    clicked, weights = random.random(600) < expit(logits), random.choice(np.float32([0, 0.5, 3]), 600)
    for given in (weights, None):
        found = BINARY.measure(clicked, logits, given)
        assert found["pr_auc"] == pytest.approx(metrics.average_precision_score(clicked, logits, sample_weight=given))
        thresholded = keras.metrics.AUC(num_thresholds=8000)(clicked, expit(logits), given)
        assert found["thresholded_auc"] == pytest.approx(float(thresholded), abs=2e-5)
    pairs = (np.sign(logits[clicked][:, None] - logits[~clicked]) + 1) / 2
    delong = sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))
    assert found["auc_standard_error"] == pytest.approx(math.sqrt(delong), rel=1e-5)
    order = np.argsort(logits)
    bins = np.split(order, np.cumsum([row["rows"] for row in found["calibration"]])[:-1])
    assert [len(own) for own in bins] == pytest.approx([60] * 10, abs=12)
    for row, own in zip(found["calibration"], bins, strict=True):
        assert (row["mean_prediction"], row["mean_label"]) == pytest.approx(
            (expit(logits[own]).mean(), clicked[own].mean()), rel=1e-5
        )
