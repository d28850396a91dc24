"""One row, one score: for each of Arrow's types, as Parquet, as CSV from three writers, in the export and in MLflow."""

import contextlib
import datetime
import decimal
import json
import runpy
import uuid
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

from recsys import RecsysError, load
from recsys.commands.train import train as train_run
from recsys.composition import compose
from recsys.config.commands import UsingRun
from recsys.data.reading import spelling, typed
from recsys.serving import graph_keys, graph_spelling
from recsys.serving.mlflow_model import log_model
from recsys.serving.trained import Trained
from tests.toys import command

ROWS, DRAW = 90, np.random.default_rng(0)
COMMON = (
    "data=table data.label=click model=logistic embedding.initial_scale=0.3 trainer.max_steps=2 tracking.mlflow=false"
)


def moments(unit, zone=None, step=1):
    """Midnights, whole seconds and fractions."""
    second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit]
    ticks = DRAW.integers(-(10**8), 2 * 10**9, 6) * second + DRAW.integers(second, size=6)
    ticks -= ticks % (
        np.array([86_400 * second, second, max(1, second // 10), 1, 1, 1]) if step == 1 else step * second
    )
    return pa.array(ticks, pa.timestamp(unit, zone))


def decimals(kind):
    return pa.array([decimal.Decimal(int(n)).scaleb(-kind.scale) for n in (0, 110, -5, 10**kind.scale, 1234)], kind)


FRACTIONS = [0.7, 1.1, -2.5, 3.0, -0.0, 1e-5, 3e-7, 123456.7, *DRAW.normal(size=3)]
INTEGERS = [getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)]
SCALARS = {
    **{
        str(kind): pa.array([0, 1, 7, 2 ** (kind.bit_width - 11) - 1 if kind.bit_width > 16 else 99], kind)
        for kind in INTEGERS
    },
    "bool": pa.array([True, False]),
    "float32": pa.array(FRACTIONS, pa.float32()),
    "float64": pa.array([*FRACTIONS, float(np.float32(0.3)), 123456789.0]),
    "decimal": decimals(pa.decimal128(9, 2)),
    "fine decimal": decimals(pa.decimal128(30, 10)),
    "string": pa.array(["007", "a b", " padded ", "Köln", "1.10", "ABCDEF0123", 'q"uo,te']),
    "large string": pa.array(["x", "y"], pa.large_string()),
    "dictionary": pa.array(["x", "y", "z"]).dictionary_encode(),
    "date": pa.array(DRAW.integers(-9999, 30000, 5).astype(np.int32), pa.date32()),
    "days": moments("us", step=86_400),
    **{f"timestamp {unit}": moments(unit) for unit in ("s", "ms", "us", "ns")},
    **{f"in {zone}": moments("us", zone) for zone in ("UTC", "Asia/Kolkata", "America/New_York")},
    "time32": pa.array([0, 3_723_000, 3_723_500], pa.time32("ms")),
    "time64": pa.array([0, 3_723_000_010, 3_723_500_000], pa.time64("us")),
}
# Some writer of CSV refuses these, or writes Python's b'..'.
NOT_IN_CSV = {
    "binary": pa.array([b"x", "é".encode()]),
    "uuid": pa.array([uuid.UUID(int=n * 2**100 + n).bytes for n in (1, 255)], pa.uuid()),
    "decimal256": decimals(pa.decimal256(50, 2)),
    "whole float16": pa.array(np.float16([1, 2, 30])),
}
LISTS = {f"list of {name}": SCALARS[name] for name in ("int64", "float32", "large string", "date", "timestamp ms")}
NUMBERS = {
    "latitude": pa.array(37.7 + DRAW.random(20) / 100, pa.float32()),
    "bucketed": pa.array([0.1, 0.3, 0.7, 0.9, 1.1, 1.3], pa.float32()),
    "budget": pa.array(200_000 + DRAW.integers(20, size=20) / 4, pa.float32()),
    "flag": pa.array([True, False]),
    "price": decimals(pa.decimal128(9, 2)),
    "count": pa.array([0, 5, 2**40]),
}


def drawn(values):
    return values.take(pa.array(DRAW.integers(len(values), size=ROWS), mask=DRAW.random(ROWS) < 0.1))


def bags(values):
    ends = np.cumsum(DRAW.integers(4, size=ROWS))
    items = values.take(DRAW.integers(len(values), size=ends[-1]))
    return pa.ListArray.from_arrays(np.r_[0, ends], items, mask=pa.array(DRAW.random(ROWS) < 0.1))


COLUMNS = {name: drawn(values) for name, values in (SCALARS | NOT_IN_CSV | NUMBERS).items()}
COLUMNS["long id"] = pa.array(DRAW.integers(2**63, 2**63 + 5, ROWS, np.uint64))  # with a null, pandas would round it
TABLE = pa.table({"click": np.arange(ROWS) % 2, **COLUMNS, **{name: bags(values) for name, values in LISTS.items()}})


def as_plain_text(table):
    """Spells what CSV cannot hold as a person would."""
    for name in (*NOT_IN_CSV, *LISTS):
        cells = [
            "|".join(map(str, np.float32(cell) if "float32" in name else cell)) if isinstance(cell, list) else cell
            for cell in table[name].to_pylist()
        ]
        text = [None if cell is None else cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]
        table = table.set_column(table.column_names.index(name), name, pa.array(text))
    return table


def train(path, *overrides, **data):
    settings = compose([*COMMON.split(), f"data.path={path}", f"data.valid_path={path}", "run_dir=run", *overrides])
    return train_run(settings.replace(data=data))


def predicted(input, run_dir="run", **keys):
    command("predict", run_dir=str(run_dir), input=input, output="scores.parquet", **keys)
    return pl.read_parquet("scores.parquet")["score"].to_numpy()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with contextlib.chdir(root := tmp_path_factory.mktemp("doors")):
        pq.write_table(TABLE, "t.parquet")
        ids = ["long id", *SCALARS, *NOT_IN_CSV, *LISTS]
        train("t.parquet", dense=[*NUMBERS], categorical=ids, features={"bucketed": {"buckets": 6}})
        command("export", run_dir="run", output="model")
        expected = predicted("t.parquet")
    assert len(set(expected)) == ROWS
    return root, expected


WRITERS = {
    "pandas": lambda table: table.to_pandas().to_csv("t.csv", index=False),
    "polars": lambda table: pl.from_arrow(table).write_csv("t.csv"),
    "arrow": lambda table: pyarrow.csv.write_csv(table, "t.csv"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_csv_scores_as_parquet_does_and_so_does_its_text_in_the_export(trained, writer):
    root, expected = trained
    WRITERS[writer](as_plain_text(TABLE))
    np.testing.assert_allclose(predicted("t.csv", root / "run", data={"separator": "|"}), expected, atol=1e-6)

    texts, inputs = pd.read_csv("t.csv", dtype=str, keep_default_na=False), {}
    for spec in json.loads((root / "model/assets.extra/inputs.json").read_text()):
        values = texts[spec["column"]].tolist()
        if spec["is_list"]:
            values = tf.strings.split(values, "|").to_tensor("")
        elif spec["dtype"] == "float64":
            values = [float({"true": 1, "false": 0}.get(one.lower(), one or "nan")) for one in values]
        inputs[spec["name"]] = tf.constant(values, spec["dtype"])
    model = tf.saved_model.load(root / "model")
    np.testing.assert_allclose(model.signatures["serving_default"](**inputs)["score"], expected, atol=1e-5)


def test_a_frame_of_any_library_scores_as_its_parquet_file_does(trained):
    root, expected = trained
    model, frame = load(root / "run"), pd.read_parquet(root / "t.parquet")
    forms = {
        "Arrow": TABLE,
        "Arrow, in pieces": pa.concat_tables([TABLE[:7], TABLE[7:]]),
        "Polars": pl.from_arrow(TABLE.drop(["decimal256", "uuid"])).hstack(
            pl.from_arrow(as_plain_text(TABLE))[["decimal256", "uuid"]]
        ),
        "pandas": frame,
        "nullable": frame.convert_dtypes(),
        "backed by Arrow": TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        "categories": frame.astype(dict.fromkeys(["int64", "string", "float64", "timestamp ms", "count"], "category")),
    }
    for form, rows in forms.items():
        np.testing.assert_array_equal(model.predict(rows), expected, form)
        np.testing.assert_array_equal(model.predict(rows, data={}), expected, form)  # as a large one is read
        np.testing.assert_allclose(
            [model.predict(rows[i : i + 1])[0] for i in range(9)], expected[:9], 1e-6, err_msg=form
        )


def test_other_types_of_the_same_values_score_the_same(trained):
    root, expected = trained
    kinds = {
        "float32": pa.float64(),
        "int32": pa.float64(),
        "uint8": pa.string(),
        "dictionary": pa.string(),
        "date": pa.timestamp("ns"),
        "days": pa.date32(),
        "timestamp s": pa.timestamp("us", "Asia/Tokyo"),
        "in Asia/Kolkata": pa.timestamp("ns", "-03:30"),
        "time32": pa.time64("ns"),
        "bucketed": pa.float64(),
        "decimal": pa.decimal128(12, 4),
        "list of int64": pa.large_list(pa.float64()),
        "list of date": pa.list_(pa.timestamp("ms")),
    }
    pq.write_table(
        TABLE.cast(pa.schema({one.name: kinds.get(one.name, one.type) for one in TABLE.schema})), "t.parquet"
    )
    np.testing.assert_allclose(predicted("t.parquet", root / "run"), expected, atol=1e-6)


def test_the_mlflow_model_scores_any_frame_of_them_the_same(trained, monkeypatch):
    root, expected = trained
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path.cwd()}/mlflow.db")
    mlflow.set_tracking_uri(uri)
    model = mlflow.pyfunc.load_model(
        log_model(Trained.open(UsingRun(run_dir=str(root / "run")), print), root / "model")
    )
    mlflow.set_tracking_uri(None)
    frame = pd.read_parquet(root / "t.parquet")
    texts = as_plain_text(TABLE).to_pandas()
    texts.to_csv("t.csv", index=False)
    forms = {
        "NumPy's types": frame,
        "Arrow's types": TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        "nullable types": frame.assign(**frame[[*SCALARS]].convert_dtypes()),
        "categories": frame.astype(dict.fromkeys(SCALARS, "category")),
        "objects": frame.astype(object),
        "text": pd.read_csv("t.csv", dtype=str).assign(**frame[[*LISTS]]),
    }
    forms["masked lists"] = frame.assign(
        **{
            "list of int64": [
                bag if bag is None else np.ma.array([*bag, 7], mask=[False] * len(bag) + [True], dtype=int)
                for bag in frame["list of int64"]
            ]
        }
    )
    for form, own in forms.items():
        np.testing.assert_allclose(model.predict(own)["score"], expected, atol=1e-5, err_msg=form)
    alone = [model.predict(frame[row : row + 1])["score"].item() for row in range(20)]
    np.testing.assert_allclose(alone, expected[:20], atol=1e-5)
    for name, (values, message) in {
        "list of int64": ("1|7", r"text such as '1\|7', but the model reads lists"),
        "string": ([["a"]] * ROWS, "lists, but the model reads one value a row"),
        "latitude": (frame["timestamp s"], "'.*', where a number is expected"),
        "int8": (pd.Timedelta(seconds=1), "durations"),
    }.items():
        with pytest.raises(ValueError, match=f"^{name} holds {message}"):
            model.predict(frame.assign(**{name: values}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pa.array([datetime.timedelta(1)] * 2), "a holds durations"),
        (pa.array(np.float16([1.1, 2])), "a holds 16-bit fractions"),
        (pa.array([b"\xff", b"a"]), "a holds bytes that are not UTF-8"),
        (pa.array([{"b": 1}] * 2), "a holds struct"),
        (pa.array([[[1]]] * 2), "a holds list<"),
        (pa.array([[1.0], [2.0**53]]), "a is .* which looks like a long id"),
    ],
)
def test_a_type_with_no_agreed_text_is_refused_by_its_column(values, message):
    pq.write_table(pa.table({"click": [0, 1], "a": values}), "t.parquet")
    with pytest.raises(RecsysError, match=message):
        train("t.parquet", "data.categorical=a")


def test_a_bag_that_is_a_list_in_one_file_and_text_in_another():
    frame = pd.DataFrame({"click": [0, 1] * 3, "tags": [["a"], ["a", "c"], [], ["b", "c"], ["c"], ["b"]]})
    frame.to_parquet("lists.parquet")
    frame.to_csv("printed.csv", index=False)
    frame.assign(tags=frame["tags"].map("|".join)).to_csv("joined.csv", index=False)
    train("lists.parquet")
    expected = predicted("lists.parquet")
    with pytest.raises(RecsysError, match=r"""joined.csv, line 3: tags is 'a\|c', text, .* "data.separator='\|'"$"""):
        predicted("joined.csv")
    with pytest.raises(RecsysError, match=r"""line 2: tags is "\['a'\]", a list as Python prints it"""):
        predicted("printed.csv", data={"separator": "|"})
    np.testing.assert_array_equal(predicted("joined.csv", data={"separator": "|"}), expected)
    with pytest.raises(RecsysError, match=r"joined.csv, line 3: .*\+data.features.tags.separator="):
        train("lists.parquet", "run_dir=mixed", "data.test_path=joined.csv")

    train("joined.csv", "run_dir=text")
    np.testing.assert_array_equal(predicted("lists.parquet", "text"), expected)
    spec = {"name": "tags", "column": "tags", "dtype": "string", "is_list": False, "separator": "|"}
    assert typed.export_inputs(frame, [spec])["tags"].tolist() == ["a", "a|c", "", "b|c", "c", "b"]


@pytest.mark.parametrize("fault", ["in the graph", "in the frame"])
def test_the_exports_check_sees_a_door_that_differs(monkeypatch, fault):
    pq.write_table(TABLE.select(["click", "float32", "days"]), "t.parquet")
    train("t.parquet", "data.categorical=[float32,days]")
    monkeypatch.setattr(graph_keys, "_all_rules", graph_keys._all_rules.__wrapped__)
    if fault == "in the graph":
        monkeypatch.setattr(graph_spelling, "_respelling", lambda: tf.identity)
        message = "the export's scores differ"
    else:
        monkeypatch.setattr(typed, "_narrowed", lambda values, _: values)
        monkeypatch.setattr(spelling, "_as_float32", lambda text, _: text)
        monkeypatch.setattr(graph_spelling, "_respelling", graph_spelling._respelling.__wrapped__)
        message = r"as a DataFrame that goes through MLflow, rows score up to .* \(float32 reads"
    with pytest.raises(RecsysError, match=message):
        command("export", run_dir="run", output="model")
    assert not Path("model").exists()


def test_decimal_commas_in_ids_and_float32_times_reach_the_export_as_they_reach_predict():
    Path("t.csv").write_text("click;size\n" + "1;38,5\n0;39\n0;40,0\n" * 3)
    train("t.csv", "data.categorical=size")
    command("export", run_dir="run", output="model")
    model = tf.saved_model.load("model")
    scores = model.signatures["serving_default"](size=tf.constant(["38,5", "39", "40,0", "38.5", "39.0", "40"]))[
        "score"
    ]
    np.testing.assert_allclose(scores, predicted("t.csv")[:6], atol=1e-6)

    times = np.float32(1_700_000_000 + 977 * np.arange(ROWS))
    pq.write_table(TABLE.select(["click", "int8"]).append_column("time", pa.array(times)), "t.parquet")
    train("t.parquet", "run_dir=times", "optimizer.lr=1", "data.dense=time", "data.categorical=int8")
    command("export", run_dir="times", output="other")
    assert Path("other").exists()


def test_columns_of_any_name_export_under_names_that_differ():
    wanted = {"class": "class__", "class_": "class_", "from": "from_", "None": "None_", "self": "self_"}
    wanted |= {
        "用户": "u7528u6237",
        "城市": "u57ceu5e02",
        "Größe": "Gr__e",
        "ad slot": "ad_slot",
        "2x": "x2x",
        "Δp": "x_p",
    }
    frame = pd.DataFrame({"click": [0, 1] * 5} | {name: DRAW.choice(list("abc"), 10) for name in wanted})
    frame.to_csv("t.csv", index=False)
    train("t.csv")
    command("export", run_dir="run", output="model")
    inputs = json.loads(Path("model/assets.extra/inputs.json").read_text())
    assert {spec["column"]: spec["name"] for spec in inputs} == wanted
    arrays = runpy.run_path("model/assets.extra/typed.py")["export_inputs"](frame, inputs)
    model = tf.saved_model.load("model")
    np.testing.assert_allclose(model.signatures["serving_default"](**arrays)["score"], predicted("t.csv"), atol=1e-5)
