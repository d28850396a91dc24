"""Parts of tables, and the choice of who holds them."""

import collections
import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError, config
from recsys.config.strategy import Multiworker
from recsys.embedding import HashPolicy
from recsys.embedding.placing import create_backend
from recsys.embedding.planner import make_plan
from recsys.embedding.rule import Rule
from recsys.embedding.spec import Layout, Lookup, Part, TableSpec

SGD = config.Sgd(lr=0.1)


def plan(sizes, lengths, ranks, batch=4096, gpu_bytes=None, divide_one=False, **strategy):
    tables = [TableSpec(f"t{i}", size, 16, hash=None if size else HashPolicy()) for i, size in enumerate(sizes)]
    bags = dict(zip((table.name for table in tables), lengths, strict=True))
    layout = Layout(tables, [Lookup(name, name) for name in bags], bags)
    return make_plan(layout, Rule.of(SGD), Multiworker(**strategy), ranks, batch, gpu_bytes, divide_one)


@pytest.mark.parametrize(
    ("backend", "options"),
    [("tf", {}), ("sok", {}), ("sok", {"dtype": "bfloat16"}), ("sok", {"hash": HashPolicy(capacity=8, partitions=4)})],
)
@pytest.mark.parametrize("rows", [2, 23])
def test_the_parts_of_a_table_add_up_to_it_and_learn_the_same_bits(backend, options, rows):
    random = np.random.default_rng(rows)
    layout = Layout([TableSpec("t", rows, 5, **options)], [Lookup("f", "t", "mean")], {"f": 3})
    whole = create_backend(backend, layout, SGD, 0)
    parts = [create_backend(backend, layout.only(["t"], {"t": Part(i, 3)}), SGD, 0) for i in range(3)]
    for step in tf.range(1, 9, dtype=tf.int64):
        ids, gradients = (
            tf.constant(random.integers(-1, rows, (3, 3))),
            tf.constant(random.normal(size=(3, 5)), "float32"),
        )
        found = [tables.lookup(ids, step, True) for tables in (whole, *parts)]
        np.testing.assert_allclose(sum(vectors for vectors, _ in found[1:]), found[0][0], atol=1e-6)
        for tables, (_, route) in zip((whole, *parts), found, strict=True):
            tables.apply(tables.reduce(route, gradients), step, tf.constant(0.1))

    def held(*backends):
        return sorted(
            (k, w.tolist()) for b in backends for c in b.read("t") for k, w in zip(c.keys, c.weights, strict=True)
        )

    assert held(*parts) == held(whole)
    fresh = create_backend(backend, layout.only(["t"], {"t": Part(1, 3)}), SGD, seed=1)
    for chunk in whole.read("t"):
        fresh.write("t", chunk)
    assert held(fresh) == held(parts[1])


def test_a_plan_worked_by_hand():
    found = plan([100, 10**8, 10**5, 10**5, None], [1] * 5, ranks=2)
    assert (found.replicated, found.row_wise, found.owners) == (("t0",), ("t1", "t4"), {"t2": 0, "t3": 1})
    assert found.rank_bytes(1) == (100 + 10**8 // 2 + 10**5) * 64
    assert found.sent_bytes(id_bytes=4) == {
        "ids": 2048 * 3 * 4,
        "vectors and their gradients": 2 * 2048 * 3 * 64,
        "replicas": 100 * 17 * 4,
    }


def test_long_bags_are_divided_even_when_memory_is_even():
    assert plan([10**6] * 3, [100, 1, 1], ranks=2).row_wise == ("t0",)
    assert plan([10**6] * 4, [1, 1, 1, 1], ranks=2).row_wise == ()


def test_a_table_is_divided_where_that_saves_more_memory_than_it_adds_traffic():
    assert plan([10**8] + [10**5] * 7, [1] * 8, ranks=8).row_wise == ("t0",)  # an eighth of one, twice the other
    sizes = [10**8] * 5 + [10**5] * 11
    whole = plan(sizes, [1] * 16, ranks=8)
    assert whole.row_wise == ()
    assert sorted(collections.Counter(whole.owners.values()).values()) == [2] * 8
    assert plan(sizes, [1] * 16, ranks=8, gpu_bytes=8 * 10**9).owners == whole.owners
    assert plan(sizes, [1] * 16, ranks=8, gpu_bytes=6 * 10**9).row_wise == ("t0", "t1", "t2", "t3", "t4")
    assert plan(sizes, [1] * 16, ranks=8, divide_one=True).row_wise == ("t0",)


def test_vectors_in_16_bits_halve_their_traffic():
    full, half = (plan([10**6] * 2, [1, 1], 2, compress_vectors=on).sent_bytes(4) for on in (False, True))
    assert half == full | {"vectors and their gradients": 2048 * 16 * 4}


@pytest.mark.parametrize("seed", range(30))
def test_a_plan_fits_if_any_does_beats_dividing_all_and_gives_every_row_one_home(seed):
    random = np.random.default_rng(seed)
    count, ranks = int(random.integers(1, 60)), int(random.integers(2, 40))
    sizes = (10 ** random.uniform(0, 9, count)).astype(int).tolist()
    lengths = random.choice([1, 1, 5, 80], count).tolist()
    found = plan(sizes, lengths, ranks)
    divided = dataclasses.replace(found, owners={}, row_wise=(*found.row_wise, *found.owners))

    def fullest(one):
        return max(map(one.rank_bytes, range(ranks)))

    def cost(one):
        return (fullest(one) + 2**24) * one.sent_bytes(4)["vectors and their gradients"]

    assert cost(found) <= 1.1 * cost(divided)
    card = 1.25 * fullest(divided) + 64 * count
    assert fullest(plan(sizes, lengths, ranks, gpu_bytes=card)) <= 0.86 * card
    for name, size in zip(found.layout.tables, sizes, strict=True):
        assert sum(len(found.part(name, r).keys(size)) for r in range(ranks) if found.is_primary(name, r)) == size


def test_the_user_overrides_the_planner():
    found = plan(
        [10, 10**9, 10**9, 10**9], [1] * 4, 3, sharding="table_wise", table_sharding={"t0": "row_wise", "t3": 0}
    )
    assert (found.owners, found.row_wise, found.replicated) == ({"t1": 1, "t2": 2, "t3": 0}, ("t0",), ())
    with pytest.raises(RecsysError, match="there is no rank 3 among 3 workers"):
        plan([10], [1], 3, table_sharding={"t0": 3})
