"""Both backends, and the GPU's kernels in their emulator, against the float64 reference, on seeded random layouts."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from recsys import RecsysError, config
from recsys.embedding import placing
from recsys.embedding.backend import TableRows
from recsys.embedding.initial_values import initial_values
from recsys.embedding.on_gpu import GpuBackend
from recsys.embedding.spec import Layout, Lookup, TableSpec
from recsys.runtime.gpus import Gpu
from recsys.runtime.placement import Placement
from tests import reference
from tests.reference import KEYS, OPTIMIZERS, contents, name_of, random_layout

every = pytest.mark.parametrize("backend", ["sok", "tf", "gpu"])
ONE = tf.constant(1, tf.int64)


def create_backend(name, *arguments):
    if name != "gpu":
        return placing.create_backend(name, *arguments)
    with Placement(gpu=Gpu(0, "emulated", "0", 1 << 34, 9, emulated=True)).entered():
        backend = placing.create_backend("sok", *arguments)
    assert isinstance(backend, GpuBackend)
    return backend


def single(table, length=1, pooling="sum"):
    return Layout([table], [Lookup("f", table.name, pooling)], {"f": length})


@every
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=name_of)
@pytest.mark.parametrize("seed", range(6))
def test_lookup_norm_and_update_match_the_reference(backend, optimizer, seed):
    random = np.random.default_rng([seed, OPTIMIZERS.index(optimizer)])
    layout, l2 = random_layout(random), 0.3 if optimizer.kind == "adam" and seed % 2 else 0.0
    tables = create_backend(backend, layout, optimizer, seed, l2)
    expected = reference.Tables(layout, {name: contents(tables, name)[1] for name in layout.tables}, optimizer, l2)
    for step, rows in enumerate([9, 0, 1, 30], 1):
        ids = random.integers(-1, KEYS, (rows, layout.columns)).astype(random.choice([np.int32, np.int64]))
        ids[:1] = -1
        weights = random.choice([0, 0.5, 1, 3], ids.shape).astype(np.float32) if random.random() < 0.4 else None
        gradients = random.normal(size=(rows, sum(layout.widths))).astype(np.float32)
        scale = 0.5 if step % 2 else None

        vectors, route = tables.lookup(tf.constant(ids), ONE * step, True, weights)
        row_gradients, sums = tables.reduce(route, gradients), expected.reduce(ids, weights, gradients)
        np.testing.assert_allclose(vectors, expected.lookup(ids, weights), atol=1e-4)
        norm = sum(np.sum(g**2) for g in sums.values())
        assert float(tables.squared_norm(row_gradients)) == pytest.approx(norm, rel=1e-5)
        tables.apply(row_gradients, ONE * step, tf.constant(optimizer.lr), scale)
        expected.apply(sums, step, scale or 1)
    for name in layout.tables:
        np.testing.assert_allclose(contents(tables, name)[1], expected.rows[name], atol=2e-5)


@every
@pytest.mark.parametrize(
    "optimizer", [config.Adagrad(lr=0.5), config.LazyAdam(lr=0.5), config.Ftrl(lr=0.5)], ids=name_of
)
def test_the_first_step_from_no_state_is_the_rate_and_a_zero_gradient_is_no_step(backend, optimizer):
    tables = create_backend(backend, single(TableSpec("t", 2, 3, "constant", 1.0)), optimizer, 0)
    _, route = tables.lookup(tf.constant([[1], [1]]), ONE, True)
    tables.apply(tables.reduce(route, tf.constant([[3.0, 0, -1], [-1, 0, -1]])), ONE, tf.constant(0.5))
    np.testing.assert_allclose(contents(tables, "t")[1], [[1, 1, 1], [0.5, 1, 1.5]], atol=1e-6)


@every
@pytest.mark.parametrize("optimizer", [o for o in OPTIMIZERS if o.kind != "adam"], ids=name_of)
def test_untouched_rows_keep_their_bits(backend, optimizer):
    tables = create_backend(backend, single(TableSpec("t", 6, 5), length=2), optimizer, 0)

    def train(ids, step):
        _, route = tables.lookup(tf.constant(ids), ONE * step, True)
        tables.apply(tables.reduce(route, tf.ones([len(ids), 5])), ONE * step, tf.constant(0.1))
        return np.hstack([contents(tables, "t")[1], contents(tables, "t", state=True)[1]]).view(np.uint32)

    before, after = train([[0, 1], [2, 3], [4, 5]], 1), train([[4, -1]], 2)
    assert (before != after).any(axis=1).tolist() == [False, False, False, False, True, False]


@every
@pytest.mark.parametrize("bad", [3, -2, 2**40])
def test_an_id_outside_its_table_names_the_feature(backend, bad):
    layout = Layout(
        [TableSpec("a", 3, 2), TableSpec("b", 9, 2)], [Lookup("y", "b"), Lookup("x", "a")], {"x": 2, "y": 1}
    )
    tables = create_backend(backend, layout, OPTIMIZERS[0], 0)
    lookup = tf.function(lambda ids: tables.lookup(ids, ONE, backend != "gpu")[0], autograph=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"feature x: id {bad} is outside table a, .* 0 to 2"):
        lookup(tf.constant([[0, 1, 8], [2, bad, 0]], tf.int64))


@every
@pytest.mark.parametrize("initializer", ["uniform", "normal", "constant"])
def test_a_row_starts_from_its_seed_table_and_key_alone(backend, initializer):
    table = TableSpec("t", 4000, 7, initializer, 0.25)
    layout = Layout([TableSpec("other", 3, 7), table], [Lookup("f", "t")], {"f": 1})
    values = contents(create_backend(backend, layout, OPTIMIZERS[0], 5), "t")[1]
    np.testing.assert_array_equal(values[[3999, 2]], initial_values(5, table, np.array([3999, 2])))
    if initializer == "constant":
        assert (values == 0.25).all()
        return
    law = stats.uniform(-0.25, 0.5) if initializer == "uniform" else stats.norm(0, 0.25)
    assert stats.kstest(values.ravel(), law.cdf).pvalue > 0.01
    assert np.abs(np.corrcoef(values.T) - np.eye(7)).max() < 0.06
    assert not np.array_equal(values[:1], initial_values(6, table, np.array([0])))


@every
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=name_of)
def test_rows_and_state_move_to_the_other_backend(backend, optimizer):
    layout = single(TableSpec("t", 5, 3))
    source = create_backend(backend, layout, optimizer, 0)
    target = create_backend({"sok": "tf", "tf": "gpu", "gpu": "sok"}[backend], layout, optimizer, 1)

    def train(tables, step):
        vectors, route = tables.lookup(tf.constant([[0], [3], [3]]), ONE * step, True)
        tables.apply(tables.reduce(route, vectors + 1), ONE * step, tf.constant(0.1))

    train(source, 1)
    for rows in source.read("t", state=True):
        target.write("t", rows)
    train(source, 2)
    train(target, 2)
    np.testing.assert_allclose(contents(target, "t")[1], contents(source, "t")[1], atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="key 5 is outside table t"):
        target.write("t", TableRows(np.array([5]), np.zeros((1, 3), np.float32)))


@every
def test_the_longest_bag_works_and_a_longer_one_is_refused(backend):
    table = TableSpec("t", 2, 3, "constant", 1.0)
    tables = create_backend(backend, single(table, 65536), OPTIMIZERS[0], 0)
    assert tables.lookup(tf.ones([1, 65536], tf.int32), ONE, False)[0].numpy().tolist() == [[65536] * 3]
    with pytest.raises(RecsysError, match="a bag holds 1 to 65,536 ids"):
        single(table, 65537)


@every
def test_tables_larger_than_memory_are_refused_before_allocation(backend):
    with pytest.raises(RecsysError, match=r"need 32,768\.0 GiB"):
        create_backend(backend, single(TableSpec("t", 2**31, 4096)), OPTIMIZERS[0], 0)


@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@pytest.mark.parametrize("width", [4, 23])
def test_a_crowded_table_learns_the_bits_of_a_roomy_one(pooling, width):
    """The kernels tally the gradients of the first, and sort those of the second."""
    random, learnt = np.random.default_rng(width), []
    ids = tf.constant(random.integers(-1, 5, (500, 3)))
    gradients = tf.constant(random.normal(size=(500, width * (3 if pooling == "none" else 1))), tf.float32)
    for rows in (6, 600):
        layout = single(TableSpec("t", rows, width, initial_scale=1.0), 3, pooling)
        tables = create_backend("sok", layout, config.Sgd(lr=0.1, momentum=0.5), 0)
        for batch in (tf.where(ids == 0, np.int64(5), ids), ids):
            tables.apply(tables.reduce(tables.lookup(batch, ONE, True)[1], gradients), ONE, tf.constant(0.1))
        learnt.append(contents(tables, "t")[1][:6])
    np.testing.assert_array_equal(*learnt)


def test_no_op_of_a_lazy_stock_step_makes_a_tensor_the_size_of_the_table():
    tables = create_backend("tf", single(TableSpec("t", 4999, 3), length=2), config.LazyAdam(lr=0.1), 0)

    def step(ids):
        vectors, route = tables.lookup(ids, ONE, True)
        tables.apply(tables.reduce(route, vectors), ONE, tf.constant(0.1))

    graph = tf.function(step, autograph=False).get_concrete_function(tf.TensorSpec([8, 2], tf.int32)).graph
    shapes = [tensor.shape for op in graph.get_operations() for tensor in op.outputs]
    assert not any(size and size >= 4999 for shape in shapes if shape.rank for size in shape)
    assert "ReadVariableOp" not in {op.type for op in graph.get_operations()}
