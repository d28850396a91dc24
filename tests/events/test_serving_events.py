"""A row has one score, whether it comes as a raw event, with its columns made already, or to the export."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf

from recsys import RecsysError
from recsys.commands.train import train
from recsys.composition import compose
from tests.events.logs import KEYS, START, expected, made_up, write, write_csv
from tests.toys import command, result_of

TABLES = made_up(rows=400)
SMALL = ["model.embedding_dim=4", "model.top_hidden=[8]", "trainer.global_batch_size=64", "optimizer.lr=0.03"]
MORE = ["data.time_features=[hour]", "+data.features.item.embedding_dim=6", "data.group=city"]
MORE += ["data.max_lateness_hours=0"]
MODELS = ["din", "bst", "deepfm"]
LATER = [{"time": START * 2, "user": f"u{i % 14}", "item": i, "number": i} for i in range(1, 30)]


def overrides(model):
    return [*KEYS, *SMALL, *MORE, f"model={model}", "model.pooling=mean", f"run_dir={model}"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root := tmp_path_factory.mktemp("events"))
        write(*TABLES)
        for model in MODELS:
            train(compose(overrides(model)))
    return root


def scores(run, rows, **keys):
    if isinstance(rows, list):
        write_csv("rows.csv", rows)
    command(
        "predict", run_dir=str(run), input="rows.csv" if isinstance(rows, list) else rows, output="out.parquet", **keys
    )
    return pl.read_parquet("out.parquet")["score"].to_numpy()


def complete(rows, log=TABLES[0], items=TABLES[1]):
    """A frame with every feature, and nothing that they are made from."""
    found = expected(log, items, TABLES[2], rows)
    texts = [
        {name: [str(one) or None for one in own] if isinstance(own, list) else str(own) for name, own in row.items()}
        for row in found
    ]
    frame = pl.DataFrame(texts, schema_overrides=dict.fromkeys(("seen", "kinds", "liked"), pl.List(pl.String)))
    return frame.with_columns(hour=pl.col("time").cast(pl.Int64) // 3600 % 24).drop("time")


def scores_of_complete(run, frame):
    frame.write_parquet("complete.parquet")
    return scores(run, "complete.parquet")


@pytest.mark.parametrize("model", MODELS)
def test_raw_events_score_as_their_complete_rows_and_as_in_training(runs, model):
    raw = scores(runs / model, TABLES[0], events=str(runs / "log"))
    np.testing.assert_allclose(raw, scores_of_complete(runs / model, complete(TABLES[0])), atol=1e-6)
    assert np.isfinite(raw).all()
    test = result_of(runs / model)["test"]
    write_csv("test.csv", sorted(TABLES[0], key=lambda row: row["time"])[-test["rows"] :])
    for keys in ({"input": "test.csv", "events": str(runs / "log")}, {"split": "test"}):
        served = command("evaluate", run_dir=str(runs / model), **keys)
        assert (served["logloss"], served["gauc"]) == pytest.approx((test["logloss"], test["gauc"]), abs=1e-6)


def test_a_run_stands_alone_with_its_side_tables_and_last_events(runs):
    write(*TABLES)
    train(compose(overrides("din")))
    for path in ("log", "outputs"):
        shutil.rmtree(path)
    for path in ("items.csv", "users.csv"):
        Path(path).unlink()
    wanted = scores_of_complete(runs / "din", complete(LATER))
    np.testing.assert_allclose(scores("din", LATER), wanted, atol=1e-6)
    timeless = [
        {"hour": 2 * START // 3600 % 24} | {name: row[name] for name in ("user", "item", "number")} for row in LATER
    ]
    np.testing.assert_allclose(scores("din", timeless), wanted, atol=1e-6)
    command("export", run_dir="din", output="exported")
    shutil.rmtree("din/stored_events")
    np.testing.assert_allclose(scores_of_complete("din", complete(LATER)), wanted, atol=1e-6)
    with pytest.raises(RecsysError, match=r"side-0\.parquet is damaged: it is missing"):
        scores("din", LATER)


def test_rows_older_than_the_stored_events_get_a_warning(runs, capsys):
    scores(runs / "din", LATER)
    assert "name the log in events=PATH" not in capsys.readouterr().err
    scores(runs / "din", TABLES[0])
    assert "name the log in events=PATH" in capsys.readouterr().err


def test_evaluating_rows_without_a_time_warns_of_the_leak(runs, capsys):
    write_csv("rows.csv", [{name: row[name] for name in row if name != "time"} | {"hour": 1} for row in TABLES[0]])
    command("evaluate", run_dir=str(runs / "din"), input="rows.csv")
    assert "warning: 400 rows without a time will see every event" in capsys.readouterr().err


def test_histories_as_text_keep_the_places_of_missing_ids(runs, capsys):
    frame = complete(LATER[:2]).with_columns(
        seen=pl.lit(["3", "4", "6"]), kinds=pl.Series([["k3", None, "k1"], ["k3", "k4", None]])
    )
    rows = [row | {"seen": "3|4|6", "kinds": kinds} for row, kinds in zip(LATER, ["k3||k1", "k3|k4|"], strict=False)]
    np.testing.assert_allclose(scores(runs / "din", rows), scores_of_complete(runs / "din", frame), atol=1e-6)
    assert "differ in length" not in capsys.readouterr().err
    scores(runs / "din", [rows[0] | {"kinds": "k3"}, rows[1]])
    assert "warning: in 1 row, histories of the same events differ in length" in capsys.readouterr().err


def test_newer_events_and_side_tables_take_the_place_of_the_stored_ones(runs):
    log, items, _ = made_up(seed=1)
    write_csv("newer.csv", log)
    write_csv("items.csv", items)
    found = scores(runs / "din", LATER, events="newer.csv", data={"join": {"items": {"path": "items.csv"}}})
    np.testing.assert_allclose(found, scores_of_complete(runs / "din", complete(LATER, log, items)), atol=1e-6)
    assert not np.allclose(found, scores(runs / "din", LATER))


def test_columns_that_the_input_has_are_taken_and_the_others_made(runs):
    frame = complete(LATER).with_columns(city=pl.lit("c1"), seen=pl.lit(["3", "4"]))
    wanted = scores_of_complete(runs / "din", frame)
    found = scores(runs / "din", [row | {"city": "c1", "seen": "3|4"} for row in LATER])
    np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_padding_and_the_other_rows_change_no_score(runs, model):
    frame = complete(TABLES[0][:60])
    wanted = scores_of_complete(runs / model, frame)
    padded = frame.with_columns(
        pl.concat_list(pl.lit(""), name, pl.lit("")).alias(name) for name in ("seen", "kinds", "liked")
    )
    np.testing.assert_array_equal(scores_of_complete(runs / model, padded), wanted)
    np.testing.assert_allclose(scores(runs / model, "complete.parquet", batch_size=7), wanted, atol=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_the_export_takes_histories_as_lists_of_raw_ids(runs, model):
    command("export", run_dir=str(runs / model), output="exported")
    frame = complete(TABLES[0][:80])
    wanted = scores_of_complete(runs / model, frame)
    bags = frame.with_columns(
        pl.col("liked").list.eval(pl.element().str.split(";")), pl.col("seen").cast(pl.List(pl.Int64))
    )
    np.testing.assert_allclose(scores_of_complete(runs / model, bags), wanted, atol=1e-6)
    serve, inputs = tf.saved_model.load("exported"), json.loads(Path("exported/assets.extra/inputs.json").read_text())
    assert {one["column"] for one in inputs} == {*frame.columns} - {"click"}
    for form in (frame, bags, frame.filter(pl.col("seen").list.len() == 0)):
        arrays = runpy.run_path("exported/assets.extra/typed.py")["export_inputs"](
            pd.DataFrame(form.to_dicts()), inputs
        )
        found = serve.signatures["serving_default"](**{name: tf.constant(own) for name, own in arrays.items()})
        np.testing.assert_allclose(found["score"], scores_of_complete(runs / model, form), atol=1e-5)


def test_a_warm_start_keeps_the_joins_and_histories(runs):
    write_csv("next.csv", made_up(seed=2)[0])
    keys = ["data=table", "data.path=next.csv", "data.label=click", "tracking.mlflow=false", "model=din", *SMALL]
    for _ in range(2):
        train(compose([*keys, "model.pooling=mean", f"init_from={runs / 'din'}", "run_dir=next"]))
    assert np.isfinite(scores("next", LATER)).all()
    with pytest.raises(RecsysError, match=r"cannot take data\.histories"):
        train(compose([*keys, f"init_from={runs / 'din'}", "data.time=time", "+data.histories.h={of:item,by:user}"]))


def test_side_tables_may_move_between_starts(runs):
    write(*TABLES)
    train(compose([*overrides("din"), "trainer.max_steps=2"]))
    Path("items.csv").rename("moved.csv")
    resumed = train(compose([*overrides("din"), "data.join.items.path=moved.csv"]))
    assert resumed["weights_digest"] == result_of(runs / "din")["weights_digest"]
    with pytest.raises(RecsysError, match=r"data\.histories\.seen\.keep_last was 4 and is now 5"):
        train(compose([*overrides("din"), "data.histories.seen.keep_last=5"]))


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([{"user": "u1", "item": 3, "number": 1}], {}, "has no column named hour, nor time to take it from"),
        ([{"time": START, "item": 3, "number": 1}], {}, "has no column named user"),
        ([LATER[0] | {"time": "noon"}], {}, "line 2: time is 'noon'"),
        ([LATER[0] | {"seen": "3, 4"}], {}, "say what joins its ids"),
        (LATER, {"events": "rows.csv"}, "has no column named click"),
        (LATER, {"data": {"join": {"item": {"path": "rows.csv"}}}}, "no side table item; did you mean items"),
    ],
)
def test_input_that_lacks_something_is_refused_by_name(runs, rows, keys, message):
    with pytest.raises(RecsysError, match=message):
        scores(runs / "din", rows, **keys)
