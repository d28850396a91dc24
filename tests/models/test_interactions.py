"""AutoInt, xDeepFM, MaskNet, FinalMLP and FinalNet against their papers' equations."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.composition import compose
from recsys.data.synthetic import described_schema
from recsys.models import SelfAttention
from recsys.models.factory import create_model
from tests.models.test_models import SCHEMA, build, context, mlp


def relu(x):
    return np.maximum(x, 0)


def linear(w, name, x):
    return x @ w[f"{name}/kernel"] + w.get(f"{name}/bias", 0)


def layer_norm(w, name, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w[f"{name}/scale"] + w[f"{name}/shift"]


def fields(w, dense, vectors):
    return np.concatenate([vectors.reshape(9, 3, 4), dense[:, :, None] * w["scaled/vectors"]], axis=1)


def autoint(w, dense, vectors):
    x = x0 = fields(w, dense, vectors)
    for name in ("attention1", "attention2"):
        early = f"{name}/biases/qkv" in w
        qkv, residual = (x @ w.get(f"{name}/kernels/{part}", np.eye(6)) for part in ("qkv", "residual"))
        if early:
            qkv, residual = relu(qkv + w[f"{name}/biases/qkv"]), relu(residual + w[f"{name}/biases/residual"])
        queries, keys, values = np.split(qkv, 3, axis=2)
        heads = []
        for head in (slice(0, 3), slice(3, 6)):
            weights = np.exp(np.einsum("rik,rjk->rij", queries[..., head], keys[..., head]) / np.sqrt(3))
            heads.append(weights / weights.sum(2, keepdims=True) @ values[..., head])
        x = layer_norm(w, f"{name}/norm", np.concatenate(heads, 2) + residual)
        x = x if early else relu(x)
    return linear(w, "logit", np.hstack([x.reshape(9, -1), mlp(w, "top", x0.reshape(9, -1))]))


def xdeepfm(w, dense, vectors):
    x = x0 = fields(w, dense, vectors[:, 3:])
    sums = []
    for name in ("cin/layers/0", "cin/layers/1"):
        kernel = w[f"{name}/kernel"].reshape(5, x.shape[1], -1)
        x = np.einsum("rid,rjd,ijh->rhd", x0, x, kernel) + w[f"{name}/bias"][:, None]
        sums.append(x.sum(2))
    deep = linear(w, "deep", np.hstack([*sums, mlp(w, "top", x0.reshape(9, -1))]))
    return vectors[:, :3].sum(1, keepdims=True) + linear(w, "linear", dense) + deep


def masked(w, name, x0, x):
    mask = linear(w, f"{name}/mask/1", relu(linear(w, f"{name}/mask/0", x0)))
    return relu(layer_norm(w, f"{name}/norm", linear(w, f"{name}/hidden", mask * x)))


def parallel_masks(w, dense, vectors):
    x0 = np.hstack([vectors, dense])
    return linear(w, "logit", mlp(w, "top", np.hstack([masked(w, name, x0, x0) for name in ("mask1", "mask2")])))


def stacked_masks(w, dense, vectors):
    x0 = np.hstack([vectors, dense])
    return linear(w, "logit", mlp(w, "top", masked(w, "mask2", x0, masked(w, "mask1", x0, x0))))


def finalmlp(w, dense, vectors):
    def stream(name, given):
        gate = linear(w, f"{name} gated/layers/1", relu(linear(w, f"{name} gated/layers/0", given)))
        return mlp(w, name, np.hstack([vectors[:, :12], dense]) * 2 / (1 + np.exp(-gate)))

    x, y = stream("first", vectors[:, 12:]), stream("second", w["second gated/constant"])
    heads = zip((x[:, :3], x[:, 3:]), (y[:, :2], y[:, 2:]), (w["logit/forms/0"], w["logit/forms/1"]), strict=True)
    bilinear = sum(np.einsum("ri,rj,ij->r", *head) for head in heads)
    return linear(w, "logit/linear/0", x) + linear(w, "logit/linear/1", y) + bilinear[:, None]


def finalnet(w, dense, vectors):
    def block(x, *names):
        for name in names:
            a, b = np.split(linear(w, f"{name}/linear", x.reshape(9, -1)), 2, axis=1)
            x = relu(np.hstack([a, a * b]))
        return x

    x0 = fields(w, dense, vectors)
    gates = np.einsum("rid,ij->rjd", x0, w["gated/kernel"]) + w["gated/bias"][:, None]
    first = block(np.concatenate([x0, x0 * gates], 1), "first1", "first2")
    return (linear(w, "first logit", first) + linear(w, "second logit", block(x0, "second1"))) / 2


EQUATIONS = {
    "model=autoint model.attention_layers=2 model.attention_dim=6": autoint,
    "model=autoint model.attention_layers=2 model.attention_dim=6 model.attention_relu=projections": autoint,
    "model=xdeepfm model.cin_maps=[3,2]": xdeepfm,
    "model=masknet model.mask_blocks=2 model.block_dim=5": parallel_masks,
    "model=masknet model.mask_blocks=2 model.block_dim=5 model.structure=stacked": stacked_masks,
    "model=finalmlp model.second_hidden=[4] model.heads=2 model.first_gate=[C3,C1]": finalmlp,
    "model=finalnet model.second_hidden=[4]": finalnet,
}


@pytest.mark.parametrize("stock_ops", [False, True])
@pytest.mark.parametrize("overrides", EQUATIONS)
def test_a_model_computes_its_equation(overrides, stock_ops):
    sizes = ["model.embedding_dim=4", f"model.top_hidden=[6,{6 if 'finalnet' in overrides else 5}]"]
    random, model = np.random.default_rng(0), create_model(compose([*overrides.split(), *sizes]).model, SCHEMA, 0)
    w = {name: v.assign(random.normal(0, 0.5, v.shape)).numpy().astype(float) for name, v in model.variables().items()}
    dense, vectors = (random.normal(size=(9, n)).astype(np.float32) for n in (2, sum(model.vector_widths.values())))
    expected = EQUATIONS[overrides](w, dense, vectors)[:, 0]
    assert expected.std() > 0.01
    np.testing.assert_allclose(model(dense, vectors, context=context(9, stock_ops=stock_ops)), expected, 1e-4, 1e-5)


# BARS counts 10 rows less in the runs of the last three, and a bias before each batch norm and in each part's logit.
@pytest.mark.parametrize(
    ("name", "published", "difference"),
    [
        ("finalmlp", 253_392, -501),
        ("finalnet", 338_502, 0),
        ("autoint", 622_180, 100 - 1201),
        ("xdeepfm", 429_809, 110 - 1201),
        ("masknet", 571_691, 100),
    ],
)
def test_a_recipe_has_the_published_number_of_weights(name, published, difference):
    settings = compose(
        [f"+experiment={name}_frappe", "model.first_gate=[C1]", "model.second_gate=[C2]"][
            : 1 + 2 * (name == "finalmlp")
        ]
    )
    model = create_model(settings.model, described_schema(settings.expected_data), 0)
    dense = sum(np.prod(one.shape) for one in model.variables().values() if one.trainable)
    assert dense + sum(table.rows * table.width for table in model.tables) == published + difference


@pytest.mark.parametrize("seed", range(10))
def test_the_fused_self_attention_matches_its_stock_twin(seed):
    random = np.random.default_rng(seed)
    rows, count, heads = int(random.choice([1, 16, 150])), int(random.integers(1, 12)), int(random.integers(1, 4))
    width = heads * int(random.choice([3, 8, 16, 21]))
    x = tf.constant(random.normal(size=(rows, count * int(random.choice([5, width])))), tf.float32)
    block, upstream = (
        SelfAttention(count, width, heads, 0.3 * (seed % 2), "projections" if seed % 3 == 2 else "result"),
        random.normal(size=(rows, count * width)),
    )
    stock = context(rows, training=True, step=7, first_row=3, stock_ops=True)
    block(x, context=stock)
    for variable in block.variables().values():
        variable.assign_add(random.normal(0, 0.1, variable.shape))
    found, contexts = [], (stock, dataclasses.replace(stock, stock_ops=False))
    upstream *= np.equal(*(block(x, context=own) > 0 for own in contexts))  # rounding may tip a ReLU either way
    for own in contexts:
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = block(x, context=own)
        found.append([result, *tape.gradient(result, [x, *block.variables().values()], tf.cast(upstream, tf.float32))])
    for twin, fused in zip(*found, strict=True):
        np.testing.assert_allclose(fused, twin, atol=1e-4 * max(1, np.abs(twin).max()))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=autoint model.heads=3", r"model.attention_dim \(32\) must be a multiple of model.heads \(3\)"),
        ("model=finalnet", "its width must be even, got 5"),
        ("model=xdeepfm model.cin_maps=[]", "model.cin_maps needs at least one layer"),
        ("model=finalmlp model.first_gate=[C11]", "the data has no feature C11"),
        ("model=finalmlp model.first_gate=[C1,C1]", "model.first_gate names a feature twice"),
    ],
)
def test_a_shape_that_cannot_be_built_is_refused(overrides, message):
    with pytest.raises(RecsysError, match=message):
        build(overrides)
