"""Losses, gates and heads against float64 NumPy, and metrics against scikit-learn."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, huber, softmax
from sklearn import metrics

from recsys import RecsysError
from recsys.composition import compose
from recsys.config.tasks import TaskSettings
from recsys.models import Schema
from recsys.models.checks import probe_context
from recsys.models.factory import create_model
from recsys.models.outputs import TaskOutputs
from recsys.tasks import task_of
from tests.models.test_models import mlp

SCHEMA, CONTEXT = Schema.numbered(2, [(5, 1), (5, 3)]), probe_context(training=False)
TASKS = {
    "click": TaskSettings(label="a"),
    "like": TaskSettings(label="b", given="click", weight=2.0),
    "buy": TaskSettings(label="c", given="like", weight=0.5),
    "watch": TaskSettings(label="d", kind="regression"),
    "spend": TaskSettings(label="e", kind="regression", transform="log1p", loss="huber", huber_delta=0.5, weight=3.0),
    "idle": TaskSettings(label="f", weight=0.0),
}


def drawn(seed, rows=400):
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=(rows, 6)).astype(np.float32)
    labels[:, 3:5] = random.lognormal(3, 1, (rows, 2))
    labels[random.random(labels.shape) < 0.2] = np.nan
    return labels, random.normal(0, 2, labels.shape).astype(np.float32), random


@pytest.mark.parametrize("seed", range(3))
def test_scores_and_losses(seed):
    (labels, raw, _), task, outputs = drawn(seed), task_of(TASKS), TaskOutputs(TASKS)
    for name, scale in task.fit_scale(labels, np.ones(len(labels))).items():
        outputs.scales[name].assign(scale)
    logits = outputs(tf.constant(raw), context=CONTEXT)

    y, z = labels.astype(float), raw.astype(float)
    p = np.cumprod(expit(z[:, :3]), axis=1)
    fitted = np.stack([y[:, 3], np.log1p(y[:, 4])], axis=1)
    mean, deviation = np.nanmean(fitted, axis=0), np.nanstd(fitted, axis=0)
    values = mean + deviation * z[:, 3:5]
    scores = np.c_[p, values[:, 0], np.expm1(values[:, 1].clip(0)), expit(z[:, 5])]
    for found in (task.scores(logits.numpy()), task.score_tensor(logits)):
        np.testing.assert_allclose(found, scores, rtol=2e-4, atol=1e-5)
    errors = (values - fitted) / deviation
    losses = np.c_[
        -y[:, :3] * np.log(p) - (1 - y[:, :3]) * np.log1p(-p), errors[:, 0] ** 2 / 2, huber(0.5, errors[:, 1])
    ]
    expected = np.nansum(losses * [1, 2, 0.5, 1, 3], axis=1)
    np.testing.assert_allclose(task.losses(tf.constant(labels), logits, outputs.scales), expected, rtol=1e-4, atol=1e-5)


def test_a_product_of_extreme_probabilities_has_a_finite_loss_and_gradient():
    tasks = {name: TASKS[name] for name in ("click", "like")}
    raw = tf.constant([[200.0, 200.0], [-200.0, -200.0], [200.0, -200.0]])
    with tf.GradientTape() as tape:
        tape.watch(raw)
        logits = TaskOutputs(tasks)(raw, context=CONTEXT)
        loss = task_of(tasks).losses(tf.constant([[np.nan, 0], [np.nan, 1], [np.nan, 1]]), logits, {})
    np.testing.assert_allclose(loss, [2 * (200 - np.log(2)), 800, 400], rtol=1e-6)
    np.testing.assert_allclose(tape.gradient(loss, raw), [[1, 1], [-2, -2], [0, -2]], atol=1e-4)


def test_metrics():
    (labels, logits, random), task = drawn(0), task_of(TASKS)
    weights, groups = random.random(len(labels), np.float32), random.integers(3, size=len(labels))
    found, scores = task.measure(labels, logits, weights, groups), task.scores(logits)
    for i, (name, own) in enumerate(found["tasks"].items()):
        known = ~np.isnan(labels[:, i])
        y, p, w, g = labels[known, i], scores[known, i], weights[known].astype(float), groups[known]
        peers = {"auc": metrics.roc_auc_score, "logloss": metrics.log_loss}
        if TASKS[name].kind == "regression":
            peers = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
        else:
            each = [metrics.roc_auc_score(y[g == n], p[g == n], sample_weight=w[g == n]) for n in range(3)]
            assert own["gauc"] == pytest.approx(np.average(each, weights=np.bincount(g, w)))
        assert own["rows"] == known.sum()
        assert [own[key] for key in peers] == pytest.approx([peer(y, p, sample_weight=w) for peer in peers.values()])
    assert found["auc"] == pytest.approx(np.mean([own["auc"] for own in found["tasks"].values() if "auc" in own]))
    labels[:, [0, 3]] = np.nan
    found = task.with_notes(task.measure(labels, logits), grouped=False)
    assert (found["auc"], found["tasks"]["watch"]["rmse"], found["tasks"]["click"]["rows"]) == (None, None, 0)


def built(overrides, tasks="abc"):
    """Returns a model with random weights, those in float64, inputs, and its logits and gates for them."""
    settings = compose([*overrides.split(), *(f"+tasks.{name}.label={name}" for name in tasks)])
    model, random = create_model(settings.model, SCHEMA, 0, settings.tasks), np.random.default_rng(0)
    w = {name: v.assign(random.normal(0, 0.4, v.shape)).numpy().astype(float) for name, v in model.variables().items()}
    dense, vectors = (random.normal(size=(9, n)).astype(np.float32) for n in (2, sum(model.vector_widths.values())))
    gates = {}
    logits = model(dense, vectors, context=dataclasses.replace(CONTEXT, gates=gates))
    return model, w, dense, vectors, logits, gates


PARTS = {"a": "task", "b": "task.b", "c": "task.c", "": "shared"}


def towers(w, inputs):
    hidden = {task: mlp(w, f"towers/hidden/{task}", x) for task, x in zip(map(PARTS.get, "abc"), inputs, strict=True)}
    return np.hstack(
        [x @ w[f"towers/logit/{task}/kernel"] + w[f"towers/logit/{task}/bias"] for task, x in hidden.items()]
    )


def expert(w, level, number, x):
    own, name = slice(5 * number, 5 * number + 5), f"level{level}/experts/trained/layers"
    first = w[f"{name}/0/kernel"][:, own] if level == 1 else w[f"{name}/0/kernel"][number]
    x = np.maximum(x @ first + w[f"{name}/0/bias"][own], 0)
    return np.maximum(x @ w[f"{name}/1/kernel"][number] + w[f"{name}/1/bias"][own], 0)


@pytest.mark.parametrize(
    ("overrides", "levels", "own"),
    [("model=mmoe model.experts=2", 1, 0), *((f"model=ple model.levels={n}", n, 2) for n in (1, 2, 3))],
)
def test_experts_and_gates(overrides, levels, own):
    _, w, dense, vectors, logits, gates = built(f"{overrides} model.expert_hidden=[5,5] model.embedding_dim=3")
    inputs = dict.fromkeys(["a", "b", "c", ""], np.hstack([vectors, dense]))
    owners = ["", "", *"a" * own, *"b" * own, *"c" * own]
    for level in range(1, levels + 1):
        outputs = [expert(w, level, number, inputs[owner]) for number, owner in enumerate(owners)]
        weights = {}
        for reader in list(inputs)[: 3 if level == levels else 4]:
            weights[reader] = softmax(inputs[reader] @ w[f"level{level}/gates/{PARTS[reader]}/kernel"], axis=1)
            chosen = [one for one, owner in zip(outputs, owners, strict=True) if owner in ("", reader) or not reader]
            inputs[reader] = np.einsum("re,erw->rw", weights[reader], np.array(chosen))
    np.testing.assert_allclose(logits, towers(w, [inputs[task] for task in "abc"]), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose([gates[task] for task in "abc"], [weights[task] for task in "abc"], atol=1e-5)


def test_shared_bottom():
    _, w, dense, vectors, logits, _ = built("model=shared_bottom model.shared_hidden=[7,5]")
    np.testing.assert_allclose(
        logits, towers(w, [mlp(w, "bottom", np.hstack([vectors, dense]))] * 3), rtol=1e-4, atol=1e-4
    )


def test_experts_take_one_product_a_layer_however_many_they_are():
    def products(experts):
        model, _, dense, vectors, *_ = built(f"model=mmoe model.experts={experts} model.expert_hidden=[5,5]")
        graph = (
            tf.function(lambda: model(dense, vectors, context=CONTEXT), autograph=False).get_concrete_function().graph
        )
        return sum("MatMul" in op.type for op in graph.get_operations())

    assert products(2) == products(9)


def test_a_last_layer_is_repeated_and_additive_terms_are_each_tasks_own():
    _, w, dense, vectors, logits, _ = built("model=mlp model.top_hidden=[5]")
    top = mlp(w, "top", np.hstack([vectors, dense]))
    expected = [top @ w[f"logit{task}/kernel"] + w[f"logit{task}/bias"] for task in ("", ".b", ".c")]
    np.testing.assert_allclose(logits, np.hstack(expected), rtol=1e-4, atol=1e-5)

    for name in ("fm", "deepfm"):
        model, w, dense, vectors, logits, _ = built(f"model={name} model.embedding_dim=3")
        parts = dict(
            zip(model.vector_widths, np.split(vectors, np.cumsum([*model.vector_widths.values()]), 1), strict=False)
        )
        for i, task in enumerate(("", ".b", ".c")):
            own = task if name == "fm" else ""
            x = np.hstack([parts[f"vectors{own}"].reshape(9, 2, 3), dense[:, :, None] * w[f"scaled{own}/vectors"]])
            pairs = sum(x[:, j] * x[:, k] for j in range(4) for k in range(j)) @ w.get(
                f"pairs{task}/weights", np.ones((3, 1))
            )
            total = (
                pairs
                + parts[f"weights{task}"].sum(1, keepdims=True)
                + dense @ w[f"linear{task}/kernel"]
                + w[f"linear{task}/bias"]
            )
            total += mlp(w, "top", x.reshape(9, -1)) @ w[f"deep{task}/kernel"] if name == "deepfm" else 0
            np.testing.assert_allclose(logits[:, i], total[:, 0], rtol=1e-3, atol=1e-3)


def test_a_users_model_ends_in_a_layer_or_gives_a_logit_for_each_task_or_is_refused():
    target = "model=mlp model._target_=tests.models.custom."
    assert [built(target + name)[4].shape for name in ("TwoWidths", "OwnLogits")] == [(9, 3)] * 2
    assert built(f"{target}SummedFilms", "a")[4].shape == (9, 1)
    with pytest.raises(RecsysError, match=r"^SummedFilms cannot predict 3 tasks: it gives \(1,\) a row"):
        built(f"{target}SummedFilms")
