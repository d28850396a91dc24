"""A request takes a way of its own to its batch, so its scores are compared with those of the same rows in a file."""

import concurrent.futures
import contextlib
import datetime
import random
import zoneinfo
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tensorflow as tf

import recsys
from recsys import RecsysError
from recsys.data.columns import Category, Clock, Columns
from recsys.data.reading import keys, times
from recsys.data.reading.fields import bare
from recsys.data.requests import cells, clock, recent
from recsys.data.requests.ids import KeyReader, eight_digits_of
from recsys.serving import graph_keys
from tests.events import logs
from tests.toys import as_text, click_table, command, criteo_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*(not seen in training|would see earlier events)")
QUICK = ["trainer.max_steps=3", "embedding.initial_scale=0.5", "model.embedding_dim=4", "tracking.mlflow=false"]
PIECES = [
    *"019aFg.,- :|[é\n\u00a0",
    "00",
    ".0",
    "NA",
    "ABCDEF12",
    "abcdef12",
    "True",
    "e-7",
    "E+3",
    "2024-01-02",
    "-999",
]
MARKS = ("NA", "-999", "-999.0", "1970-01-01 00:00")
RULES = [{}, {"respelt": True}, {"respelt": True, "decimal_comma": True, "is_number": True}]


def texts(count, seed=0):
    generator = random.Random(seed)
    drawn = ["".join(generator.choices(PIECES, k=generator.randrange(4))) for _ in range(count)]
    return [
        *drawn,
        "1970-01-01",
        "1.10",
        "-0",
        "0123ABCD-0000-0000-0000-00000000000a",
        "0123abcd-0000-0000-0000-00000000000A",
    ]


def exact_keys(own, category):
    return keys.keys_of(pl.select(bare(pl.lit(pl.Series(own, dtype=pl.String)), MARKS)).to_series(), category, MARKS)


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("form", ["text", "number_or_text", "hexadecimal", "decimal"])
def test_text_alone_has_the_key_that_it_has_among_any_other(form, rules):
    """One odd value sends a whole column through all rules, so each is also tried by itself."""
    category, drawn = Category("c", form, **rules), texts(1500)
    reader, expected = KeyReader(category, MARKS), exact_keys(drawn, category).to_list()
    graph = tf.function(
        lambda text: graph_keys.keys_of(text, category, MARKS), input_signature=[tf.TensorSpec([None], tf.string)]
    )
    answered = 0
    for place, (text, key) in enumerate(zip(drawn, expected, strict=True)):
        if (found := reader.keys([text])) is not None:
            answered += 1
            assert found.tolist() == [key], text
        if key is not None and (place % 3 == 0 or place >= 1500):
            assert graph([text]).numpy().tolist() == [[key]], text
    assert answered > 300


@pytest.mark.parametrize(
    "rules", [{"separator": "|"}, {"separator": "|", "keep_first": 2}, {"separator": " ", "keep_last": 2}]
)
def test_bags_have_the_keys_that_a_file_gives_them(rules):
    category, generator = Category("c", "text", True, respelt=True, **rules), random.Random(1)
    ids = [text for text in texts(300) if exact_keys([text], category)[0] is not None and "[" not in text]
    drawn = [rules["separator"].join(generator.choices(ids, k=generator.randrange(5))) for _ in range(300)]
    expected = keys.bag_keys(pl.select(bare(pl.lit(pl.Series(drawn)), MARKS)).to_series(), category, MARKS).to_list()
    found = [KeyReader(category, MARKS).bags([text]) for text in drawn]
    assert sum(own is not None for own in found) > 150
    assert all(own is None or own[0].tolist() == bag for own, bag in zip(found, expected, strict=True))
    exported = graph_keys.keys_of(tf.constant(drawn), category, MARKS).numpy().tolist()
    assert [[key for key in row if key >= 0] for row in exported] == [bag or [0] for bag in expected]


def test_hexadecimal_ids_are_decoded_at_once_only_where_each_has_eight_digits():
    generator, category, answered = random.Random(0), Category("c", "hexadecimal"), 0
    odd = [None, "", "0123abc", "0123abcde", "0123 bcd", " 123abcd", "0123abcg", "01234567 89abcdef", "é123456", "NA"]
    for _ in range(400):
        own = [f"{generator.getrandbits(32):08{generator.choice('xX')}}" for _ in range(5)]
        own = generator.sample([*own, *generator.choices(odd, k=generator.randrange(3))], 5)
        expected = exact_keys(own, category).to_list()
        for column in (own, pl.Series(["skipped", *own])[1:], pd.Series(own)):
            found = eight_digits_of(column)
            answered += found is not None
            assert found is None or found.tolist() == expected, own
        if None not in expected:
            text = tf.constant([one or "" for one in own])
            assert graph_keys.keys_of(text, category, MARKS).numpy()[:, 0].tolist() == expected, own
    assert answered > 400


def test_numbers_as_text_are_read_as_a_file_reads_them_or_left_to_it():
    columns, drawn = Columns(None, ("n",), (), MARKS), [*texts(2000), "1_0", "inf", "1e39", "1e-3", "1\n2", "-12.50"]
    expected = pl.Series(drawn).cast(pl.Float64, strict=False).to_list()
    found = {text: cells.numbers_of([text], "n", columns) for text in drawn}
    assert found["-12.50"].tolist() == [-12.5]
    assert found["1e39"] is found["1_0"] is None
    for text, number in zip(drawn, expected, strict=True):
        assert found[text] is None or (np.isnan(found[text][0]) if text in ("", *MARKS) else found[text][0] == number)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Asia/Kolkata"])
def test_times_and_the_calendar_are_those_of_a_file(zone):
    own, generator = Clock("t", zone), random.Random(0)
    changes = [1_710_054_000, 1_730_613_600]  # of New York's clocks
    seconds = [generator.choice(changes) + generator.randrange(-24, 24) * 900 for _ in range(100)]
    moments = [datetime.datetime.fromtimestamp(one + 0.25, datetime.UTC) for one in seconds]
    given = [*seconds, *(one * 1000 + 5 for one in seconds), *(one + 0.125 for one in seconds), *map(str, seconds)]
    given += [*(one.astimezone(zoneinfo.ZoneInfo(zone)) for one in moments), *(one.isoformat() for one in moments)]
    given += [*(one.replace(tzinfo=None) for one in moments), *(pd.Timestamp(one).tz_localize(None) for one in moments)]
    expected = times.parse_times(pl.Series(map(str, given)), own)
    assert (found := clock.times_of(given, own)).tolist() == expected.to_list()
    for feature in ("hour", "weekday", "day", "month"):
        assert clock.calendar_of(found, own, feature) == times.calendar(expected, own, feature).to_list()
    assert all(clock.times_of([one], own) is None for one in (None, True, 10**10, "2024-02-30 00:00:00", pd.NaT))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with contextlib.chdir(root := tmp_path_factory.mktemp("requests")):
        logs.write(*logs.made_up())
        tasks = ["+tasks.click.label=click", "+tasks.late={label:time,kind:regression}", "data.label=null"]
        by_kind = "+data.histories.alike={of:item,by:[user,kind],keep_last:2}"
        recsys.train(overrides=[*logs.KEYS, *QUICK, "model=din", "data.time_features=[hour]", by_kind], run_dir="din")
        recsys.train(
            overrides=[*logs.KEYS, *QUICK, *tasks, "model=mmoe", "embedding=tf", "model.pooling=mean"], run_dir="mmoe"
        )
    return root


def in_a_file(run, frame):
    pl.DataFrame(frame).write_csv("rows.csv")
    command("predict", run_dir=str(run), input="rows.csv", output="scores.parquet")
    return pl.read_parquet("scores.parquet").to_numpy()


def as_matrix(scores):
    return np.stack(list(scores.values()) if isinstance(scores, dict) else [scores], axis=1)


@pytest.mark.parametrize("name", ["din", "mmoe"])
def test_rank_is_predict_with_the_user_in_every_row(runs, name):
    model, items = recsys.load(runs / name, batch_size=16), [None, *range(1, 30)]
    candidates = {"item": items, "number": [float(i) for i in range(30)]}
    late = logs.START + 600 * 70
    requests = [
        ({"user": "u1", "time": late}, candidates),
        ({"user": "new", "time": 2 * logs.START}, candidates),
        ({"user": None, "hour": 3, "city": "c1"}, candidates),
        ({"user": "u2", "hour": 3}, candidates | {"kind": ["k1", "new"] * 15, "tags": ["a;b;c;d;e;f", None] * 15}),
        ({"user": "u3"}, candidates | {"time": [late + 100 * i for i in range(30)]}),
        ({"item": 7, "number": 1, "time": late}, {"user": [f"u{i}" for i in range(14)]}),
        ({"user": "u1", "time": late}, {"item": [5], "number": [2]}),
    ]
    for user, own in requests:
        rows = {key: [value] * len(next(iter(own.values()))) for key, value in user.items()} | own
        expected = in_a_file(runs / name, rows)
        assert len(expected) == 1 or len(np.unique(expected[:, 0])) > 5
        for scores in (
            model.rank(user, own),
            model.rank(pd.Series(user, dtype=object), pd.DataFrame(own)),
            model.predict(rows),
        ):
            np.testing.assert_allclose(as_matrix(scores), expected, rtol=1e-5)


def test_a_history_in_the_request_takes_the_place_of_the_stored_one(runs):
    model, candidates = recsys.load(runs / "din"), {"item": [3, 4, 5], "number": [1, 1, 1]}
    user = {"user": "u1", "hour": 3, "seen": [3, None, 9, 4, 99, 7], "kinds": ["k1"] * 4, "liked": [["a", "b"], []]}
    rows = pl.DataFrame(candidates).with_columns(**{key: pl.Series([value] * 3) for key, value in user.items()})
    rows.write_parquet("rows.parquet")
    np.testing.assert_allclose(scores := model.rank(user, candidates), model.predict("rows.parquet"), rtol=1e-5)
    np.testing.assert_array_equal(model.rank(user | {"seen": [3, pd.NA, 9, 4, 99, 7]}, candidates), scores)
    assert (scores != model.rank({"user": "u1", "hour": 3}, candidates)).all()


def test_columns_that_arrow_would_misread_score_as_their_text_does(runs):
    model, noon = recsys.load(runs / "din"), datetime.datetime(2023, 11, 15, 12)
    text = {"user": ["u1"] * 3, "item": ["3", "", "5"], "number": ["", "2", "3"], "time": ["2023-11-15 12:00"] * 3}
    ahead = noon.replace(hour=14, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    for changed in [
        {"time": [ahead, noon, noon]},
        {"time": [noon, ahead, pd.Timestamp(ahead)]},
        {"time": [np.datetime64(noon, "h")] * 3},
        {"number": np.ma.masked_array([9, 2, 3], [1, 0, 0]), "item": np.ma.masked_array([3, 4, 5], [0, 1, 0])},
        {"item": pl.Series([3, None, 5], dtype=pl.Int128), "user": pc.run_end_encode(pa.array(text["user"]))},
    ]:
        for keys_given in ({}, {"data": {}}):
            np.testing.assert_array_equal(
                model.predict(text | changed, **keys_given), model.predict(text), str(changed)
            )


def test_a_history_that_is_given_without_its_fellows_draws_a_warning(runs):
    model, user = recsys.load(runs / "din"), {"user": "u1", "hour": 3, "seen": [3]}
    with pytest.warns(UserWarning, match="in 2 rows, histories of the same events differ in length"):
        model.rank(user, {"item": [3, 4], "number": [1, 1]})


def test_the_export_ranks_with_one_value_for_all_and_only_under_that_signature(runs):
    command("export", run_dir=str(runs / "mmoe"), output="model")
    user = {"user": "u1", "city": "c1", "seen": ["3", "4"], "kinds": ["k3", "k4"], "liked": ["a;b", "c"]}
    candidates = {
        "item": ["3", "4", "99"],
        "kind": ["k1", "", "k2"],
        "tags": ["a", "b;c", ""],
        "number": [1.0, 2.0, 3.0],
    }
    inputs = {key: tf.constant([value]) for key, value in user.items()}
    inputs |= {key: tf.constant(own, tf.float64 if key == "number" else tf.string) for key, own in candidates.items()}
    exported, expected = tf.saved_model.load("model"), recsys.load(runs / "mmoe").rank(user, candidates)
    for task, scores in expected.items():
        np.testing.assert_allclose(exported.signatures["rank"](**inputs)[f"score_{task}"], scores, rtol=1e-5)
    none = {key: own[:0] if key in candidates else own for key, own in inputs.items()}
    assert exported.signatures["rank"](**none)["score_click"].shape == [0]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"fewer rows than others.*city"):
        exported.signatures["serving_default"](**inputs)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"fewer rows than others.*\[kind\]"):
        exported.signatures["rank"](**inputs | {"kind": inputs["kind"][:2]})


def test_threads_get_the_scores_that_they_would_alone(runs, monkeypatch):
    monkeypatch.setattr(recent, "MOST_VALUES", 5)
    requests = [
        ({"user": f"u{i % 13}", "hour": i % 24}, {"item": list(range(i % 9, 20)), "number": [i] * (20 - i % 9)})
        for i in range(200)
    ]
    model, alone = recsys.load(runs / "din"), recsys.load(runs / "din")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        whole = [pool.submit(model.predict, runs / "log") for _ in range(3)]
        found = list(pool.map(model.rank, *zip(*requests, strict=True)))
    np.testing.assert_equal(found, [alone.rank(*request) for request in requests])
    np.testing.assert_equal([one.result() for one in whole], [alone.predict(runs / "log")] * 3)


@pytest.mark.parametrize(
    "overrides",
    [
        "data.offset=age data.encoding=raw embedding.hash_tables=true embedding.dtype=bfloat16 data.dense=[price]",
        "data.encoding=hash data.buckets=4 data.dense=[price,age]",
        "model=dense_demo",
        "data.multi_hot=3 data.categorical=[user] data.dense=[price] model=deepfm",
        "model._target_=tests.models.custom.WithKeras +model.layer=ReLU",
    ],
)
def test_other_encodings_and_models_rank_as_they_predict(overrides):
    Path("t.csv").write_text(as_text(click_table(300), ","))
    frame = pd.read_csv("t.csv").fillna({"age": 0}).eval("age = age / 64").drop(columns="id")
    quick = QUICK[::3] if "_target_" in overrides else QUICK
    model = recsys.train(frame, "click", [*quick, *overrides.split()], "run").load()
    for shared in (["user"], ["tags", "age"]):
        user, candidates = frame.loc[3, shared], frame.drop(columns=shared)[:37]
        expected = in_a_file("run", candidates.assign(**user))
        np.testing.assert_allclose(model.rank(user, candidates), expected[:, 0], rtol=1e-5)


def test_criteo_trains_from_a_frame_and_scores_one():
    Path("log").write_text(as_text(criteo_rows(200)))
    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    frame = pd.read_csv("log", sep="\t", names=names, dtype=dict.fromkeys(names[14:], str))
    runs = [recsys.train(data, overrides=["data=criteo_tsv", *QUICK]) for data in ("log", frame)]
    assert runs[0].result["weights_digest"] == runs[1].result["weights_digest"]
    model = runs[0].load()
    expected, odd = model.predict("log"), frame.assign(C1=" 0" + frame["C1"].str.upper())
    for rows in (frame, odd, frame.astype(object), pl.DataFrame(frame), pl.DataFrame(frame).to_dicts(), frame[:3]):
        np.testing.assert_array_equal(model.predict(rows), expected[: len(rows)])
    with pytest.raises(RecsysError, match=r"the frame, row 0: C2 is 'not hexa', expected up to 16 hex"):
        model.predict(frame.assign(C2="not hexa"))


def test_a_bad_request_is_refused_by_name(runs):
    model, user, candidates = recsys.load(runs / "din"), {"user": "u1", "hour": 3}, {"item": [3, 4], "number": [1, 2]}
    for own_user, own, message in [
        (
            {"usr": "u1", "hour": 3},
            candidates,
            "the user with the candidates has no column named user; did you mean usr",
        ),
        ({"user": "u1"}, candidates, "has no column named hour, nor time to take it from"),
        (user | {"item": 3}, candidates, "has item twice, as one value and as a column"),
        (user | {"time": "noon"}, candidates, "the user, row 0: time is 'noon', expected seconds"),
        (user | {"user": ["u1", "u2"]}, candidates, "the user, row 0: user holds lists, but it is read as one value"),
        (user | {"user": object()}, candidates, "the user, row 0: user holds object, not numbers"),
        (user, candidates | {"number": [1, "two"]}, "the candidates, row 1: number is 'two', expected a number"),
        (user, candidates | {"number": [1, np.inf]}, "the candidates, row 1: number is 'inf'"),
        (user, candidates | {"number": [1]}, "the candidates: number has 1 row, and item 2"),
        (user, candidates | {"number": 1}, "number must be a list with a value for each row, got int"),
        (user, pd.DataFrame(candidates)[:0], "the candidates is empty: it has no rows"),
        (user, candidates | {"number": np.ones((2, 1))}, "number holds lists"),
        (user, candidates | {"number": np.array(1)}, "number must be a list"),
        ({"user": "u1", "time": [1, 2]}, candidates, "time holds lists"),
        (user, [3, 4], "the candidates must be .*, got list"),
        (17, candidates, "the user must be a dict of values or a table of one row, got int"),
        (pl.DataFrame({"user": ["a", "b"]}), candidates, "the user must be one row, and has 2"),
    ]:
        with pytest.raises(RecsysError, match=message):
            model.rank(own_user, own)
