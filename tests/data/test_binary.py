import re
from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from tests.toys import TOY_DATA, all_rows, load, write_binary

SIZES = list(range(5, 31))
INTEGERS = {"label_raw_type": "int32", "dense_raw_type": "int32", "category_raw_type": "int32", "dense_log": True}


def columns(rows=20, id_columns=26, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(0, high, (rows, n), np.int32) for high, n in ((2, 1), (99, 13), (5, id_columns))]


def test_a_one_hot_root_whose_test_serves_as_validation():
    labels, dense, ids = columns()
    write_binary("set/train", labels, dense, ids, vocab_sizes=SIZES, **INTEGERS)
    write_binary("set/test", *columns(7, seed=1))
    data, _ = load("data=binary", "data.path=set")
    rows = all_rows(data.datasets["train"])
    np.testing.assert_array_equal(rows.labels, labels[:, 0])
    np.testing.assert_allclose(rows.dense, np.log(dense + 3), rtol=1e-6)
    np.testing.assert_array_equal(rows.ids, ids)
    assert [(feature.size, feature.length) for feature in data.schema.features] == [(size, 1) for size in SIZES]
    assert data.describe() == "20 train, 7 valid, 7 test rows (layout sok; test also serves as validation)"


def test_multi_hot_floats_in_several_folders():
    hotness = [3, 2, *[1] * 24]
    metadata = dict.fromkeys(INTEGERS, "float32") | {"dense_log": False, "vocab_sizes": SIZES}
    whole = [values.astype(np.float32) for values in columns(50, 29)]
    for name, part in {"part_9": slice(13), "part_10": slice(13, 43), "part_11": slice(43, 50)}.items():
        write_binary(name, *(values[part] for values in whole), hotness_per_table=hotness, **metadata)
    data, _ = load("data=binary", "data.path=part_*")
    assert list(data.schema.bag_lengths.values()) == hotness
    order = np.random.default_rng(0).permutation(40)
    np.testing.assert_array_equal(data.datasets["train"].take(order).ids, whole[2][order])
    np.testing.assert_array_equal(all_rows(data.datasets["valid"]).dense, whole[1][40:45])


@pytest.mark.parametrize(("dtype", "expected"), [("int32", [2**32 - 1, 7]), ("int64", [2**63 - 1, 7])])
def test_raw_keys_of_either_width(dtype, expected):
    labels, dense, _ = columns()
    write_binary(
        "set", labels, dense, np.tile(np.array([-1, 7], dtype), 20), vocab_sizes=[0, 0], category_raw_type=dtype
    )
    data, _ = load("data=binary", "data.path=set", "data.encoding=raw", "embedding.hash_tables=true")
    assert all_rows(data.datasets["train"]).ids[0].tolist() == expected


@pytest.mark.parametrize(
    ("file", "column", "value", "message"),
    [
        (0, 0, 2, "set/label.bin, row 4: the label is 2"),
        (1, 1, -3, "set/dense.bin, row 4: I2 is -3, which has no ln(x + 3)"),
        (2, 3, 6, "set/category.bin, row 4: feature C2: id 6 is outside its table, which takes 0 to 5"),
        (2, 2, -1, "set/category.bin, row 4: feature C1: id -1 is outside its table"),
    ],
)
def test_a_bad_value_is_named_by_file_and_row(file, column, value, message):
    values = columns(id_columns=28)
    values[file][3, column] = value
    write_binary("set", *values, vocab_sizes=SIZES, hotness_per_table=[3, *[1] * 25])
    with pytest.raises(RecsysError, match=re.escape(message)):
        all_rows(load("data=binary", "data.path=set")[0].datasets["train"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dense.bin", b"\0" * 1036, "dense.bin has 1,036 bytes, but 20 rows of 13 int32 take 1,040"),
        ("label.bin", b"", "label.bin holds no rows"),
        ("category.bin", None, "category.bin is missing"),
        ("metadata.json", None, "metadata.json is missing"),
        ("metadata.json", b"{", "metadata.json: Invalid JSON"),
        ("metadata.json", b'{"vocab_sizes": [3], "dense_raw_type": "float16"}', "metadata.json: dense_raw_type"),
        ("metadata.json", b'{"vocab_sizes": [3], "dens_log": false}', "metadata.json: dens_log"),
        ("metadata.json", b'{"vocab_sizes": [3], "hotness_per_table": [1, 2]}', "differ in length"),
    ],
)
def test_a_folder_that_does_not_fit_the_layout_is_refused(name, content, message):
    write_binary("set", *columns(), vocab_sizes=SIZES)
    Path("set", name).unlink()
    if content is not None:
        Path("set", name).write_bytes(content)
    with pytest.raises(RecsysError, match=re.escape(message)):
        load("data=binary", "data.path=set")


def test_the_fingerprint_follows_the_bytes_and_not_the_place():
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        write_binary(name, *columns(seed=seed), vocab_sizes=SIZES)
    a, b, c = (load("data=binary", f"data.path={name}")[0].fingerprint for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("stray", [None, "train.txt", "test.tar.gz", "valid.log"])
def test_a_root_is_read_by_its_folders_whatever_files_lie_beside_them(stray):
    generated, _ = load(*TOY_DATA)  # which leaves train.logits beside train/
    if stray:
        (generated.folder / stray).write_text("not rows")
    opened, _ = load("data=binary", f"data.path={generated.folder}")
    assert opened.datasets.keys() == generated.datasets.keys()
    for split, dataset in generated.datasets.items():
        np.testing.assert_equal(vars(all_rows(opened.datasets[split])), vars(all_rows(dataset)))
