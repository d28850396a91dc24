"""DIN and BST against their papers' equations, and the fused attention against its stock twin."""

import numpy as np
import pytest
import tensorflow as tf

from recsys.composition import compose
from recsys.models import Dice, Feature, Schema, TargetAttention
from recsys.models.attention import Sigmoid
from recsys.models.factory import create_model
from tests.models.test_models import context
from tests.toys import result_of, train

ROWS, LENGTH = 7, 3
SCHEMA = Schema(
    2,
    (
        Feature("item", 9),
        Feature("kind", 9),
        Feature("items", 9, LENGTH, True, "item", "items"),
        Feature("kinds", 9, LENGTH, True, "kind", "items"),
    ),
)


def dice(w, name, x):
    p = 1 / (1 + np.exp((w[f"{name}/mean"] - x) / np.sqrt(w[f"{name}/variance"] + 1e-8)))
    return p * x + (1 - p) * w[f"{name}/alpha"] * x


def linear(w, name, x):
    return x @ w[f"{name}/kernel"] + w.get(f"{name}/bias", 0)


def leaky(x):
    return np.maximum(x, 0.01 * x)


def din(w, query, events):
    total = np.zeros_like(query)
    for key in events:
        hidden = linear(w, "items.read", np.r_[query, key, query - key, query * key])
        total += linear(w, "items.read/layers/0", dice(w, "items.read/activations/0", hidden)) * key
    return total


def bst(w, query, events):
    def norm(number, x):
        own = f"items.read/layers/0/norms/{number}"
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w[f"{own}/scale"] + w[
            f"{own}/shift"
        ]

    x, layer = np.vstack([*events, query]) + w["items.read/places"][-1 - len(events) :], "items.read/layers/0"
    heads = []
    for q, k, v in zip(*(np.split(linear(w, f"{layer}/projections/{i}", x), 2, axis=1) for i in range(3)), strict=True):
        scores = np.exp(q @ k.T / np.sqrt(q.shape[1]))
        heads.append(scores / scores.sum(axis=1, keepdims=True) @ v)
    x = norm(0, x + linear(w, f"{layer}/mix", np.hstack(heads)))
    x = norm(1, x + linear(w, f"{layer}/contract", leaky(linear(w, f"{layer}/expand", x))))
    return np.r_[np.zeros((LENGTH - len(events)) * len(query)), x.ravel()]


@pytest.mark.parametrize("stock_ops", [False, True])
@pytest.mark.parametrize(("name", "read"), [("din", din), ("bst", bst)])
def test_a_model_computes_its_equation_whatever_the_padding_holds(name, read, stock_ops):
    keys = [f"model={name}", "model.embedding_dim=2", "model.top_hidden=5", *["model.heads=2"] * (name == "bst")]
    random, model = np.random.default_rng(0), create_model(compose(keys).model, SCHEMA, 0)
    w = {
        name: one.assign(random.normal(0, 0.4, one.shape) ** (1 + name.endswith("variance"))).numpy().astype(float)
        for name, one in model.variables().items()
    }
    dense, query, items, kinds = (random.normal(size=(ROWS, *n)) for n in ([2], [4], [LENGTH, 2], [LENGTH, 2]))
    mask = np.arange(LENGTH) >= np.arange(ROWS)[:, None] % (LENGTH + 1)
    found = [read(w, query[row], np.hstack([items[row], kinds[row]])[mask[row]]) for row in range(ROWS)]
    hidden = linear(w, "top1/steps/0", np.hstack([query, found, dense]))
    expected = linear(w, "logit", dice(w, "top1/steps/1", hidden) if name == "din" else leaky(hidden))[:, 0]
    inputs = np.hstack([dense, mask]), np.hstack([query, query, items.reshape(ROWS, -1), kinds.reshape(ROWS, -1)])
    logits = model(*(one.astype(np.float32) for one in inputs), context=context(ROWS, stock_ops=stock_ops))
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-5)


def test_dice_takes_its_statistics_from_the_real_rows():
    block, x = Dice(), tf.constant([[1.0], [5.0], [1000.0]])
    found = block(x, context=context(3, True, mask=[1, 1, 0]))[:2, 0]
    np.testing.assert_allclose(found, [1 / (1 + np.e), 5 / (1 + 1 / np.e)], rtol=1e-6)
    assert (float(block.mean[0]), float(block.variance[0])) == pytest.approx((0.3, 0.9 + 0.8))


@pytest.mark.parametrize("seed", range(16))
def test_the_fused_attention_matches_its_stock_twin(seed):
    random = np.random.default_rng(seed)
    rows, length, width, hidden = (
        int(random.integers(low, high)) for low, high in [(5, 70), (1, 16), (1, 40), (1, 40)]
    )
    history, query = (tf.constant(random.normal(size=(rows, *n)), tf.float32) for n in ([length, width], [width]))
    mask = tf.constant(random.random((rows, length)) < [0.7, 1, 0.2, 0][seed // 4], tf.float32)
    real, upstream = np.arange(rows) < rows - seed % 3, tf.constant(random.normal(size=query.shape), tf.float32)

    def results(stock_ops):
        block, own = TargetAttention([hidden], [Dice, Sigmoid][seed % 2]), np.random.default_rng(seed)
        block(history, mask, query, context=context(rows))
        weights = [one for one in block.variables().values() if one.trainable]
        for one in weights:
            one.assign(own.normal(0, 0.3, one.shape))
        with tf.GradientTape() as tape:
            tape.watch([history, query])
            result = block(history, mask, query, context=context(rows, True, mask=real, stock_ops=stock_ops))
        gradients = tape.gradient(result, [history, query, *weights], upstream)
        scored = block(history, mask, query, context=context(rows, stock_ops=stock_ops))
        return [result, *gradients, scored, *block.variables().values()]

    for fused, stock in zip(results(False), results(True), strict=True):
        assert np.isfinite(fused).all()
        np.testing.assert_allclose(fused, stock, rtol=1e-3, atol=2e-5 * (1 + np.abs(stock).max()))


@pytest.mark.parametrize("name", ["din", "bst"])
def test_rows_without_any_event_have_finite_gradients(name):
    model = create_model(compose([f"model={name}", "model.embedding_dim=2", "model.top_hidden=5"]).model, SCHEMA, 0)
    vectors = tf.concat([tf.ones([4, 8]), tf.zeros([4, 4 * LENGTH])], axis=1)
    with tf.GradientTape() as tape:
        tape.watch(vectors)
        logits = model(tf.zeros([4, 2 + LENGTH]), vectors, context=context(4, True))
    weights = [vectors, *(one for one in model.variables().values() if one.trainable)]
    found = [logits, *tape.gradient(logits, weights), *model.variables().values()]
    assert all(np.isfinite(one).all() for one in found)


def test_din_learns_whether_a_history_holds_the_candidate():
    keys = ["data.rows=30000", "data.valid_rows=5000", "data.table_sizes=[12]", "data.skew=0", "data.history_length=12"]
    keys += ["data.dense_features=0"]
    train(*keys, "model=din", "model.embedding_dim=8", "optimizer.lr=0.01", "trainer.epochs=3", "run_dir=din")
    valid = result_of("din")["valid"]
    assert valid["auc"] > valid["best_possible_auc"] - 0.02 > 0.75
