import collections
import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError, config
from recsys.embedding import EmbeddingTables, HashPolicy, Lookup, TableSpec
from recsys.embedding.initial_values import initial_values
from recsys.randomness import mix
from tests.reference import OPTIMIZERS, contents, name_of

ADAGRAD = config.Adagrad(lr=0.5, initial_accumulator=0.1)


def hashed(optimizer=ADAGRAD, **policy):
    spec = TableSpec("t", None, 3, hash=HashPolicy(**policy))
    return EmbeddingTables([spec], [Lookup("f", "t")], {"f": 1}, optimizer), spec


def train(tables, keys):
    vectors, route = tables.lookup({"f": np.array(keys, np.int64)}, training=True)
    tables.apply_gradients(route, tf.ones_like(vectors))
    return vectors.numpy()


def held(tables):
    return {int(key) for chunk in tables.read("t") for key in chunk.keys}


class Partition:
    """The policy of HashPolicy's docstring, by brute force."""

    def __init__(self, capacity, policy):
        self.capacity, self.policy = capacity, policy
        self.rows, self.candidates = {}, {}  # key: (sightings, last step)
        self.admissions = self.evictions = 0

    def see(self, counts, step):
        for key, count in counts.items():
            place = self.rows if key in self.rows else self.candidates
            place[key] = place.get(key, (0, 0))[0] + count, step
        for key in sorted(counts.keys() - self.rows.keys()):
            if self.candidates[key][0] < self.policy.admit_after:
                continue
            if len(self.rows) == self.capacity:
                idle = [(seen[self.policy.eviction == "lru"], k) for k, seen in self.rows.items() if seen[1] < step]
                if not idle:
                    continue
                del self.rows[min(idle)[1]]
                self.evictions += 1
            self.rows[key] = self.candidates.pop(key)
            self.admissions += 1
        if len(self.candidates) > 4 * self.capacity:
            recent = sorted(self.candidates, key=lambda k: (self.candidates[k][1], k))[-2 * self.capacity :]
            self.candidates = {key: self.candidates[key] for key in recent}


@pytest.mark.parametrize("eviction", ["lru", "lfu"])
@pytest.mark.parametrize("seed", range(8))
def test_admission_and_eviction_follow_the_policy(eviction, seed):
    random = np.random.default_rng(seed)
    count, capacity, admit_after = (int(random.integers(*span)) for span in ((1, 5), (5, 40), (1, 4)))
    tables, spec = hashed(capacity=capacity, partitions=count, eviction=eviction, admit_after=admit_after)
    partitions = [Partition(capacity // count + (p < capacity % count), spec.hash) for p in range(count)]
    universe = random.integers(0, 2**63, 400)
    for step in range(1, 60):
        keys = universe[random.zipf(1.15, random.integers(0, 80)) % 400]
        vectors = train(tables, keys)
        owners = mix(keys.astype(np.uint64)) % count
        for number, partition in enumerate(partitions):
            partition.see(collections.Counter(keys[owners == number].tolist()), step)
        expected = {key for partition in partitions for key in partition.rows}
        assert held(tables) == expected
        assert vectors.any(axis=1).tolist() == [key in expected for key in keys.tolist()]
    totals = {name: sum(getattr(p, name) for p in partitions) for name in ("admissions", "evictions")}
    assert tables.hash_counts() == {"t": {"size": len(expected), **totals}}
    assert totals["evictions"] > 0


@pytest.mark.parametrize("optimizer", [o for o in OPTIMIZERS if o.kind != "adam"], ids=name_of)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_growing_hash_table_has_the_bits_of_a_static_one(optimizer, dtype):
    static = TableSpec("t", 50_000, 12, dtype=dtype)
    pair = [
        EmbeddingTables([spec], [Lookup("f", "t", "mean")], {"f": 3}, optimizer)
        for spec in (static, dataclasses.replace(static, hash=HashPolicy()))
    ]
    random = np.random.default_rng(0)
    for rows in (2, 100, 3000, 20_000):
        keys = random.integers(-1, 50_000, (rows, 3))
        np.testing.assert_array_equal(*(train(tables, keys) for tables in pair))
    for state in (False, True):
        keys, values = contents(pair[1], "t", state)
        np.testing.assert_array_equal(values, contents(pair[0], "t", state)[1][keys])


def test_evaluation_neither_inserts_nor_counts():
    tables, _ = hashed(admit_after=2, capacity=2, partitions=1)
    train(tables, [1, 1])
    train(tables, [2, 2])
    for _ in range(3):
        vectors, _ = tables.lookup({"f": [1, 3]}, training=False)
        assert vectors.numpy().any(axis=1).tolist() == [True, False]
    train(tables, [3])
    assert held(tables) == {1, 2}
    train(tables, [3])
    assert held(tables) == {2, 3}


def test_a_key_that_takes_an_evicted_row_starts_afresh():
    tables, spec = hashed(capacity=1, partitions=1)
    for key in (2**63 - 1, 0, 2**63 - 1):
        np.testing.assert_array_equal(train(tables, [key]), initial_values(0, spec, np.array([key])))
        np.testing.assert_allclose(contents(tables, "t", state=True)[1], [[1.1] * 3])


def test_writing_past_the_capacity_is_an_error_and_evicts_nothing():
    tables, _ = hashed(capacity=2, partitions=1, admit_after=5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="no room for key 9"):
        tables.write("t", [7, 8, 9], np.ones((3, 3)))
    assert held(tables) == {7, 8}


@pytest.mark.parametrize("spec", [TableSpec("t", None, 2, hash=HashPolicy()), TableSpec("t", 2, 2, dtype="bfloat16")])
def test_the_stock_backend_refuses_what_it_lacks(spec):
    with pytest.raises(RecsysError, match="need the sok backend"):
        EmbeddingTables([spec], [Lookup("f", "t")], {"f": 1}, ADAGRAD, backend="tf")
