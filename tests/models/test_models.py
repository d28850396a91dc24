"""Each model against its equation, and the blocks against their stock twins."""

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.composition import compose
from recsys.models import MLP, BatchNorm, Context, Dense, DotInteraction, Dropout, Model, Schema
from recsys.models.factory import create_model
from recsys.models.norm import NormReluDropout
from recsys.runtime import kernels

SCHEMA = Schema.numbered(2, [(5, 1), (5, 3), (5, 1)])


def context(rows, training=False, step=1, first_row=0, mask=None, stock_ops=False):
    mask = tf.ones([rows]) if mask is None else tf.constant(mask, tf.float32)
    return Context(training, tf.constant(step, tf.int64), first_row, mask, list, stock_ops)


def mlp(w, name, x):
    for i in range(sum(key.startswith(f"{name}/layers") and key.endswith("kernel") for key in w)):
        x = np.maximum(x @ w[f"{name}/layers/{i}/kernel"] + w[f"{name}/layers/{i}/bias"], 0)
    return x


def cross(w, x0):
    x = x0
    for i in range(2):
        down = w.get(f"cross/down/{i}/kernel", np.eye(x.shape[1]))
        x = x0 * (x @ down @ w[f"cross/up/{i}/kernel"] + w[f"cross/up/{i}/bias"]) + x
    return x


def dlrm(w, dense, vectors):
    bottom = mlp(w, "bottom", dense)
    stack = [bottom, *np.split(vectors, 3, axis=1)]
    dots = [(stack[i] * stack[j]).sum(axis=1, keepdims=True) for i in range(4) for j in range(i)]
    return mlp(w, "top", np.hstack([bottom, *dots]))


def dcn(w, dense, vectors):
    x = x0 = np.hstack([vectors, dense])
    for i in range(2):
        x = x0 * (x @ w[f"cross/projections/{i}/kernel"]) + w[f"cross/biases/{i}"] + x
    return np.hstack([x, mlp(w, "top", x0)])


def stacked(w, dense, vectors):
    return mlp(w, "top", cross(w, np.hstack([vectors, dense])))


def parallel(w, dense, vectors):
    return np.hstack([cross(w, np.hstack([vectors, dense])), mlp(w, "top", np.hstack([vectors, dense]))])


def mixture(w, dense, vectors):
    x = x0 = np.hstack([vectors, dense])
    for i in range(2):
        gates, added = np.exp(x @ w[f"cross/gates/{i}/kernel"]), 0
        for e, rank in enumerate((slice(0, 3), slice(3, 6))):
            inner = np.tanh(np.tanh(x @ w[f"cross/down/{i}/kernel"][:, rank]) @ w[f"cross/mixes/{i}"][e])
            expert = x0 * (inner @ w[f"cross/up/{i}/kernel"][rank] + w[f"cross/up/{i}/bias"])
            added = added + (gates[:, e] / gates.sum(axis=1))[:, None] * expert
        x = x + added
    return mlp(w, "top", x)


EQUATIONS = {
    "model=mlp": lambda w, dense, vectors: mlp(w, "top", np.hstack([vectors, dense])),
    "model=dlrm model.bottom_hidden=[7] model.interaction=concat": lambda w, dense, vectors: mlp(
        w, "top", np.hstack([mlp(w, "bottom", dense), vectors])
    ),
    "model=dcnv2 model.cross_rank=3 model.cross_experts=2": mixture,
    "model=dlrm model.bottom_hidden=[7]": dlrm,
    "model=dcn model.cross_layers=2": dcn,
    "model=dcnv2": stacked,
    "model=dcnv2 model.cross_rank=3": stacked,
    "model=dcnv2 model.structure=parallel": parallel,
    "model=dcnv2 model.structure=parallel model.cross_rank=3": parallel,
    "model=dlrm_dcnv2 model.bottom_hidden=[7] model.cross_layers=2 model.cross_rank=3": lambda w, dense, vectors: mlp(
        w, "top", cross(w, np.hstack([mlp(w, "bottom", dense), vectors]))
    ),
    "model=dense_demo": lambda w, dense, vectors: mlp(w, "top", np.hstack([vectors, dense])),
}


def build(overrides, schema=SCHEMA, seed=0):
    return create_model(
        compose([*overrides.split(), "model.embedding_dim=4", "model.top_hidden=[6,5]"]).model, schema, seed
    )


@pytest.mark.parametrize("overrides", EQUATIONS)
def test_a_model_computes_its_equation(overrides):
    random, model = np.random.default_rng(0), build(overrides)
    w = {name: v.assign(random.normal(0, 0.4, v.shape)).numpy().astype(float) for name, v in model.variables().items()}
    assert ("cross/down/0/kernel" in w) == ("cross_rank" in overrides)
    width = 4 * (5 if "dense_demo" in overrides else 3)
    dense, vectors = (random.normal(size=(9, n)).astype(np.float32) for n in (2, width))
    expected = EQUATIONS[overrides](w, dense, vectors) @ w["logit/kernel"] + w["logit/bias"]
    assert expected.std() > 0.01
    np.testing.assert_allclose(model(dense, vectors, context=context(9)), expected[:, 0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("numbers", [0, 2])
@pytest.mark.parametrize("name", ["logistic", "fm", "deepfm"])
def test_a_factorization_model_computes_its_equation(name, numbers):
    keys = {"logistic": [], "fm": ["model.embedding_dim=4"], "deepfm": ["model.embedding_dim=4", "model.top_hidden=6"]}
    schema, random = Schema.numbered(numbers, [(5, 1), (5, 3), (5, 1)]), np.random.default_rng(0)
    model = create_model(compose([f"model={name}", *keys[name]]).model, schema, 0)
    assert [table.width for table in model.tables] == [1] * 3 + [4] * 3 * (name != "logistic")
    w = {name: v.assign(random.normal(0, 0.4, v.shape)).numpy().astype(float) for name, v in model.variables().items()}
    dense, weights, vectors = (random.normal(size=(9, n)).astype(np.float32) for n in (numbers, 3, 12))
    expected = w["linear/bias"] + weights.sum(axis=1) + sum(dense[:, j] * w["linear/kernel"][j] for j in range(numbers))
    if name != "logistic":
        stack = [*np.split(vectors, 3, axis=1), *(dense[:, [j]] * w["scaled/vectors"][j] for j in range(numbers))]
        expected += sum((stack[i] * stack[j]).sum(axis=1) for i in range(len(stack)) for j in range(i))
        weights = np.hstack([weights, vectors])
    if name == "deepfm":
        expected += (mlp(w, "top", np.hstack(stack)) @ w["deep/kernel"])[:, 0]
    np.testing.assert_allclose(model(dense, weights, context=context(9)), expected, rtol=1e-4, atol=1e-5)


def test_experts_need_a_rank():
    with pytest.raises(RecsysError, match=r"model\.cross_experts needs model\.cross_rank"):
        compose(["model=dcnv2", "model.cross_experts=2"])


def test_a_first_weight_depends_on_the_seed_and_its_name_alone():
    def kernel(overrides, seed):
        return build(overrides, seed=seed).variables()["top/layers/1/kernel"].numpy()

    np.testing.assert_array_equal(kernel("model=dlrm", 1), kernel("model=dcn", 1))
    assert not np.array_equal(kernel("model=dlrm", 1), kernel("model=dlrm", 2))


@pytest.mark.parametrize("seed", range(12))
def test_the_fused_dot_and_its_stock_twin_match_autodiff_in_float64(seed):
    random = np.random.default_rng(seed)
    rows, count, width = int(random.choice([0, 1, 150])), int(random.integers(2, 30)), int(random.integers(1, 70))
    first, rest = (tf.constant(random.normal(size=(rows, n * width))) for n in (1, count - 1))
    upstream = random.normal(size=(rows, width + count * (count - 1) // 2))

    def plain(first, rest):
        x = tf.reshape(tf.concat([first, rest], 1), [rows, count, width])
        below = np.flatnonzero(np.tri(count, k=-1))
        return tf.concat(
            [first, tf.gather(tf.reshape(tf.einsum("bik,bjk->bij", x, x), [rows, count**2]), below, axis=1)], 1
        )

    def results(function, dtype):
        inputs = [tf.cast(first, dtype), tf.cast(rest, dtype)]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        return [result, *tape.gradient(result, inputs, tf.constant(upstream, dtype))]

    for stock_ops in (False, True):
        found = results(
            lambda *x, s=stock_ops: DotInteraction(width)(*x, context=context(rows, stock_ops=s)), tf.float32
        )
        for values, expected in zip(found, results(plain, tf.float64), strict=True):
            np.testing.assert_allclose(values, expected, atol=5e-5)


@pytest.mark.parametrize("shapes", [([2, 3], [2, 7]), ([2, 3], [1, 6]), ([3], [1, 3]), ([2, 0], [2, 3])])
def test_the_fused_dot_checks_its_shapes(shapes):
    with pytest.raises(tf.errors.InvalidArgumentError):
        kernels.ops().recsys_dot(*map(tf.ones, shapes))


def test_dropout_is_counted_by_step_layer_and_global_row():
    def dropped(rows, path="a", **place):
        block = Dropout(0.25)
        block.path = path
        return block(tf.ones([rows, 37]), context=context(rows, **{"training": True} | place)).numpy()

    whole = dropped(400)
    assert np.unique(whole).tolist() == pytest.approx([0, 4 / 3])
    assert whole.mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(dropped(100, first_row=133), whole[133:233])
    for other in (dropped(400, step=2), dropped(400, path="b")):
        assert abs(np.corrcoef(whole.ravel(), other.ravel())[0, 1]) < 0.03
    assert (dropped(4, training=False) == 1).all()


def test_batch_norm_uses_the_real_rows_only():
    norm, x = BatchNorm(epsilon=0), tf.constant([[1.0], [5.0], [1000.0]])
    np.testing.assert_allclose(norm(x, context=context(3, True, mask=[1, 1, 0]))[:2], [[-1], [1]])
    mean, variance = 0.1 * 3, 0.9 * 1 + 0.1 * 8
    np.testing.assert_allclose(norm(x, context=context(3)), (x - mean) / variance**0.5, rtol=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_the_fused_norm_matches_its_stock_twin(seed):
    random = np.random.default_rng(seed)
    rows, width, rate = int(random.integers(8, 200)), int(random.choice([1, 7, 37, 400, 1030])), seed % 3 * 0.2
    x = tf.constant(random.normal(3, 2, (rows, width)), tf.float32)
    mask = np.arange(rows) < rows - seed % 4
    upstream = tf.constant(random.normal(size=(rows, width)) * mask[:, None], tf.float32)
    scale, shift = random.normal(size=(2, width))
    # Far enough for Philox's counter to carry into its second word.
    place = {"step": 2**32 + seed, "first_row": 2**32 // -(-width // 4) - 3, "mask": mask}

    def results(stock_ops):
        norm = NormReluDropout(Dropout(rate))
        norm(x, context=context(rows))
        norm.scale.assign(scale)
        norm.shift.assign(shift)
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = norm(x, context=context(rows, True, stock_ops=stock_ops, **place))
        return [result, *tape.gradient(result, [x, norm.scale, norm.shift], upstream), norm.mean, norm.variance]

    for fused, stock in zip(results(False), results(True), strict=True):
        np.testing.assert_allclose(fused, stock, rtol=1e-4, atol=5e-5)


def test_no_bias_precedes_a_norm():
    block = MLP([3], batch_norm=True)
    block(tf.ones([2, 2]), context=context(2))
    assert set(block.variables()) == {
        "layers/0/kernel",
        *(f"norms/0/{n}" for n in ("scale", "shift", "mean", "variance")),
    }


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m.add("top", Dense(1), "vector"), "did you mean vectors"),
        (lambda m: m.add("vectors", Dense(1)), "already has a tensor named vectors"),
        (lambda m: m.embed(1, name="wide", features=["C9"]), "the data has no feature C9"),
        (lambda m: m(tf.ones([1, 2]), tf.ones([1, 6]), context=context(1)), "must give one logit a row"),
    ],
)
def test_a_miswired_model_is_told_why(mistake, message):
    model = Model(SCHEMA)
    model.embed(2)
    with pytest.raises(RecsysError, match=message):
        mistake(model)
