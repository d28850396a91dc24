"""The same rows, laid out as each producer describes its files."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from recsys import RecsysError
from recsys.commands.train import train
from recsys.composition import compose
from recsys.data.layouts.records import MLPERF_BAG_LENGTHS
from tests.toys import all_rows, command, load, result_of, write_binary

RANDOM = np.random.default_rng(0)
SIZES = [100, 30_000, 70_000, *range(3, 26)]
LABELS, COUNTS = RANDOM.integers(2, size=(40, 1), dtype=np.int32), RANDOM.integers(500, size=(40, 13), dtype=np.int32)
LOGGED = np.log(COUNTS + 3).astype(np.float32)
IDS = RANDOM.integers(SIZES, size=(40, 26), dtype=np.int32)
BAGS = RANDOM.integers(np.repeat(SIZES, MLPERF_BAG_LENGTHS), size=(40, 214), dtype=np.int32)
NARROW = [IDS[:, i].astype("i1" if size < 127 else "i2" if size < 32767 else "i4") for i, size in enumerate(SIZES)]
TRAIN, TEST = slice(30), slice(30, 40)


def records(dense, ids):
    for name, rows in {"train": TRAIN, "test": TEST}.items():
        np.hstack([LABELS, dense.view(np.int32), ids])[rows].tofile(f"set/{name}_data.bin")


def torchrec(multi_hot=False, ids=IDS):
    for day, rows in {2: slice(12), 10: slice(12, 30), 23: TEST}.items():
        np.save(f"set/day_{day}_labels.npy", LABELS[rows])
        np.save(f"set/day_{day}_dense.npy", LOGGED[rows])
        if multi_hot:
            bags = np.split(BAGS[rows], np.cumsum(MLPERF_BAG_LENGTHS)[:-1], axis=1)
            np.savez(f"set/day_{day}_sparse_multi_hot.npz", **{str(i): bag for i, bag in enumerate(bags)})
        else:
            np.save(f"set/day_{day}_sparse.npy", ids[rows])


def columns(dense_name, id_name):
    for split, rows in {"train": TRAIN, "test": TEST}.items():
        Path("set", split).mkdir()
        files = {"label": LABELS.astype(bool), dense_name: LOGGED.astype(np.float16)}
        for name, values in (files | {f"{id_name}_{i}": ids for i, ids in enumerate(NARROW)}).items():
            values[rows].tofile(f"set/{split}/{name}.bin")


def sok_columns():
    columns("dense", "category")
    Path("set/train/metadata.json").write_text(json.dumps({"vocab_sizes": SIZES}))


def feature_spec():
    columns("numerical", "cat")
    numbers, ids = [f"num_{i}" for i in range(13)], [f"cat_{i}.bin" for i in range(26)]
    features = {
        name: {"dtype": one.dtype.name, "cardinality": n} for name, one, n in zip(ids, NARROW, SIZES, strict=True)
    }
    files = {"numerical.bin": numbers, "label.bin": ["label"]} | {name: [name] for name in reversed(ids)}
    spec = {
        "feature_spec": features | {name: {"dtype": "float16"} for name in numbers} | {"label": {"dtype": "bool"}},
        "channel_spec": {"numerical": numbers, "categorical": ids, "label": ["label"]},
        "source_spec": {
            split: [
                {"type": "split_binary", "features": names, "files": [f"{split}/{file}"]}
                for file, names in files.items()
            ]
            for split in ("train", "test")
        },
        "metadata": {},
    }
    Path("set/feature_spec.yaml").write_text(yaml.safe_dump(spec))


LAYOUTS = {
    "facebook_dlrm": (lambda: records(COUNTS, IDS), np.log1p(COUNTS), IDS),
    "hugectr_raw": (lambda: records(COUNTS + 1, IDS), np.log(COUNTS + 2), IDS),
    "hugectr_dcnv2": (lambda: records(LOGGED, BAGS), LOGGED, BAGS),
    "nvidia_raw": (lambda: records(LOGGED, IDS), LOGGED, IDS),
    "torchrec": (torchrec, LOGGED, IDS),
    "torchrec_multi_hot": (lambda: torchrec(multi_hot=True), LOGGED, BAGS),
    "sok_columns": (sok_columns, LOGGED.astype(np.float16), IDS),
    "feature_spec": (feature_spec, LOGGED.astype(np.float16), IDS),
}
MUST_BE_NAMED = list(LAYOUTS)[:4]


@pytest.fixture(autouse=True)
def _folder(_in_a_fresh_folder):
    Path("set").mkdir()


def opened(layout, *overrides):
    return load("data=binary", "data.path=set", *[f"data.layout={layout}"] * (layout in MUST_BE_NAMED), *overrides)[0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_in_place(layout):
    write, dense, ids = LAYOUTS[layout]
    write()
    data = opened(layout, f"data.table_sizes={SIZES}")
    assert not Path("outputs").exists()
    assert f"layout {layout};" in data.note
    halves = {"valid": slice(30, 35), "test": slice(35, 40)} if "torchrec" in layout else {"valid": TEST, "test": TEST}
    for split, part in ({"train": TRAIN} | halves).items():
        order = RANDOM.permutation(data.datasets[split].rows)
        rows = data.datasets[split].take(order)
        assert len(order) == len(LABELS[part])
        np.testing.assert_array_equal(rows.labels, LABELS[part][order, 0])
        np.testing.assert_allclose(rows.dense, dense[part][order], rtol=1e-6)
        np.testing.assert_array_equal(rows.ids, ids[part][order])
    lengths = list(data.schema.bag_lengths.values())
    largest = np.maximum.reduceat(ids.max(0), np.cumsum([0, *lengths[:-1]]))
    stated = layout in ("sok_columns", "feature_spec")
    assert [feature.size for feature in opened(layout).schema.features] == (SIZES if stated else (largest + 1).tolist())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_file_that_is_cut_is_refused_by_name(layout):
    LAYOUTS[layout][0]()
    paths = sorted(path for path in Path("set").rglob("*") if path.suffix in (".bin", ".npy", ".npz"))
    for path in paths[:3] + paths[-2:]:
        whole = path.read_bytes()
        path.write_bytes(whole[:-3])
        with pytest.raises(RecsysError, match=rf"{path.parent}/.* cut off"):
            opened(layout)
        path.write_bytes(whole)


def test_facebooks_test_file_validates_as_in_mlperf_but_a_run_that_began_otherwise_goes_on(capsys):
    records(COUNTS, IDS)
    Path("set/val_data.bin").write_bytes(Path("set/train_data.bin").read_bytes()[: 160 * 7])
    rows = {layout: opened(layout).datasets["valid"].rows for layout in ("facebook_dlrm", "hugectr_raw")}
    assert rows == {"facebook_dlrm": 10, "hugectr_raw": 7}
    keys = ["data=binary", "data.path=set", "data.layout=facebook_dlrm", "model=logistic", "tracking.mlflow=false"]
    by_name = ["data.valid_path=set/val_data.bin", "data.test_path=set/test_data.bin"]
    train(compose([*keys, *by_name, "run_dir=run"]))
    result = train(compose([*keys, "run_dir=run", "trainer.epochs=2"]))
    assert (result["valid"]["rows"], command("evaluate", run_dir="run", split="test")["rows"]) == (7, 10)
    command("rerun", run_dir="run", output="again")
    assert "run began by validating on val_data.bin" in capsys.readouterr().out
    assert result_of("again")["valid"] == result["valid"]


def test_torchrecs_ids_are_taken_modulo_the_table_size():
    wrapped = RANDOM.integers(-(2**31), 2**31, IDS.shape, dtype=np.int32)
    torchrec(ids=wrapped)
    rows = all_rows(opened("torchrec", f"data.table_sizes={SIZES}").datasets["train"])
    np.testing.assert_array_equal(rows.ids, wrapped[TRAIN] % SIZES)
    with pytest.raises(RecsysError, match=r"day_2_sparse.npy, row 1: an id is negative.*data.table_sizes"):
        opened("torchrec")


@pytest.mark.parametrize(
    ("written", "overrides", "message"),
    [
        ("facebook_dlrm", [], "set data.layout to one of facebook_dlrm"),
        ("facebook_dlrm", ["data.layout=nvidia_raw"], "the dense values are int32, not float32"),
        ("nvidia_raw", ["data.layout=hugectr_raw"], "the dense values are float32, not int32"),
        ("nvidia_raw", ["data.layout=hugectr_dcnv2"], "no whole number of hugectr_dcnv2's records of 912"),
        ("nvidia_raw", ["data.layout=torchrec"], "has no file named like day_0_dense.npy"),
        ("torchrec", ["data.table_sizes=[5,5]"], "one for each of the 26 features"),
        ("torchrec_multi_hot", ["data.multi_hot=2"], "C1 is a bag already"),
        ("feature_spec", ["data.table_sizes=100"], "cat_1.bin, row 1: feature cat_1.bin: id"),
    ],
)
def test_a_wrong_description_is_refused(written, overrides, message):
    LAYOUTS[written][0]()
    with pytest.raises(RecsysError, match=re.escape(message)):
        all_rows(load("data=binary", "data.path=set", *overrides)[0].datasets["train"])


def test_floats_that_sok_metadata_calls_integers_are_refused():
    write_binary("set/train", LABELS, LOGGED, IDS, vocab_sizes=SIZES)
    with pytest.raises(RecsysError, match="the dense values are float32, not int32; correct dense_raw_type"):
        opened("sok")
