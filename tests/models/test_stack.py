"""Blocks whose products are our kernels', against their twins in stock ops. kernels/tests/ compares with float64."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.models import MLP, BatchNorm, Block, Dense, Dropout
from recsys.models.cross import MatrixCross
from recsys.models.experts import _Experts
from recsys.runtime import kernels
from tests.models.test_models import context
from tests.toys import INSTRUCTION_SETS, result_of, train


class Squashed(Dense):
    def call(self, x, *, context):
        return tf.sigmoid(super().call(x, context=context))


class OnPairs(Block):
    def __init__(self, inner):
        self.inner = inner

    def call(self, x, *, context):
        return tf.reduce_sum(self.inner(tf.reshape(x, [-1, x.shape[1] // 2, 2]), context=context), axis=1)


class WithSlopes(OnPairs):
    def call(self, x, *, context):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = tf.tanh(self.inner(x, context=context))
        return tf.concat([result, tape.gradient(result, x)], axis=1)


class Halved(Dropout):
    def call(self, x, *, context):
        return x / 2


class OwnCross(MatrixCross):
    def __init__(self, **keys):
        super().__init__(2, 3)
        self.keys = keys

    def build(self, width):
        self.down, self.up = ([Dense(own, **self.keys) for _ in range(2)] for own in (3, width))


def altered(block, **parts):
    vars(block).update(parts)
    return block


# What a user can make of the public blocks. Some of it takes stock ops.
ALTERED = {
    "alone": lambda: OnPairs(Squashed(5)),
    "own dropout": lambda: altered(MLP([8]), dropouts=[Halved(0.1)]),
    "no last ReLU": lambda: altered(MLP([8], dropout=0.2), layers=[Dense(8)]),
    "plain norm": lambda: altered(MLP([8], batch_norm=True), norms=[BatchNorm(0.01)]),
    "ReLU before the norm": lambda: altered(MLP([8], batch_norm=True), layers=[Dense(8, relu=True)]),
    "cross without biases": lambda: OwnCross(bias=False),
    "cross with all biases": OwnCross,
    "cross with ReLUs": lambda: OwnCross(relu=True),
    "gradient of a gradient": lambda: WithSlopes(MLP([8, 4])),
    "the same of a logit": lambda: WithSlopes(Dense(1)),
}
BLOCKS = {
    "logit": lambda: Dense(1, relu=True),
    "mlp": lambda: MLP([131, 70, 3]),
    "dropout": lambda: MLP([131, 70], dropout=0.3),
    "batch norm": lambda: MLP([131, 70, 5], dropout=0.3, batch_norm=True),
    "cross": lambda: MatrixCross(2),
    "low rank": lambda: MatrixCross(3, 5),
    "subclass on a sequence": lambda: OnPairs(Squashed(1)),
    "experts": lambda: _Experts("abc", [23, 9], True, 0.3, False),
    "normed experts": lambda: _Experts("ab", [23, 9], False, 0.0, True),
}


def results(name, seed, **changes):
    """The block's output, all its gradients and its statistics, and the types of the ops that gave them."""
    random, block = np.random.default_rng(seed), (BLOCKS | ALTERED)[name]()
    rows, width = int(random.integers(30, 200)), [130, 2, 70, 38][seed]
    x, mask = tf.constant(random.normal(size=(rows, width)), tf.float32), np.arange(rows) < rows - seed
    upstream = random.normal(size=block(x, context=context(rows)).shape) * mask[:, None]
    variables = list(block.variables().values())
    for variable in variables:
        variable.assign_add(random.normal(0, 0.05, variable.shape))

    def run():
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = block(x, context=dataclasses.replace(context(rows, True, 7, 41, mask), **changes))
        sources = [x, *(one for one in variables if one.trainable)]
        return [result, *tape.gradient(result, sources, tf.constant(upstream, tf.float32))]

    function = tf.function(run, autograph=False).get_concrete_function()
    return [one.numpy() for one in (*function(), *variables)], {op.type for op in function.graph.get_operations()}


@pytest.mark.parametrize(("seed", "training"), [(0, True), (3, True), (1, False)])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_matches_its_stock_twin(name, seed, training):
    (fused, ours), (stock, theirs) = (results(name, seed, training=training, stock_ops=one) for one in (False, True))
    assert not any("MatMul" in one for one in ours)
    assert not any("Recsys" in one for one in theirs)
    for found, expected in zip(fused, stock, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * max(1, np.abs(expected).max()), rtol=0)


@pytest.mark.parametrize("name", ALTERED)
def test_an_altered_block_computes_what_its_parts_say(name):
    for found, expected in zip(*(results(name, 3, stock_ops=one)[0] for one in (False, True)), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * max(1, np.abs(expected).max()), rtol=0)


@pytest.mark.parametrize(("inputs", "outputs", "ours"), [(130, 131, True), (32, 131, False), (130, 8, False)])
def test_a_layer_by_itself_is_ours_if_it_is_wide(inputs, outputs, ours):
    block, x = Dense(outputs, relu=True), tf.random.stateless_normal([3, 5, inputs], [0, 0])
    expected = block(x, context=context(3, stock_ops=True))
    function = tf.function(lambda: block(x, context=context(3)), autograph=False).get_concrete_function()
    np.testing.assert_allclose(function(), expected, atol=1e-5)
    assert ("RecsysLayers" in {op.type for op in function.graph.get_operations()}) == ours


def test_stock_ops_sum_a_bias_gradient_in_float32():
    block, x = Dense(2), tf.ones([4000, 2])
    with tf.GradientTape() as tape:
        result = block(x, context=dataclasses.replace(context(4000, True, stock_ops=True), dtype=tf.bfloat16))
    assert tape.gradient(result, block.bias).numpy().tolist() == [4000, 4000]


def test_a_gradient_of_a_gradient_that_no_tape_announces_names_the_key():
    block = MLP([3])
    block(tf.ones([2, 2]), context=context(2))

    @tf.function(autograph=False)
    def second(x):
        return tf.gradients(tf.gradients(tf.tanh(block(x, context=context(2))), x), x)

    with pytest.raises(RecsysError, match=r"set trainer\.fused_ops=false"):
        second(tf.ones([2, 2]))


@pytest.mark.parametrize("name", sorted(BLOCKS.keys() - {"logit", "subclass on a sequence"}))
def test_in_bfloat16_a_block_differs_by_rounding(name):
    (rounded, _), (full, _) = (results(name, 2, dtype=dtype) for dtype in (tf.bfloat16, tf.float32))
    errors = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(rounded, full, strict=True)]
    assert 1e-4 < errors[0] < 0.01
    assert max(errors) < 0.15  # a ReLU near zero may fall on the other side


@pytest.mark.skipif("avx512" not in INSTRUCTION_SETS, reason="needs AVX-512")
def test_avx2_and_avx512_give_the_same_bits_in_every_block():
    command = [sys.executable, Path(__file__).with_name("digests.py")]
    narrow, wide = (
        subprocess.check_output(command, env=os.environ | {"RECSYS_ISA": isa}) for isa in ("avx2", "avx512")
    )
    assert len(narrow.splitlines()) == 24
    assert narrow.splitlines() == wide.splitlines()


@pytest.mark.parametrize("shape", [(0, 3), (2, 5, 3), (4, 0)])
def test_no_rows_no_columns_and_further_axes_work_as_with_stock_ops(shape):
    block, x = MLP([4, 2]), tf.random.stateless_normal(shape, [0, 0])
    stock, fused = (block(x, context=context(shape[0], stock_ops=one)) for one in (True, False))
    np.testing.assert_allclose(fused, stock, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("kernels_given", "activations", "message"),
    [
        ([(4, 2)], ["relu"], "x must"),
        ([(3, 2), (5, 1)], ["relu", "none"], "takes 5 inputs, but gets 2"),
        ([(3, 2)], ["cross"], "must keep the width 3"),
        ([(3, 2)], ["tanh"], "tanh"),
    ],
)
def test_the_op_checks_its_shapes(kernels_given, activations, message):
    count = len(activations)
    weights = [tf.ones(shape) for shape in kernels_given], [tf.zeros([0])] * count
    dropout = {"rates": [0.0] * (count + 1), "gains": [1.0] * (count + 1), "keys": [0] * (count + 1), "first_row": 0}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        kernels.ops().recsys_layers(
            tf.ones([2, 3]), 1, *weights, [], [], activations=activations, mixed=False, saves=False, **dropout
        )


@pytest.mark.parametrize("more", ["model=mlp", "model=dcnv2 trainer.precision=mixed_bfloat16", "model.batch_norm=true"])
def test_an_overflow_reaches_the_divergence_check(more):
    with pytest.raises(RecsysError, match=r"the loss is (nan|inf) at step"):
        train("optimizer=sgd", "optimizer.lr=1e37", "run_dir=run", *more.split())
    assert result_of("run")["status"] == "diverged"
