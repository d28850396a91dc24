from pathlib import Path

import numpy as np
import pytest

from recsys import RecsysError
from recsys.composition import compose
from recsys.data import cuts
from tests.toys import all_rows, as_text, load, write_binary


def cut(file_rows, *overrides):
    found, _ = cuts.cut_rows(file_rows, compose(["data=binary", "data.path=x", *overrides]).data)
    return {split: (one.source, one.start, one.stop) for split, one in found.items()}


def test_the_published_protocols():
    assert cut({"train": [45_840_617]}, "data.split=kaggle") == {
        "train": ("train", 0, 39_291_958),
        "test": ("train", 39_291_958, 42_566_287),
        "valid": ("train", 42_566_287, 45_840_617),
    }
    days = cut({"train": [4_000_000_000, 195_197_692, 178_274_637]}, "data.split=terabyte")
    assert days["valid"] == ("train", 4_195_197_692, 4_195_197_692 + 89_137_319)
    assert days["train"][2] == 4_195_197_692


def test_ranges_count_within_a_splits_own_files_or_else_within_the_training_files():
    assert cut({"train": [100], "test": [30]}, "data.valid_range=[80,null]", "data.test_range=[5,20]") == {
        "train": ("train", 0, 80),
        "valid": ("train", 80, 100),
        "test": ("test", 5, 20),
    }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("data.valid_range=[90,101]", "goes past the 100 rows of data.path"),
        ("data.valid_range=[50,70] data.train_range=[0,51]", "must lie outside the training rows"),
        ("data.valid_range=[50,70] data.test_range=[69,80]", "overlap"),
        ("data.valid_range=[7,7]", "start below stop"),
        ("data.valid_range=[50,70] data.split=random", "nothing to choose"),
        ("data.split=terabyte", "the last of several whole files"),
        ("data.valid_fraction=0.001", "too few to hold some out"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(overrides, message):
    with pytest.raises(RecsysError, match=message):
        cut({"train": [100]}, *overrides.split())


@pytest.mark.parametrize("seed", range(6))
def test_a_random_split_is_exact_and_the_same_for_text_and_binary(seed, divide, monkeypatch):
    random = np.random.default_rng(seed)
    rows, valid, test = int(random.integers(200, 900)), random.uniform(0.05, 0.3), random.uniform(0.05, 0.3)
    monkeypatch.setattr(cuts, "_BLOCK_ROWS", int(random.integers(20, 300)))
    divide(900, 500, 300)
    ids = np.arange(rows, dtype=np.int32)
    write_binary("set", ids % 2, np.zeros((rows, 13), np.int32), ids, vocab_sizes=[rows])
    Path("t.tsv").write_text(as_text([["y", "n"], *([str(i % 2), str(i)] for i in range(rows))]))

    def dealt(*overrides):
        data, _ = load(*overrides, "data.split=random", f"data.valid_fraction={valid}", f"data.test_fraction={test}")
        return [all_rows(dataset).ids[:, 0].tolist() for dataset in data.datasets.values()]

    parts = dealt("data=binary", "data.path=set")
    assert [len(part) for part in parts[1:]] == [round(rows * valid), round(rows * test)]
    assert sorted(n for part in parts for n in part) == ids.tolist()
    assert all(part == sorted(part) and abs(np.mean(part) / rows - 0.5) < 0.25 for part in parts)
    assert dealt("data=table", "data.path=t.tsv", "data.label=y", "data.categorical=n", "data.encoding=rows") == parts
    assert dealt("data=binary", "data.path=set", "data.split_seed=1") != parts
