"""`evaluate by=COLUMN`."""

import random
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import recsys
from recsys import RecsysError
from recsys.config.tasks import TaskSettings
from recsys.data.columns import Category, Columns
from recsys.diagnosis.segments import segments_of
from recsys.evaluation.metrics import standard_error
from recsys.tasks import task_of
from tests.events import logs
from tests.toys import TOY, TOY_MODEL, as_text, click_table, command

COLUMNS = Columns("click", ("price",), (Category("id", "text"), Category("tags", "text", True, "|")), ("NA",))


def sizes(values, name="c", quantiles=4):
    found = segments_of(pl.Series(values), name, COLUMNS, quantiles)
    return {name: len(rows) for name, rows in found.items()}


def test_numbers_are_cut_into_quantiles_unless_they_are_few_or_ids():
    numbers = [str(i) for i in range(100)]
    assert sizes(numbers) == {"0 to 24": 25, "25 to 49": 25, "50 to 74": 25, "75 to 99": 25}
    assert sizes([*numbers[1:41], *["0"] * 60, None]) == {"0": 60, "1 to 15": 15, "16 to 40": 25, "(missing)": 1}
    assert list(sizes(["10", "9", "9.0", "10"] * 9).items()) == [("9", 18), ("10", 18)]
    assert sizes([*numbers[:-1], "inf"], quantiles=2) == {"0 to 49": 50, "50 to inf": 50}
    assert list(sizes([str(2**62 + i) for i in range(100)]).values()) == [25] * 4
    assert sizes(numbers, "id") == {"(other)": 100}
    assert list(sizes([str(1 + i / 7e5) for i in range(100)], quantiles=2)) == ["1 to 1.0001", "1.0001 to 1.0001"]
    days = [f"2024-01-01T00:{i:02}:30Z" for i in range(40)]
    assert list(sizes(days, quantiles=2)) == [
        "2024-01-01 00:00:30 to 2024-01-01 00:19:30",
        "2024-01-01 00:20:30 to 2024-01-01 00:39:30",
    ]


def test_rare_values_are_pooled_under_a_name_that_no_value_has():
    values = ["a"] * 600 + ["(other)"] * 40 + ["b"] * 29 + ["c", None]
    assert sizes(values) == {"a": 600, "(other)": 40, "((other))": 30, "(missing)": 1}
    assert len(sizes([f"v{i % 70}" for i in range(7000)])) == 51
    assert sizes(pl.Series([None, None], dtype=pl.String)) == {"(missing)": 2}


def test_a_row_with_a_bag_is_in_the_segment_of_each_id():
    assert (
        sizes(["a|b", "b|b", "NA|", None], "tags")
        == sizes([["a", "b"], ["b"], [], None])
        == {"b": 2, "a": 1, "(missing)": 2}
    )


@pytest.mark.parametrize("seed", range(20))
def test_each_row_is_in_one_segment(seed):
    generator = random.Random(seed)
    pool = [None, *(generator.choice([str(generator.randrange(99)), repr(generator.gauss())]) for _ in range(60))]
    values = generator.choices(
        pool + ["x"] * (seed % 2), [generator.paretovariate(0.7) for _ in range(61 + seed % 2)], k=500
    )
    found = segments_of(pl.Series(values, dtype=pl.String), "c", COLUMNS, generator.randrange(2, 20))
    assert sorted(np.concatenate(list(found.values()))) == list(range(500))


def test_standard_errors_are_the_spread_between_samples():
    generator, task = (
        np.random.default_rng(0),
        task_of({"a": TaskSettings(label="a"), "b": TaskSettings(label="b", kind="regression")}),
    )
    found = []
    for _ in range(300):
        logits, weights = generator.normal(size=(200, 2)).astype(np.float32), generator.random(200, np.float32)
        labels = np.stack([generator.logistic(size=200) < logits[:, 0], logits[:, 1] + generator.normal(size=200)], 1)
        found.append(
            (task.measure(labels, logits, weights)["tasks"], task.standard_errors(labels, logits, weights)["tasks"])
        )
    for name, metric in (("a", "logloss"), ("b", "rmse"), ("b", "mae")):
        stated = np.mean([errors[name][f"{metric}_standard_error"] for _, errors in found])
        assert stated == pytest.approx(np.std([metrics[name][metric] for metrics, _ in found]), rel=0.12)
    assert standard_error(np.array([1.0, 3.0])) == pytest.approx(1)
    assert standard_error(np.array([1.0])) is None


def test_a_value_that_is_its_columns_name_is_no_repeated_header():
    header, *rows = click_table(300)
    rows = [[*row, "page" if i % 3 == 0 else "home"] for i, row in enumerate(rows)]
    Path("t.csv").write_text(as_text([[*header, "page"], *rows[:100], [*header, "page"], *rows[100:]], ","))
    keys = [*TOY_MODEL, "tracking.mlflow=false", "model=mlp", "data.categorical=[page]", "trainer.max_steps=1"]
    model = recsys.train("t.csv", "click", keys, "run").load()
    segments = model.evaluate("t.csv", by="page")["segments"]
    assert {name: own["rows"] for name, own in segments.items()} == {"home": 200, "page": 100}
    assert segments["page"]["mean_label"] == pytest.approx(np.mean([int(row[1]) for row in rows[::3]]))
    command("predict", run_dir="run", input="t.csv", output="out.csv", id_columns=["id"])
    assert pl.read_csv("out.csv")["id"].to_list() == [row[0] for row in rows]


def test_segments_of_a_column_that_is_no_feature_agree_with_scikit_learn():
    Path("t.csv").write_text(as_text(click_table(600), ","))
    keys = [*TOY_MODEL, "tracking.mlflow=false", "data.categorical=[user]", "data.dense=[price]"]
    model = recsys.train("t.csv", "click", keys, "run").load()
    frame = pl.read_csv("t.csv").with_columns(score=model.predict("t.csv"))
    segments = command("evaluate", run_dir="run", input="t.csv", by="age")["segments"]
    assert list(segments) == ["0", "1", "8", "27", "64", "(missing)"]
    for (age,), own in frame.group_by("age"):
        found = segments["(missing)" if age is None else str(age)]
        assert found["rows"] == len(own)
        assert found["auc"] == pytest.approx(roc_auc_score(own["click"], own["score"]), abs=1e-3)
        assert found["logloss"] == pytest.approx(log_loss(own["click"], own["score"]), abs=1e-5)
        assert min(found["auc_standard_error"], found["logloss_standard_error"]) > 0
    one_class = model.evaluate(frame, by="click")["segments"]["1"]
    assert (one_class["auc"], "one class" in one_class["note"]) == (None, True)
    with pytest.raises(RecsysError, match=r"by: t\.csv has no column named ag; did you mean age"):
        model.evaluate("t.csv", by="ag")
    with pytest.raises(RecsysError, match=r"quantiles .* needs by"):
        model.evaluate("t.csv", quantiles=3)
    with pytest.raises(RecsysError, match="by needs the text of the rows, which binary and generated ones lack"):
        recsys.train(overrides=TOY).load().evaluate(split="test", by="C1")


@pytest.mark.parametrize("split", ["data.split=time", "data.split=random", "data.split=null data.test_path=log/1.csv"])
def test_a_runs_own_rows_are_found_in_its_files_and_its_side_tables(split):
    log, items, users = logs.made_up(rows=900)
    logs.write([row | {"copy": row["click"]} for row in log], items, [one | {"unread": one["city"]} for one in users])
    tasks = ["+tasks.click.label=click", "+tasks.later={label:copy,kind:regression}", "data.label=null"]
    paths = ["data.path=[log/0.csv,log/2.csv]", "data.time_features=[hour]"]
    model = recsys.train(overrides=[*logs.KEYS, *TOY_MODEL, *tasks, *paths, *split.split()]).load()
    for name in ("valid", "test"):
        segments = model.evaluate(split=name, by="copy")["segments"]
        assert {value: own["tasks"]["click"]["mean_label"] for value, own in segments.items()} == {"0": 0, "1": 1}
    assert segments["1"]["tasks"]["later"]["rmse_standard_error"] > 0
    cities = [row["city"] or "(missing)" for row in logs.joined(log, items, users)]
    by_city = model.evaluate("log", by="unread", events="log")["segments"]
    assert {city: own["rows"] for city, own in by_city.items()} == {city: cities.count(city) for city in set(cities)}
    assert model.evaluate(split="test", by="hour")["segments"].keys() <= {*map(str, range(24)), "(other)"}
    with pytest.raises(RecsysError, match="by: seen is a history"):
        model.evaluate(split="test", by="seen")
    Path("users.csv").rename("moved.csv")
    with pytest.raises(RecsysError, match=r"by: the text of city is in a side table .*\+data\.join\.users\.path=FILE"):
        model.evaluate("log", by="city", events="log")
    assert (
        model.evaluate("log", by="city", events="log", data={"join": {"users": {"path": "moved.csv"}}})["segments"]
        == by_city
    )
