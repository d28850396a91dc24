"""The class for users' own loops, bfloat16 storage, and the checks of the ops."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError, config
from recsys.embedding import EmbeddingTables, Lookup, TableSpec
from recsys.embedding.initial_values import initial_values
from tests.reference import contents


def small(backend="sok"):
    lookups = [Lookup("tags", "t", "mean"), Lookup("item", "t")]
    tables = EmbeddingTables(
        [TableSpec("t", 3, 1)], lookups, {"item": 1, "tags": 3}, config.Sgd(lr=1.0), backend=backend
    )
    tables.write("t", [0, 1, 2], [[1], [10], [100]])
    return tables


@pytest.mark.parametrize("backend", ["sok", "tf"])
def test_ragged_weighted_bags_in_a_function_of_any_batch_size(backend):
    tables = small(backend)
    ragged = [tf.RaggedTensorSpec([None, None], dtype) for dtype in (tf.int32, tf.float32)]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32), *ragged])
    def step(item, tags, weights):
        vectors, route = tables.lookup({"tags": tags, "item": item}, {"tags": weights}, training=True)
        tables.apply_gradients(route, tf.ones_like(vectors), lr=4.0)
        return vectors

    vectors = step([2, 2], tf.ragged.constant([[0, 1], []]), tf.ragged.constant([[3.0, 1.0], []]))
    assert vectors.numpy().tolist() == [[13 / 4, 100], [0, 100]]
    assert contents(tables, "t")[1].tolist() == [[1 - 3], [10 - 1], [100 - 8]]
    assert int(tables.step) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="feature tags: a bag has more than its 3 ids"):
        step([0], tf.ragged.constant([[0] * 4]), tf.ragged.constant([[1.0] * 4]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t: t.lookup({"item": [0]}, training=False), "the features are"),
        (lambda t: t.lookup({"item": [0.5], "tags": [0]}, training=False), "ids must be int32 or int64"),
        (lambda t: t.write("t", [0], [[1, 2]]), r"weights must have shape \(1, 1\)"),
        (lambda t: t.apply_gradients(None, None), "tape.watch"),
        (lambda t: TableSpec("t", 3, 1, hash=True), "hash takes a HashPolicy"),
        (lambda t: EmbeddingTables([], [], {}, "adam"), "must be one of recsys.config"),
        (lambda t: list(t.read("u")), "there is no table u"),
        (lambda t: TableSpec("t", 3, 0), "the width must be 1 to 4096"),
        (lambda t: Lookup("f", "t", "avg"), "pooling cannot be 'avg'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(RecsysError, match=message):
        mistake(small())


@pytest.mark.parametrize("backend", ["sok", "tf"])
def test_weights_cover_every_id_and_get_no_gradient(backend):
    tables, ids = small(backend), {"item": [0], "tags": [[0, 1, -1]]}
    for short in ([2.0], tf.ragged.constant([[1]])):
        with pytest.raises(tf.errors.InvalidArgumentError, match="feature tags: an id has no weight"):
            tables.lookup(ids, {"tags": short}, training=False)
    weights = tf.Variable([[3.0, 1.0]])
    with tf.GradientTape() as tape:
        vectors, _ = tables.lookup(ids, {"tags": weights}, training=False)
    assert (vectors[0, 0], tape.gradient(vectors, weights)) == (13 / 4, None)


@pytest.mark.parametrize("backend", ["sok", "tf"])
def test_the_ops_check_shapes_and_routes(backend):
    tables, ids = small(backend), {"item": [0], "tags": [1]}
    _, route = tables.lookup(ids, training=True)
    for shape in ([2, 2], [1, 3], [2]):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"gradients must have shape \[1,2\]"):
            tables.apply_gradients(route, tf.ones(shape))
    with pytest.raises(tf.errors.InvalidArgumentError, match="other tables"):
        small(backend).apply_gradients(route, tf.ones([1, 2]))
    with pytest.raises(RecsysError, match="lr must be one number"):
        tables.apply_gradients(route, tf.ones([1, 2]), lr=[1.0, 2.0])
    assert contents(tables, "t")[1].tolist() == [[1], [10], [100]]


def test_bfloat16_rows_start_at_the_nearest_value():
    spec = TableSpec("t", 100, 13, dtype="bfloat16")
    tables = EmbeddingTables([spec], [Lookup("f", "t")], {"f": 1}, config.Adagrad(lr=1.0))
    expected = initial_values(0, spec, np.arange(100)).astype(ml_dtypes.bfloat16).astype(np.float32)
    np.testing.assert_array_equal(tables.lookup({"f": np.arange(100)}, training=False)[0], expected)


@pytest.mark.parametrize("start", [1.5, -1.5])
def test_stochastic_rounding_keeps_steps_that_rounding_to_nearest_would_lose(start):
    spec = TableSpec("t", 500, 15, "constant", start, dtype="bfloat16")
    tables = EmbeddingTables([spec], [Lookup("f", "t")], {"f": 1}, config.Sgd(lr=1.0))
    gap, share, steps = 2**-7, 0.1, 100
    for _ in range(steps):
        _, route = tables.lookup({"f": np.arange(500)}, training=True)
        tables.apply_gradients(route, tf.fill([500, 15], share * gap))
    jumps = (start - contents(tables, "t")[1]) / gap
    # Independent draws for each step, row and column make the jumps binomial.
    assert jumps.mean() == pytest.approx(steps * share, abs=0.15)
    assert jumps.var(axis=0, ddof=1).mean() == pytest.approx(steps * share * (1 - share), rel=0.1)
    assert jumps.var(axis=1, ddof=1).mean() == pytest.approx(steps * share * (1 - share), rel=0.1)
