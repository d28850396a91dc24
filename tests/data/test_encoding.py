import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.data import multi_hot
from recsys.data.preparing import fitting
from recsys.data.vocabulary import vocabulary_path
from tests.toys import all_rows, as_text, load, write_binary

RAW = "embedding.hash_tables=true"


def encoded(columns, *overrides):
    """All rows are training rows."""
    rows = [[str(i % 2), *map(str, row)] for i, row in enumerate(zip(*columns.values(), strict=True))]
    Path("t.tsv").write_text(as_text([["y", *columns], *rows]))
    data, _ = load("data=table", "data.path=t.tsv", "data.valid_path=t.tsv", "data.label=y", *overrides)
    return data, all_rows(data.datasets["train"])


def numbers(values, *overrides):
    return encoded({"x": values, "id": ["a"] * len(values)}, "data.dense=x", "data.categorical=id", *overrides)


@pytest.mark.parametrize(
    ("transform", "arguments"),
    [
        ("log1p", [1, 1, 1, 6, 3e38]),
        ("log_plus_3", [1, 2, 3, 8, 3e38]),
        ("log_plus_3_missing_0", [1, 2, 1, 8, 3e38]),
        ("log_plus_4", [1, 3, 4, 9, 3e38]),
        ("log_from_min", [2, 4, 5, 10, 3e38]),
    ],
)
def test_named_transforms_are_finite_everywhere(transform, arguments):
    _, rows = numbers([-3, -1, "", 5, 3e38], f"data.dense_transform={transform}", "data.standardize=false")
    assert rows.dense[:, 0].tolist() == pytest.approx([math.log(x) for x in arguments])
    _, whole = numbers([-3, -1, "", 5], f"data.dense_transform={transform}", "data.standardize=false")
    np.testing.assert_array_equal(whole.dense, rows.dense[:4])


def test_standardising_keeps_the_precision_of_large_numbers_however_they_are_divided(divide):
    values = [*range(2**24, 2**24 + 150), *(2**24 + 2 * i + 0.0 for i in range(150)), 2**24 + 0.25]
    whole, rows = numbers(values)
    np.testing.assert_allclose(rows.dense[:, 0], (values - np.mean(values)) / np.std(values), atol=1e-6)
    divide(700, 300, 900)
    assert numbers(values)[0].fingerprint == whole.fingerprint


def test_a_constant_and_a_stray_value_stay_small():
    Path("v.tsv").write_text("y\tx\tid\n0\t3e38\ta\n1\t0.1\ta\n")
    data, rows = numbers([0.1] * 7, "data.valid_path=v.tsv")
    assert np.abs(rows.dense).max() < 1e-9
    assert all_rows(data.datasets["valid"]).dense[:, 0].tolist() == pytest.approx([100, 0])


def test_large_data_is_measured_on_evenly_spaced_rows(divide, monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 50)
    divide(700, 300, 200)
    values = np.random.default_rng(0).normal(size=340).round(3)
    assert numbers(values.tolist())[0].encoding.numbers[0].mean == pytest.approx(values[::7].mean())


def test_buckets_make_a_number_a_category():
    data, rows = numbers([-1, 0, 0.5, 10, 11, ""], "+data.features.x.boundaries=[0,10]")
    assert (data.schema.dense_features, data.schema.features[1].size) == (0, 4)
    assert rows.ids[:, 1].tolist() == [1, 2, 2, 3, 3, 0]
    assert Counter(numbers(range(100), "data.buckets=4")[1].ids[:, 1].tolist()) == dict.fromkeys((1, 2, 3, 4), 25)
    assert Counter(numbers([0] * 90 + [*range(1, 11)], "data.buckets=4")[1].ids[:, 1].tolist()) == {1: 90, 2: 10}


def test_keys_are_what_tensorflow_computes_and_each_feature_has_its_own_encoding():
    texts = ["a", "Köln", "007", "0", "-5", "12345678901234567890", *("xyz" * n for n in (6, 15, 30, 200))]
    keys = 1 + tf.strings.to_hash_bucket_fast(texts, 2**63 - 1).numpy()
    own = "+data.features={h:{encoding:hash,hash_buckets:7},r:{encoding:raw},n:{encoding:rows}}"
    columns = {name: [*texts, "42"] for name in "hvr"} | {"n": [*range(10), "260.0"]}
    data, rows = encoded(columns, "data.categorical=[h,v,r,n]", own, RAW)
    assert [feature.size for feature in data.schema.features] == [8, 13, None, 261]
    np.testing.assert_array_equal(rows.ids[:-1, 0], 1 + keys % 7)
    np.testing.assert_array_equal(np.load(vocabulary_path(data.folder, 1))[rows.ids[:-1, 1] - 2], keys)
    assert rows.ids[:, 2].tolist() == [*keys, 42]
    assert rows.ids[:, 3].tolist() == [*range(10), 260]


def test_which_spellings_are_one_id():
    same = [["260", "260.0", " 260.00 "], ["abcdef12", "ABCDEF12"], ["true", "TRUE"], ["", "NA", "null"]]
    apart = [["7"], ["007"], ["us"], ["US"], ["2.5"], ["2.50"]]
    _, rows = encoded({"id": [text for group in same + apart for text in group]}, "data.categorical=id")
    ids = iter(rows.ids[:, 0].tolist())
    found = [{next(ids) for _ in group} for group in same + apart]
    assert [len(group) for group in found] == [1] * 10
    assert len(set().union(*found)) == 10


@pytest.mark.parametrize("seed", range(5))
def test_a_vocabulary_is_exact_however_the_rows_are_divided(seed, divide):
    random = np.random.default_rng(seed)
    divide(*map(int, random.integers(400, 1500, 3)))
    texts = [f"id{n}" for n in random.zipf(1.3, 800) % 90]
    min_count, size = int(random.integers(1, 5)), int(random.integers(5, 70))
    data, _ = encoded({"id": texts}, f"data.min_count={min_count}", f"data.max_vocabulary_size={size}")
    counts = Counter((1 + tf.strings.to_hash_bucket_fast(texts, 2**63 - 1).numpy()).tolist())
    kept = sorted((key for key in counts if counts[key] >= min_count), key=lambda key: (-counts[key], key))[:size]
    assert np.load(vocabulary_path(data.folder, 0)).tolist() == sorted(kept)


def test_multi_hot_bags_are_mlperfs(monkeypatch):
    monkeypatch.setattr(multi_hot, "_CHUNK_VALUES", 10)
    sizes, lengths = [37, 5, 1000], [3, 1, 6]
    ids = np.random.default_rng(0).integers(sizes, size=(50, 3), dtype=np.int32)
    write_binary("set", ids[:, 0] % 2, np.zeros((50, 13), np.int32), ids, vocab_sizes=sizes)
    data, _ = load("data=binary", "data.path=set", "data.valid_path=set", f"data.multi_hot={lengths}")
    np.random.seed(0)
    matrices = [np.random.randint(0, size, size=(size, n - 1)) for size, n in zip(sizes, lengths, strict=True)]
    expected = np.hstack([np.c_[ids[:, i], matrix[ids[:, i]]] for i, matrix in enumerate(matrices)])
    np.testing.assert_array_equal(all_rows(data.datasets["train"]).ids, expected)
    assert list(data.schema.bag_lengths.values()) == lengths


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+data.features.xx.buckets=3", "there is no feature xx; did you mean x"),
        ("+data.features.id.buckets=3", "data.features.id.buckets does not apply, since id is categorical"),
        ("+data.features.id.hash_buckets=3", "needs data.features.id.encoding=hash"),
        ("+data.features.id.min_cont=3", "did you mean data.features.id.min_count"),
        ("+data.features.id.min_count=0", "data.features.id.min_count must be greater"),
        ("data.features.id.min_count=3", "is a new entry"),
        ("+data.features.id.keep_first=3", "needs a bag"),
        ("+data.features.id.encoding=raw", "needs embedding.hash_tables=true"),
        ("+data.features.x.boundaries=[2,1]", "must ascend"),
        ("data.dense=y", "the column y is named in data.label, and again in data.dense"),
        ("data.dense=Y", "the column Y is the label"),
        ("data.offset=Y", "the column Y is the label"),
        ("data.dask_scheduler=tcp://127.0.0.1:87x6", "must be an address"),
        ("data.hash_buckets=[1,2]", "one for each of the 1 features"),
        ("data.label=null", "data.label is not set"),
    ],
)
def test_settings_that_cannot_act_are_refused(override, message):
    with pytest.raises(RecsysError, match=message):
        numbers([1, 2], override)
