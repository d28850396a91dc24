"""`data.pieces` and `data.sample_rows`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recsys
from recsys.composition import compose
from recsys.data.encoding import NumberCode
from recsys.runs.opening import open_run_data
from tests.toys import all_rows, command, load

TABLE = "data=table", "data.path=t.csv", "data.label=y"


@pytest.fixture(autouse=True)
def frame(_in_a_fresh_folder):
    random, rows = np.random.default_rng(0), 1000
    frame = pd.DataFrame({"number": np.arange(rows) + 0.5, "rare": random.random(rows) * (random.random(rows) < 0.1)})
    frame = frame.assign(same=1.5, other=random.normal(size=rows), y=random.integers(2, size=rows))
    frame.loc[::7, "other"] = np.nan
    frame.assign(shop=[f"s{i % 5}" for i in range(rows)]).to_csv("t.csv", index=False)
    return frame


def test_each_piece_rises_between_its_knots():
    found = NumberCode(knots=(0.0, 2.0, 10.0)).dense(np.array([-5, 1, 4, 99, np.nan]))
    assert found.tolist() == [[-0.5, -0.5, 0], [0, -0.5, 0], [0.5, -0.25, 0], [0.5, 0.5, 0], [0, 0, 1]]


def test_knots_are_training_quantiles_in_which_a_common_value_counts_once():
    data, _ = load(*TABLE, "data.pieces=8", "+data.features.other.standardize=true")
    number, rare, same, other = data.encoding.numbers
    np.testing.assert_allclose(number.knots, np.linspace(0, 800, 9), atol=1)
    assert (len(rare.knots) >= 4, same.knots, other.knots) == (True, (1.5,), ())
    assert all_rows(data.datasets["valid"]).dense.shape[1] == data.schema.dense_features == 11 + len(rare.knots)


def test_pieces_are_the_same_in_requests_and_in_the_export():
    keys = ["model=mlp", "data.pieces=4", "+data.features.rare.buckets=8", "+data.features.same.standardize=true"]
    model = recsys.train("t.csv", "y", [*keys, "trainer.max_steps=2", "tracking.mlflow=false"], "run").load()
    np.testing.assert_allclose(model.predict(pd.read_csv("t.csv")), model.predict("t.csv"), atol=1e-6)
    command("export", run_dir="run", output="model")  # which compares its scores with `predict`'s
    assert Path("model/saved_model.pb").exists()


def test_a_table_of_numbers_alone_trains_with_buckets(frame):
    with pytest.raises(recsys.RecsysError, match=r"make ids of numbers with data\.buckets"):
        recsys.train(frame, "y", ["tracking.mlflow=false"])
    model = recsys.train(frame, "y", ["model=fm", "data.buckets=8", "tracking.mlflow=false"], "run").load()
    assert model.predict(frame).std() > 0
    command("export", run_dir="run", output="model")


@pytest.mark.parametrize("count", [1, 30, 99, 400, 799, 5000])
def test_a_sample_spreads_over_distinct_rows_and_leaves_the_test_whole(count):
    keys = [*TABLE, "data.standardize=false", f"data.sample_rows={count}"]
    datasets = open_run_data(compose(keys), print).datasets
    assert [one.rows for one in datasets.values()] == [min(count, 800), min(count, 100), 100]
    for split, first, rows in (("train", 0, 800), ("valid", 800, 100)):
        numbers = all_rows(datasets[split]).dense[:, 0] - first
        gaps = np.diff([0, *numbers, rows])
        assert 0 < gaps.min() <= gaps.max() <= 2 * rows / len(numbers) + 1
